"""Writes a run's recording, and totals its requests for the manifest."""

from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from raghelm_action.contracts.providers import (
    LiveReason,
    ModelKind,
    ProviderActivity,
    ProviderUsage,
    RecordingRef,
)
from raghelm_action.providers.recording import (
    RECORDING_TTL_SECONDS,
    CallRecord,
    Exchange,
    RecordingWriter,
    TokenUsage,
    hash_recording,
)
from raghelm_action.scanning.redaction import redact_name


class ActivityLog:
    """The totals include the records that an interrupted run wrote to `path`."""

    def __init__(self, path: Path) -> None:
        self._path, self._writer = path, RecordingWriter(path)
        self._live_usage = self._replayed_usage = ProviderUsage()
        self._live_reasons = Counter[LiveReason]()
        self._models: dict[ModelKind, set[str]] = {}
        self._untied_count = 0
        self._last_recorded_at = 0.0
        self._untied_embedding_keys: set[str] = set()
        for record in self._writer.iter_existing_records():
            self._add_to_totals(record)
        self._taken_usage = self._live_usage

    def add(self, record: CallRecord) -> None:
        if record.case_id is None:
            record.exchanges = list(map(self._deduplicate_embedding, record.exchanges))
        self._writer.add(record)
        self._add_to_totals(record)

    def take_spending(self) -> tuple[int, float | None] | None:
        """Return the tokens and US dollars spent since the previous call, or None if there were no requests.

        The dollars are None if some request has an unknown cost.
        """
        current, previous = self._live_usage, self._taken_usage
        if not current.requests + self._replayed_usage.requests:
            return None
        self._taken_usage = current
        tokens = current.input_tokens + current.output_tokens - previous.input_tokens - previous.output_tokens
        is_priced = current.unpriced_requests == previous.unpriced_requests
        return tokens, current.cost_usd - previous.cost_usd if is_priced else None

    def close(self) -> None:
        self._writer.close()

    def build_activity(self, run_id: str, baseline_run_id: str | None) -> ProviderActivity:
        """Return the totals and the recording of the run `run_id`, once the log is closed."""
        recordings = []
        if self._last_recorded_at:
            expires_at = datetime.fromtimestamp(int(self._last_recorded_at) + RECORDING_TTL_SECONDS, UTC)
            recordings.append(
                RecordingRef(run_id=run_id, sha256=hash_recording(self._path), expires_at=expires_at)
            )
        return self.build_totals(baseline_run_id).model_copy(update={"recordings": recordings})

    def build_totals(self, baseline_run_id: str | None) -> ProviderActivity:
        """Return the totals so far."""
        return ProviderActivity(
            live=self._live_usage,
            replayed=self._replayed_usage,
            replayed_from=baseline_run_id if self._replayed_usage.requests else None,
            live_reasons=self._live_reasons,
            untied_requests=self._untied_count,
            models={kind: sorted(map(redact_name, names)) for kind, names in sorted(self._models.items())},
        )

    def _deduplicate_embedding(self, exchange: Exchange) -> Exchange:
        """Drop the text of a repeated request, since each worker may embed the whole corpus at start-up."""
        if exchange.kind != "embeddings" or exchange.response is None:
            return exchange
        if exchange.key in self._untied_embedding_keys:
            return replace(exchange, parameters="{}", response=None)
        self._untied_embedding_keys.add(exchange.key)
        return exchange

    def _add_to_totals(self, record: CallRecord) -> None:
        self._untied_count += record.is_from_service
        for exchange in record.exchanges:
            tokens = exchange.usage or TokenUsage()
            usage = ProviderUsage(
                requests=1,
                input_tokens=tokens.input_tokens,
                output_tokens=tokens.output_tokens,
                cost_usd=tokens.cost_usd or 0,
                unpriced_requests=tokens.cost_usd is None,
            )
            if exchange.live_reason:
                self._live_usage += usage
                self._live_reasons[exchange.live_reason] += 1
            else:
                self._replayed_usage += usage
            if exchange.kind and exchange.model:
                self._models.setdefault(exchange.kind, set()).add(exchange.model)
            if exchange.response:
                self._last_recorded_at = max(self._last_recorded_at, exchange.response.recorded_at)
