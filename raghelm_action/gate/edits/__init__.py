"""Decide which edits of the suite need approval, by what each could hide. It is part of rule generation 3.

`fields` classifies an edit from the hashes of a case's fields. `base_suite` builds the scores of the run on
the base's version of each case. `limit` counts the edits since the reference moved. `objections` finds the
edits that could hide a regression, and `checks` reports them. `uncompared` exempts a new or edited gate from
its own comparison with the baseline. `known_failures` serves the reports.
"""
