"""`.raghelm/private/RUN_ID/`: the files of a run that are not evidence, and the state needed to resume it."""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct
from pydantic import AwareDatetime, ValidationError

from raghelm_action.contracts.hash_key import HashKey
from raghelm_action.contracts.types import Model
from raghelm_action.evidence import layout

_STATE_FILE = "run.json"
_RESPONSE_LOG_FILE = "text.jsonl"
_RECORDING_FILE = "recording.jsonl"
_TRANSIENT_ERROR_LOG_FILE = "faults.jsonl"


class RunState(Model):
    run_id: str
    created_at: AwareDatetime
    config: str
    shard: str | None = None
    dirty: bool = False
    # Values that must be unchanged for the run to resume, keyed by the name used in the error message.
    fingerprints: dict[str, str] = {}
    # Set once the bundle is written.
    bundle: str | None = None
    # The run's hash key, in hex. It must never be uploaded unencrypted.
    hash_key: str = ""
    text_salt: str = ""
    # For a fetched bundle that was derived in CI: the runs that made its calls.
    source_run_ids: list[str] = []

    def get_hash_key(self) -> HashKey:
        return HashKey(bytes.fromhex(self.hash_key))

    def derive_text_key(self) -> HashKey:
        """Return the key of the run's `query_hash` and `answer_hash` values.

        It depends on `text_salt`, which no bundle has, since a reader of the repository can find `hash_key`.
        """
        return HashKey.derive(f"{self.hash_key} {self.text_salt}")


class PrivateRun(Struct):
    path: Path
    state: RunState

    @classmethod
    def create(cls, directory: Path, state: RunState) -> PrivateRun:
        private_directory = layout.ensure_private_directory(directory)
        (private_directory / state.run_id).mkdir()
        run = cls(private_directory / state.run_id, state)
        run.save()
        return run

    @classmethod
    def list_runs(cls, directory: Path) -> list[PrivateRun]:
        """Return the private runs of the project in `directory`, newest first."""
        return cls.load_all(directory / layout.STATE_DIRECTORY / "private")

    @classmethod
    def load_all(cls, parent: Path) -> list[PrivateRun]:
        """Return the runs in the subdirectories of `parent`, newest first."""
        runs = filter(None, map(cls.load, parent.glob("*/")))
        return sorted(runs, key=lambda run: run.state.created_at, reverse=True)

    @classmethod
    def load(cls, path: Path) -> PrivateRun | None:
        """Return the run in the directory `path`, or None if it has no valid state file."""
        with suppress(ValidationError, FileNotFoundError):
            return cls(path, RunState.model_validate_json((path / _STATE_FILE).read_bytes()))
        return None

    @property
    def traces_path(self) -> Path:
        return self.path / layout.TRACES

    @property
    def base_traces_path(self) -> Path:
        return self.path / layout.BASE_TRACES

    @property
    def response_log_path(self) -> Path:
        return self.path / _RESPONSE_LOG_FILE

    @property
    def recording_path(self) -> Path:
        return self.path / _RECORDING_FILE

    @property
    def transient_error_log_path(self) -> Path:
        return self.path / _TRANSIENT_ERROR_LOG_FILE

    @property
    def files_without_text(self) -> list[Path]:
        """The files needed to resume on another machine. Calls that have no trace yet are repeated."""
        return [self.traces_path, self.base_traces_path, self.transient_error_log_path]

    @property
    def text_files(self) -> list[Path]:
        """The files needed to read the text on another machine. They must be encrypted before an upload."""
        return [self.path / _STATE_FILE, self.response_log_path]

    def save(self) -> None:
        temp_path = self.path / f"{_STATE_FILE}.new"
        temp_path.write_text(self.state.model_dump_json(), encoding="utf-8")
        temp_path.replace(self.path / _STATE_FILE)

    def mark_finished(self, bundle_path: Path) -> None:
        for path in self.files_without_text:
            path.unlink(missing_ok=True)
        self.state.bundle = str(bundle_path)
        self.save()

    def delete(self) -> None:
        shutil.rmtree(self.path)


def get_recording_path(config_directory: Path, run_id: str) -> Path:
    """Return where the run `run_id` of the project in `config_directory` wrote its providers' responses."""
    return config_directory / layout.STATE_DIRECTORY / "private" / run_id / _RECORDING_FILE


class TransientErrorLog:
    """Records the calls that crashed, timed out or got a 5xx, so that a resumed run still counts them."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._stream.seek(0)
        self._failed_calls = {tuple(json.loads(line)) for line in self._stream}

    def add(self, case_id: str, trial_number: int) -> None:
        self._failed_calls.add((case_id, trial_number))
        self._stream.write(json.dumps((case_id, trial_number)).encode() + b"\n")
        self._stream.flush()

    def contains(self, case_id: str, trial_number: int) -> bool:
        return (case_id, trial_number) in self._failed_calls
