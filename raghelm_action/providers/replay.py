"""Finds the recorded response to a request, in the baseline's recordings."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, NamedTuple

from raghelm_action.contracts.providers import LiveReason
from raghelm_action.providers.recording import (
    RECORDING_TTL_SECONDS,
    CallRecord,
    Exchange,
    decode_record,
    iter_records,
)
from raghelm_action.providers.requests import ProviderRequest

_MAX_UNTIED_CANDIDATES = 1000


class _Location(NamedTuple):
    stream: BinaryIO
    offset: int

    def read_record(self) -> CallRecord:
        self.stream.seek(self.offset)
        return decode_record(self.stream.readline())


class Replayer:
    """An index of the recordings at `paths`. Where several have a call, the first one's is used.

    If `disabled_reason` is set, nothing is replayed.
    """

    def __init__(self, paths: Sequence[Path], disabled_reason: LiveReason | None = None) -> None:
        self.disabled_reason = disabled_reason
        self._files = ExitStack()
        self._calls: dict[tuple[str, int], _Location] = {}
        # By trial number and request key. Each is removed when it is replayed.
        self._untied_exchanges: dict[tuple[int, str], list[_Location]] = {}
        self._restored_exchanges: list[Exchange] = []
        # By request key. An embedding does not vary, so any case or worker may replay it any number of times.
        self._embeddings: dict[str, _Location] = {}
        for path in reversed(paths):
            self._index_recording(self._files.enter_context(path.open("rb")))

    def close(self) -> None:
        self._files.close()

    def read_call(self, case_id: str, trial_number: int) -> CallRecord | None:
        location = None if self.disabled_reason else self._calls.get((case_id, trial_number))
        record = location.read_record() if location else None
        if record and any(exchange.is_stateful for exchange in record.exchanges):
            # The stateful request may refer to a previous response, which the provider may no longer store.
            for exchange in record.exchanges:
                if exchange.kind == "generation":
                    exchange.response, exchange.is_stateful = None, True
        return record

    def take_exchange(
        self, request: ProviderRequest, trial_number: int, unused_exchanges: list[Exchange] | None
    ) -> Exchange | LiveReason:
        """Return the recorded exchange to replay for `request`, or the reason why there is none.

        `unused_exchanges` are those of the request's case and trial, or None if it is untied. A match is
        removed from them, so that a repeated request gets the next response.
        """
        if self.disabled_reason:
            return self.disabled_reason
        if request.api is None:
            return "unknown_api"
        if request.server_state:
            return "stateful"
        recorded = self._take_match(request.key, trial_number, unused_exchanges)
        if recorded is None:
            has_candidates = (
                bool(self._untied_exchanges)
                if unused_exchanges is None
                else bool(unused_exchanges) and all(other.key != request.key for other in unused_exchanges)
            )
            return "request_changed" if has_candidates else "not_recorded"
        if recorded.response is None:
            return "stateful"
        return "expired" if time.time() - recorded.response.recorded_at > RECORDING_TTL_SECONDS else recorded

    def restore_exchange(self, exchange: Exchange, unused_exchanges: list[Exchange] | None) -> None:
        """Undo `take_exchange` for a request that failed, so that its retry is replayed."""
        (self._restored_exchanges if unused_exchanges is None else unused_exchanges).insert(0, exchange)

    def iter_untied_exchanges(self) -> Iterator[Exchange]:
        """Yield some of the untied exchanges that have not been replayed."""
        for locations in list(self._untied_exchanges.values())[-_MAX_UNTIED_CANDIDATES:]:
            yield from locations[0].read_record().exchanges

    def _take_match(
        self, key: str, trial_number: int, unused_exchanges: list[Exchange] | None
    ) -> Exchange | None:
        candidates = self._restored_exchanges if unused_exchanges is None else unused_exchanges
        for index, exchange in enumerate(candidates):
            if exchange.key == key and (exchange.response or exchange.is_stateful):
                return candidates.pop(index)
        if unused_exchanges is None and (locations := self._untied_exchanges.pop((trial_number, key), None)):
            if len(locations) > 1:
                self._untied_exchanges[trial_number, key] = locations[1:]
            return locations[0].read_record().exchanges[0]
        if location := self._embeddings.get(key):
            exchanges = location.read_record().exchanges
            return next(exchange for exchange in exchanges if exchange.key == key and exchange.response)
        return None

    def _index_recording(self, stream: BinaryIO) -> None:
        for offset, record in iter_records(stream):
            location = _Location(stream, offset)
            if record.case_id is not None and record.response_hash:
                self._calls[record.case_id, record.trial_number] = location
            for exchange in record.exchanges:
                if exchange.response and exchange.kind == "embeddings":
                    self._embeddings[exchange.key] = location
                elif exchange.response and record.case_id is None:
                    self._untied_exchanges.setdefault((record.trial_number, exchange.key), []).append(
                        location
                    )
