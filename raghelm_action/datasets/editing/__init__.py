"""Changes fields of cases in a suite file, and leaves the rest of the file as it is."""
