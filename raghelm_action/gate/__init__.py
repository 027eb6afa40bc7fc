"""Compute the verdict of a run.

This package is pure: its inputs are the evidence and the run's own timestamp, so `run` and `verify` always
reach the same decision. In reading order:

- Statistics: `pairing` matches the cases of two runs, and `variance` estimates the variance of their
  difference. `fixed_sample` or `sequential` tests it, `regression` classifies the result, and `power` gives
  the minimum detectable effect. `comparison` joins these steps. `method_3` adds trade-offs and
  `shared_variance`, and `sensitivity` serves the audit.
- Checks: an `assessment` applies one policy to the `evidence`, with `gate_checks`. The built-in checks are in
  `base_policy`, `builtin_checks`, `calibration` and `provenance`. `reference` adds the comparison with the
  level that was last agreed to, `edits` guards the suite, and `method_upgrades` adapts evidence of 1.1.0.
- Verdict: each module of `rules` chooses among these functions, and a sequential rule uses `confirmation`
  and `stopping` to request trials. `decision` applies a rule, and `protocol` verifies that a run followed it.
- Explanation: `diagnosis` and `causes`, which do not affect the verdict.
"""
