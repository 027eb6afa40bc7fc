"""`run --case --tag --limit --failed`: selects a subset of cases. Such a run is never evidence."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from msgspec import Struct

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.errors import InputError
from raghelm_action.contracts.types import suggest_name
from raghelm_action.evidence.reader import open_bundle
from raghelm_action.gate.diagnosis import list_failing_cases
from raghelm_action.scanning.redaction import format_redacted_hash
from raghelm_action.workflows.latest import list_config_runs
from raghelm_action.workflows.rekeying import Rekeyer


class Selection(Struct, frozen=True):
    """Case filters. A case must match every filter that is set."""

    ids: Sequence[str] = ()
    tags: Sequence[str] = ()
    failed: bool = False
    limit: int | None = None

    def __bool__(self) -> bool:
        return bool(self.ids or self.tags or self.failed or self.limit)

    def filter_cases(self, cases: list[Case], config: Path) -> list[Case]:
        _validate_names("id", self.ids, {case_id for case in cases for case_id in (case.id, case.unkeyed_id)})
        suite_tags = {tag for case in cases for tag in case.tags}
        key = cases[0].hash_key
        tags = {
            hashed_tag if (hashed_tag := key.blind_name(format_redacted_hash(tag))) in suite_tags else tag
            for tag in self.tags
        }
        _validate_names("tag", tags, suite_tags)
        if self.failed:
            failing_ids = _find_failing_case_ids(Rekeyer(key, config, partial(list, cases)))
            if not (cases := [case for case in cases if case.id in failing_ids]):
                raise InputError("no case is failing any more", "Run the whole suite: `raghelm run`.")
        selected_cases = [
            case
            for case in cases
            if (not self.ids or case.id in self.ids or case.unkeyed_id in self.ids)
            and (not tags or tags.intersection(case.tags))
        ]
        if not selected_cases:
            raise InputError(
                "no case matches all of --case, --tag and --failed", "Remove one of these options."
            )
        return selected_cases[: self.limit]


def _validate_names(kind: str, names: Iterable[str], valid_names: set[str]) -> None:
    for name in names:
        if name not in valid_names:
            hint = suggest_name(name, valid_names) if valid_names else "The suite has no tags."
            raise InputError(f"no case has the {kind} '{name}'", hint[:300])


def _find_failing_case_ids(rekeyer: Rekeyer) -> set[str]:
    """Return the ids of the cases that fail, according to the last full run and any later selections."""
    is_failing_by_id: dict[str, bool] = {}
    for path, manifest in list_config_runs(rekeyer.config):
        bundle = open_bundle(path)
        failing_ids = set(list_failing_cases(bundle.evidence))
        # The failures depend on the bundle's baseline, which is under the bundle's own key.
        case_pairs = zip(
            bundle.evidence.table.cases, rekeyer.convert_bundle(bundle).evidence.table.cases, strict=True
        )
        is_failing_by_id = {
            rekeyed_case.id: case.id in failing_ids for case, rekeyed_case in case_pairs
        } | is_failing_by_id
        if manifest.eval.is_full_run:
            break
    return set(filter(is_failing_by_id.get, is_failing_by_id))
