"""Removes the effect of a target's response cache from a score table. A cache hit is not a new sample."""

from copy import replace

from raghelm_action.metrics.table import MEASURED_FIELDS, ScoreTable, Trial

# Fewer hits than this fraction of a trial's cases are taken to be outliers of the earlier trial.
MIN_HIT_FRACTION = 0.05
CACHED_TRIAL_FRACTION = 0.5


def has_cache_hits(trial: Trial) -> bool:
    return len(trial.cache_hits) > MIN_HIT_FRACTION * len(trial.recorded_rows)


def is_cached_trial(trial: Trial) -> bool:
    return len(trial.cache_hits) > CACHED_TRIAL_FRACTION * len(trial.recorded_rows)


def exclude_cache_hits(table: ScoreTable) -> ScoreTable:
    """Return `table` without the scores of its cached trials. Their errors still count.

    In another trial, a hit takes the latency, cost and tokens of the call that filled the cache. Omitting
    them would lower a percentile if only the slow calls are cached.
    """
    if not any(map(has_cache_hits, table.trials)):
        return table
    return replace(table, trials=[_exclude_trial_hits(table, trial) for trial in table.trials])


def _exclude_trial_hits(table: ScoreTable, trial: Trial) -> Trial:
    if is_cached_trial(trial):
        return replace(trial, columns={}, is_excluded=True)
    if not has_cache_hits(trial):
        return trial
    columns = dict(trial.columns)
    for name in MEASURED_FIELDS:
        column = columns[name] = list(columns[name])
        for row, source_index in trial.cache_hits.items():
            column[row] = table.trials[source_index].columns[name][row]
    return replace(trial, columns=columns)
