"""The inputs of the container action and the composite action. `action.yml` documents them."""

import os
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError, field_validator

from raghelm_action.contracts.errors import InputError
from raghelm_action.contracts.manifest import Shard
from raghelm_action.contracts.types import Mode, Model


class Inputs(Model):
    task: Literal["gate", "merge", "verify", "comment", "rerun"] = "gate"
    config: Path = Path("raghelm.yaml")
    mode: Mode | None = None
    token: str = Field("", repr=False)
    install: str = ""
    name: str = ""
    matrix: str = ""
    release_candidate: str | None = None
    baseline: Path | None = None
    passes: int | None = Field(None, ge=1, le=100)
    shard: Shard | None = None
    comment: bool = True
    status: bool = True
    approval_label: str = "raghelm-approved"
    self_approval: bool = False
    bundle: Path | None = None
    sha: str | None = None
    policy: Path | None = None
    manifest_sha256: str | None = None

    @field_validator("shard", mode="before")
    @classmethod
    def _parse_shard(cls, text: str) -> Shard:
        try:
            return Shard.parse(text)
        except InputError as error:
            raise ValueError(error.remedy.rstrip(".")) from None


def read_inputs() -> tuple[Inputs, InputError | None]:
    """Return the valid inputs, and an error if any input is invalid.

    The valid inputs are returned with the error because reporting it requires `token` and `name`.
    """
    provided = {
        name: value
        for variable, raw in os.environ.items()
        if variable.startswith("INPUT_") and (value := raw.strip())
        if (name := variable.removeprefix("INPUT_").lower().replace("-", "_")) in Inputs.model_fields
    }
    try:
        return Inputs.model_validate(provided), None
    except ValidationError as error:
        errors_by_input = {
            str(entry["loc"][0]): entry["msg"].removeprefix("Value error, ") for entry in error.errors()
        }
        valid_inputs = Inputs.model_validate(
            {name: value for name, value in provided.items() if name not in errors_by_input}
        )
        message = "; ".join(
            f"the input `{name.replace('_', '-')}` is not valid: {reason}"
            for name, reason in errors_by_input.items()
        )
        return valid_inputs, InputError(message, "Correct it in the step's `with:`.")
