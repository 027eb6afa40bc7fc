"""The bundles and private text that `raghelm fetch` downloaded from CI.

A fork can forge a bundle, so they are stored where baseline selection and `--resume` do not look.
"""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from copy import replace
from datetime import UTC, datetime
from pathlib import Path

from raghelm_action.contracts.errors import EvidenceError
from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.evidence import layout
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.integrity import read_document
from raghelm_action.evidence.run_state import PrivateRun

_BUNDLE_DIRECTORY = f"{layout.STATE_DIRECTORY}/fetched"
_TEXT_DIRECTORY = f"{layout.STATE_DIRECTORY}/private/fetched"


def save_fetched_bundle(config_directory: Path, bundle: Bundle) -> Bundle:
    """Move `bundle` into `config_directory`, and return it with its new path."""
    layout.ensure_state_directory(config_directory)
    destination = config_directory / _BUNDLE_DIRECTORY / bundle.manifest.run_id
    _replace_directory(bundle.path, destination)
    return replace(bundle, path=destination)


def save_fetched_text(config_directory: Path, runs: Iterable[PrivateRun]) -> None:
    """Move `runs` into the private directory of `config_directory`."""
    layout.ensure_private_directory(config_directory)
    for run in runs:
        # The path of the bundle on the CI runner has no meaning here.
        run.state.bundle = None
        run.save()
        _replace_directory(run.path, config_directory / _TEXT_DIRECTORY / run.state.run_id)


def _replace_directory(source: Path, destination: Path) -> None:
    shutil.rmtree(destination, ignore_errors=True)
    destination.parent.mkdir(exist_ok=True)
    shutil.move(source, destination)
    # The file system's own clock is too coarse to order consecutive moves.
    now = datetime.now(UTC).timestamp()
    os.utime(destination, (now, now))


def get_fetch_time(path: Path) -> datetime:
    return datetime.fromtimestamp(path.stat().st_mtime, UTC)


def list_fetched_bundles(config_directory: Path) -> list[tuple[Path, RAGRunManifest]]:
    """Return the fetched bundles in `config_directory`, unverified."""
    bundles = []
    for path in config_directory.glob(f"{_BUNDLE_DIRECTORY}/*"):
        with suppress(EvidenceError):
            bundles.append((path, read_document(path, layout.MANIFEST, RAGRunManifest)))
    return bundles


def list_fetched_text(config_directory: Path) -> list[PrivateRun]:
    return PrivateRun.load_all(config_directory / _TEXT_DIRECTORY)


def list_fetched_paths(config_directory: Path) -> list[Path]:
    """Return the directory of each fetched bundle and of each fetched run's text."""
    return [
        path for name in (_BUNDLE_DIRECTORY, _TEXT_DIRECTORY) for path in config_directory.glob(f"{name}/*")
    ]
