"""What every kind of target receives in addition to its config."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from msgspec import Struct

from raghelm_action.contracts.ports import TargetProxy
from raghelm_action.transport.process import Program
from raghelm_action.transport.secrets import Secrets


class TargetContext(Struct):
    """The argument that each target kind's `open_target` receives in addition to the config."""

    directory: Path
    # `target.env`, with its variables expanded.
    env: Mapping[str, str]
    secrets: Secrets
    warn: Callable[[str], None]
    # None unless the config has `target.providers`.
    proxy: TargetProxy | None = None

    def build_program(self, argv: Sequence[str], *, is_service: bool = False) -> Program:
        open_channel = partial(self.proxy.open_channel, is_service=is_service) if self.proxy else None
        return Program(argv, self.directory, self.env, open_channel)
