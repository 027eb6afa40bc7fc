"""Brings runs under one hash key, which their cases need in order to pair."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from copy import replace
from dataclasses import dataclass, field
from pathlib import Path

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.errors import InputError
from raghelm_action.contracts.hash_key import HashKey
from raghelm_action.contracts.run_description import RunDescription
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.rekeying import (
    KeyConversion,
    build_keyed_conversion,
    build_unkeyed_conversion,
    rekey_bundle,
)
from raghelm_action.project.loading import Project, load_project, resolve_config_directory
from raghelm_action.workflows.cases import load_cases
from raghelm_action.workflows.hash_keys import CommitSecretSource, recover_hash_key, resolve_hash_key

UNKNOWN_KEY_HINT = (
    "Use a checkout that has its commit. If that cannot be, set `suite.salt` and record that run again."
)


@dataclass
class Rekeyer:
    """Converts bundles to `key`."""

    key: HashKey
    config: Path
    # Returns the cases that may be in those bundles. It is called only for a bundle that has another key.
    list_cases: Callable[[], Iterable[Case]]
    unkeyed_description: RunDescription | None = None
    fetch_commit_secret: CommitSecretSource | None = None
    _conversions: dict[str, KeyConversion] = field(default_factory=dict, init=False)

    def convert_bundle(self, bundle: Bundle) -> Bundle:
        """Return `bundle` under `key`. If its own key cannot be recovered, return it unchanged."""
        if (ref := bundle.manifest.hash_key) is None:
            return rekey_bundle(bundle, build_unkeyed_conversion(self.key))
        if ref.id == self.key.id:
            return bundle
        if ref.id not in self._conversions:
            if not (old_key := recover_hash_key(bundle, self.config, self.fetch_commit_secret)):
                return bundle
            self._conversions[ref.id] = build_keyed_conversion(
                old_key, self.key, self.list_cases(), self.unkeyed_description
            )
        return rekey_bundle(bundle, self._conversions[ref.id])


def load_cases_if_valid(project: Project | None, key: HashKey) -> list[Case]:
    """Return the cases of `project` under `key`, or none if it is None or its suite cannot be read."""
    with suppress(InputError):
        return load_cases(replace(project, hash_key=key)) if project else []
    return []


def align_hash_keys(bundles: Sequence[Bundle], config: Path) -> list[Bundle]:
    """Return `bundles` under the key of the last one that has a key. Raise InputError if a key is unknown."""
    if len({bundle.manifest.hash_key_id for bundle in bundles}) == 1:
        return list(bundles)
    last_bundle = next(bundle for bundle in reversed(bundles) if bundle.manifest.hash_key)
    project = load_project(resolve_config_directory(config)[0], config.name) if config.is_file() else None
    key = recover_hash_key(last_bundle, config) or (project and resolve_hash_key(project))
    if not key:
        raise _build_unknown_key_error(last_bundle)
    rekeyer = Rekeyer(key, config, lambda: load_cases_if_valid(project, key))
    converted_bundles = list(map(rekeyer.convert_bundle, bundles))
    for bundle in converted_bundles:
        if bundle.manifest.hash_key_id != key.id:
            raise _build_unknown_key_error(bundle)
    return converted_bundles


def _build_unknown_key_error(bundle: Bundle) -> InputError:
    message = f"the runs have different hash keys, and the key of {bundle.path} cannot be recovered here"
    return InputError(message, UNKNOWN_KEY_HINT)
