"""Opens a bundle that was named as a baseline."""

from pathlib import Path

from raghelm_action.contracts.errors import InputError, RefusalError
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.reader import open_bundle


def open_baseline(path: Path) -> Bundle:
    """Open the baseline bundle that the user specified. Raise InputError unless it is a valid, full run."""
    try:
        bundle = open_bundle(path)
    except RefusalError as error:
        raise InputError(f"the baseline {error}", error.remedy) from None
    if bundle.manifest.eval.shard:
        raise InputError(f"the baseline {path} is one shard of a run", "Use the bundle from `raghelm merge`.")
    if not bundle.manifest.eval.is_full_run:
        raise InputError(f"the baseline {path} is a selection or a variant", "Specify a full run.")
    return bundle
