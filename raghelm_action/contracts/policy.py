"""`raghelm.policy.yaml`: the gates and other conditions that a run must meet."""

import re
from datetime import date, timedelta
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from raghelm_action.contracts.calibration import CalibrationRules
from raghelm_action.contracts.digests import hash_text
from raghelm_action.contracts.errors import BadValueError
from raghelm_action.contracts.types import Model, Name, Text, Texts, suggest_name

RULE_PREFIXES = ("base.", "production.", "judge.")
RULE_IDS = frozenset({"max_error_rate", "min_cases", "baseline", "binding", "shard"})
_DURATION_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _parse_max_regression(value: object) -> object:
    if value is None or value == "auto":
        return value
    if isinstance(value, str) and re.fullmatch(r"\d+(\.\d+)? ?%", value):
        return value.replace(" ", "")
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < float("inf"):
        return float(value)
    raise BadValueError(
        "is not a valid threshold", "Write `auto`, an amount such as 0.03, or a percentage such as 5%."
    )


class Gate(Model):
    id: Name | None = Field(None, description="Defaults to `metric`, or `metric[tag]`.")
    metric: Name = Field(description="The metric to gate.")
    tag: Name | None = Field(None, description="Only the cases with this tag.")
    min: float | None = Field(None, description="The lowest value that passes.")
    max: float | None = Field(None, description="The highest value that passes.")
    max_regression: Annotated[float | str | None, BeforeValidator(_parse_max_regression)] = Field(
        None, description="The degradation allowed against the baseline: `auto`, `0.03` or `5%`."
    )
    on_fail: Literal["block", "review"] = Field("block", description="The status of the gate when it fails.")

    @model_validator(mode="after")
    def _validate_gate(self) -> Self:
        if self.min is None and self.max is None and self.max_regression is None:
            raise BadValueError("has no threshold", "Add min, max or max_regression.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise BadValueError("can never pass: min exceeds max", "Make min no higher than max.")
        if self.name in RULE_IDS or self.name.startswith(RULE_PREFIXES):
            raise BadValueError("has the id of a built-in check", "Choose another id.")
        return self

    @property
    def series(self) -> str:
        """The gate's key in `ReadinessScorecard.metrics`."""
        return f"{self.metric}[{self.tag}]" if self.tag else self.metric

    @property
    def name(self) -> str:
        return self.id or self.series


class Waiver(Model):
    gate: Name = Field(description="The id of the gate that may fail.")
    reason: Text = Field(min_length=1, description="Why the gate may fail.")
    owner: Name = Field(description="Who is responsible for the waiver.")
    value: float | None = Field(None, description="The worst value that the waiver accepts.")
    expires: date | None = Field(None, description="The last day that it applies, in UTC.")

    @model_validator(mode="after")
    def _validate_limit(self) -> Self:
        if self.value is None and self.expires is None:
            raise BadValueError("has no limit", "Add `value` or `expires`. `raghelm waive` writes the value.")
        return self

    @property
    def last_day(self) -> date:
        return self.expires or date.max

    @property
    def terms_hash(self) -> str:
        """Identifies the waiver across commits. A new `expires` does not make it another waiver."""
        return hash_text(repr((self.gate, self.reason, self.owner, self.value)))[:16]


class Policy(Model):
    id: Name = Field("release", description="Names the policy in evidence.")
    version: Name = Field("1", description="The policy's version.")
    gates: list[Gate] = Field(description="At least one has `min` or `max`.")
    max_error_rate: float = Field(
        0.0, ge=0, lt=1, description="The fraction of calls that may end in an error."
    )
    max_retry_rate: float = Field(
        0.05, ge=0, le=1, description="The fraction of cases that may fail before a retry succeeds."
    )
    ungated: Texts = Field([], description="Checks, tags or case ids that no gate covers, on purpose.")
    min_cases: int = Field(1, ge=1, description="The minimum number of cases in the suite.")
    max_age: str = Field("30d", description="How long production evidence is valid, in s, m, h, d or w.")
    confirm_passes: int = Field(
        6, ge=1, le=100, description="The maximum number of passes while a gate is inconclusive."
    )
    baseline_passes: int = Field(
        3, ge=1, le=100, description="The number of passes that a baseline or a shard records."
    )
    calibration: CalibrationRules = Field(
        default_factory=CalibrationRules, description="What makes a judge eligible."
    )
    waivers: list[Waiver] = Field([], description="Failures of gates that are accepted.")

    @field_validator("gates")
    @classmethod
    def _validate_gates(cls, gates: list[Gate]) -> list[Gate]:
        if all(gate.min is None and gate.max is None for gate in gates):
            raise BadValueError(
                "would check nothing without a baseline", "Give at least one gate a min or max."
            )
        names = [gate.name for gate in gates]
        if duplicate_names := [name for name in names if names.count(name) > 1]:
            raise BadValueError(
                f"has two gates named '{duplicate_names[0]}'", "Merge them, or give each an id."
            )
        return gates

    @field_validator("max_age", mode="before")
    @classmethod
    def _validate_max_age(cls, value: object) -> object:
        if not re.fullmatch(r"\d{1,6}[smhdw]", str(value)):
            raise BadValueError("is not a duration", "Write a number and a unit, such as 12h or 30d.")
        return value

    @field_validator("waivers")
    @classmethod
    def _validate_waiver_gates(cls, waivers: list[Waiver], info: ValidationInfo) -> list[Waiver]:
        names = [gate.name for gate in info.data.get("gates", [])]
        for waiver in waivers:
            if names and waiver.gate not in names:
                raise BadValueError(
                    f"names the unknown gate '{waiver.gate}'", suggest_name(waiver.gate, names)
                )
        return waivers

    @property
    def max_age_duration(self) -> timedelta:
        return timedelta(**{_DURATION_UNITS[self.max_age[-1]]: int(self.max_age[:-1])})

    @property
    def compares_runs(self) -> bool:
        """Whether a verdict can depend on previous runs. A waived gate is always compared with them."""
        return bool(self.waivers) or any(gate.max_regression is not None for gate in self.gates)

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(gate.metric for gate in self.gates))
