"""Finds the failures of a target without noise that the ground truth does not justify."""

from tests.histories.levels import RELEASE_MODES

REFERENCE_CODES = {"drift", "cumulative_regression", "inherited"}


def find_false_stop(run, gate):
    """Return why `run` should not have failed `gate` with the codes that it did, or None."""
    codes, quality, ancestors = run.failure_codes[gate], run.quality[gate], run.commit.ancestors
    accepted_runs = [other for commit in ancestors for other in commit.accepted_runs]
    is_worse = any(quality < other.quality[gate] for other in accepted_runs)
    if (REFERENCE_CODES | {"regressed"}).intersection(codes) and not is_worse:
        return f"{gate} is no worse than in any accepted run"
    previous_run = _find_previous_run(run)
    if previous_run is None or quality < previous_run.quality[gate]:
        return None
    if previous_run in accepted_runs and REFERENCE_CODES.intersection(codes):
        return f"{gate} is no worse than in the previous run, which shipped"
    is_base_worse = REFERENCE_CODES.intersection(previous_run.failure_codes.get(gate, ()))
    if run.base and is_base_worse and "regressed" in codes and run.mode != "production":
        return f"the change is blamed for {gate}, which was as low in the base's latest run"
    return None


def _find_previous_run(run):
    """Return the latest run before `run` on its branch, or None if others could count instead.

    That is so if it is on one side of a merge, may be noisy, had a base, or is in another group of modes.
    """
    runs = [other for commit in (run.base or run.commit).ancestors for other in commit.measured_runs]
    latest_run = max(runs, key=lambda other: other.index, default=None)
    is_unambiguous = (
        latest_run
        and latest_run.is_exact
        and latest_run.base is None
        and (latest_run.mode in RELEASE_MODES) == (run.mode in RELEASE_MODES)
        and all(other.commit in latest_run.commit.ancestors for other in runs)
    )
    return latest_run if is_unambiguous else None
