"""Select the previous run that a run is compared with. The entry point is `selection.select_baseline`.

Callers supply the candidates and the commit graph through callbacks, which are invoked only on demand.
"""
