"""The part of `raghelm explain` that says why a run's requests to its providers were not replayed."""

from collections.abc import Iterator, Mapping

from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.evidence.run_state import PrivateRun
from raghelm_action.providers.recording import iter_records


def iter_replay_remarks(
    manifest: RAGRunManifest, private_runs: Mapping[str, PrivateRun], case_id: str | None
) -> Iterator[str]:
    """Describe the first changed or stateful request of `case_id`, or of each case if it is None."""
    runs = filter(None, map(private_runs.get, [manifest.run_id, *manifest.links.derived_from]))
    reported_case_ids: set[str | None] = set()
    for path in (run.recording_path for run in runs if run.recording_path.is_file()):
        with path.open("rb") as stream:
            for _, record in iter_records(stream):
                exchange = next((exchange for exchange in record.exchanges if exchange.detail), None)
                if exchange and case_id in (None, record.case_id) and record.case_id not in reported_case_ids:
                    reported_case_ids.add(record.case_id)
                    subject = f"A request of case {record.case_id}" if record.case_id else "A request"
                    predicate = (
                        "is never replayed, since it has"
                        if exchange.is_stateful
                        else "differs from the recorded one:"
                    )
                    yield f"{subject} {predicate} {exchange.detail}."
