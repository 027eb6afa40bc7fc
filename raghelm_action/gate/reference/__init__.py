"""Compare a run with the reference: the per-case scores that were last agreed to.

`comparison` tests one gate against its level, `findings` names the result, and `waivers` decides whether a
waiver or an approval covers it. `assessment` joins them, and `stopping` says when they need more trials.
`gate/baselines/reference_update.py` derives the reference that a run passes on.
"""
