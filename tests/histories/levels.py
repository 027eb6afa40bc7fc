"""The level that was last agreed to, derived from the ground truth and not from raghelm's evidence."""

from dataclasses import dataclass

RELEASE_MODES = ("staging", "production")


@dataclass(frozen=True)
class Tolerance:
    """Differences in quality, in cases, that depend on the threshold and on the noise."""

    # The largest improvement that need not raise the level.
    max_ignored_gain: int
    # The smallest degradation that must not ship.
    min_clear_drop: int


def get_tolerance(run, max_regression, *, is_flaky):
    if run.is_exact:
        return Tolerance(0, 1) if max_regression == "auto" else Tolerance(1, 4)
    return Tolerance(4, 5) if is_flaky else Tolerance(3, 4)


def list_serving_modes(mode):
    """Return the modes whose evidence serves a run in `mode`."""
    return RELEASE_MODES if mode in RELEASE_MODES else ("local", *RELEASE_MODES)


def compute_agreed_level(commit, mode, gate, get_run_tolerance):
    """Return a lower bound of the agreed quality of `gate`, for a run of `commit` in `mode`.

    It is the best quality that an accepted run of an ancestor has shown, unless a waiver or an approval has
    since accepted a lower one.
    """
    runs = sorted(
        (run for ancestor in commit.ancestors for run in ancestor.accepted_runs), key=lambda run: run.index
    )
    release_runs = [run for run in runs if run.mode in RELEASE_MODES]
    level = _compute_level(commit, release_runs, gate, get_run_tolerance)
    if mode in RELEASE_MODES:
        return level
    # A run in a release mode ignores local evidence, and later local runs continue from it.
    return min(_compute_level(commit, runs, gate, get_run_tolerance), *([level] * bool(release_runs)), 99)


def _compute_level(commit, runs, gate, get_run_tolerance):
    levels = {
        run: run.quality[gate] - (get_run_tolerance(run).max_ignored_gain if position else 0)
        for position, run in enumerate(runs)
    }
    acceptances = {acceptance for ancestor in commit.ancestors for acceptance in ancestor.acceptances}
    for acceptance in (acceptance for acceptance in acceptances if acceptance.gate == gate):
        covered_runs = [run for run in runs if acceptance in run.commit.acceptances]
        first_use = next(
            (
                run
                for run in covered_runs
                if acceptance.quality is None or run.quality[gate] <= acceptance.quality
            ),
            None,
        )
        if first_use is None and not covered_runs and acceptance not in commit.acceptances:
            continue
        accepted_quality = first_use.quality[gate] if first_use else acceptance.quality or 0
        for run in runs:
            if not (first_use and run.index > first_use.index and first_use.commit in run.commit.ancestors):
                levels[run] = min(levels[run], accepted_quality)
    return max(levels.values(), default=0)
