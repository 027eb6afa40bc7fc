"""The base model, and the field types and validators that all models share."""

import re
from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from raghelm_action.contracts.errors import BadValueError


class Model(BaseModel):
    # `defer_build` builds a model's schema on first use, so a command builds only those that it uses.
    model_config = ConfigDict(extra="forbid", defer_build=True, allow_inf_nan=False)


class FrozenModel(Model):
    model_config = ConfigDict(frozen=True)


def coerce_to_text(value: object) -> object:
    """Convert a boolean or number to a string, since files leave `42` and `true` unquoted in text fields."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def coerce_to_list(value: object) -> object:
    """Wrap `value` in a list, unless it is a list or tuple."""
    return value if isinstance(value, list | tuple) else [value]


def find_closest_name(name: str, valid_names: Iterable[str]) -> str | None:
    """Return the one of `valid_names` that `name` most likely misspells, or None if none is close."""
    import difflib

    return next(iter(difflib.get_close_matches(name.lower(), valid_names, n=1, cutoff=0.5)), None)


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return a hint with the closest match to `name` in `valid_names`,
    or with all of them if none is close.
    """
    choices = sorted(valid_names)
    closest_name = find_closest_name(name, choices)
    return f"Did you mean '{closest_name}'?" if closest_name else f"Use one of: {', '.join(choices)}."


TEXT_COERCION = BeforeValidator(coerce_to_text, json_schema_input_type=str | float)
Text = Annotated[str, TEXT_COERCION]
Name = Annotated[str, Field(min_length=1, max_length=200), TEXT_COERCION]
Texts = Annotated[list[Text], BeforeValidator(coerce_to_list, json_schema_input_type=str | list[str])]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
GitSha = Annotated[str, Field(pattern=r"^[0-9a-f]{40}([0-9a-f]{24})?$")]

Mode = Literal["local", "demo", "staging", "production"]
# Only evidence of these modes serves a run of one of them.
RELEASE_MODES: tuple[Mode, ...] = ("staging", "production")
Decision = Literal["ship", "review", "block"]
Status = Literal["pass", "review", "block", "waived", "skipped"]

EXIT_CODES: dict[Decision, int] = {"ship": 0, "block": 1, "review": 3}


def build_shorthand_validator(key: str, model: type[Model]) -> BeforeValidator:
    """Return a validator that expands a string to `{key: string}`, as shorthand for a `model` section."""
    return BeforeValidator(
        lambda value: {key: value} if isinstance(value, str) else value,
        json_schema_input_type=model | str | None,
    )


def _validate_function_name(name: str) -> str:
    if not re.fullmatch(r"[\w.]+:[\w.]+", name):
        raise BadValueError("is not module:function", "Write app.rag:answer for `answer` in app/rag.py.")
    return name


FunctionName = Annotated[str, AfterValidator(_validate_function_name)]
