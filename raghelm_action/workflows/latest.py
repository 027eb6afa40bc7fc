"""Lists a config's runs on this machine, and resolves the name `latest` to the newest."""

from pathlib import Path

from raghelm_action.contracts.errors import MissingFileError
from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.evidence.fetched import get_fetch_time, list_fetched_bundles
from raghelm_action.evidence.local import list_local_runs
from raghelm_action.project.loading import resolve_config_directory

LATEST = Path("latest")


def list_config_runs(config: Path) -> list[tuple[Path, RAGRunManifest]]:
    """Return the local runs of `config`, newest first, except shards, variants and on-demand runs.

    A fetched run is as new as its download. Raise MissingFileError if there are none.
    """
    config_directory, _ = resolve_config_directory(config)
    dated_runs = [
        *((run[1].created_at, run) for run in list_local_runs(config_directory.path)),
        *((get_fetch_time(run[0]), run) for run in list_fetched_bundles(config_directory.path)),
    ]
    runs = [
        (path, manifest)
        for _, (path, manifest) in sorted(dated_runs, key=lambda item: item[0], reverse=True)
        if manifest.eval.config_path == config_directory.get_file(config.name).name
        if not (manifest.eval.shard or manifest.eval.variant or manifest.eval.on_demand)
    ]
    if not runs:
        raise MissingFileError(f"{config} has no run on this machine", "Run `raghelm run`, or name a bundle.")
    return runs


def resolve_bundle_path(name: Path, config: Path) -> Path:
    """Return `name`, or the newest run of `config` if `name` is `latest` and no such path exists."""
    return list_config_runs(config)[0][0] if name == LATEST and not name.exists() else name
