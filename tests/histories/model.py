"""Model-based tests: random sequences of ordinary actions, checked against the ground truth.

A seed determines the whole history. The model checks exit codes and badges, and two promises: nothing that is
clearly below the last agreed level ships, and the step that a report states clears an honest change's stop.

To add an action, write a method on a history class, and give it a weight in `get_action_weights`.
"""

import os
import random
from unittest.mock import patch

from tests.histories.application import ApplicationHistory
from tests.histories.github import GitHubHistory
from tests.histories.history import ENVIRONMENT
from tests.histories.in_memory import InMemoryHistory
from tests.histories.repository import RepositoryHistory
from tests.support.encryption import patch_key_stretching

# By the seed's last digit: the class of the history, and whether it has a store.
KINDS = [
    (ApplicationHistory, True),
    *[(RepositoryHistory, False), (RepositoryHistory, True)] * 3,
    (RepositoryHistory, False),
    *[(GitHubHistory, False)] * 2,
]


def simulate_history(seed, directory, *, in_memory=False):
    """Run the history for `seed` in `directory`, and return the counts of its events.

    Raise InvariantViolationError, with the history's log, if an invariant does not hold.
    """
    rng = random.Random(seed)
    history_class, has_store = (InMemoryHistory, False) if in_memory else KINDS[seed % len(KINDS)]
    store = directory / "store.sqlite3" if has_store else None
    with (
        patch.dict(os.environ, ENVIRONMENT, RAGHELM_OBSERVABILITY_DB=str(store or "")),
        patch_key_stretching(),
    ):
        history = history_class(rng, directory, store)
        try:
            history.run_steps()
        finally:
            history.stop()
    return history.counts
