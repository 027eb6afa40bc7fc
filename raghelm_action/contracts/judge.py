"""The config sections for judges, scorers and agents."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, field_validator, model_validator

from raghelm_action.contracts.auth import AuthConfig
from raghelm_action.contracts.errors import BadValueError
from raghelm_action.contracts.exports import ExportName, is_export_name
from raghelm_action.contracts.types import FunctionName, Model, Name, Text, Texts

ScoreName = Annotated[str, Field(pattern=r"^[a-z0-9]+(_[a-z0-9]+)*$")]
JudgeInput = Literal["context", "expected_answer", "tool_calls"]

CALIBRATION_DIRECTORY = "raghelm.calibration"

_RESERVED_PARAMETERS = ("model", "messages", "response_format", "stream", "n")


class Rubric(Model):
    criterion: str = Field(min_length=1, description="A statement about the answer that is true or false.")
    uses: list[JudgeInput] = Field([], description="What the judge sees besides the query and the answer.")


RubricOrCriterion = Annotated[
    Rubric,
    BeforeValidator(
        lambda value: {"criterion": value} if isinstance(value, str) else value,
        json_schema_input_type=Rubric | str,
    ),
]


class Price(Model):
    input: float = Field(ge=0, description="US dollars for a million input tokens.")
    output: float = Field(ge=0, description="US dollars for a million output tokens.")
    cached_input: float | None = Field(
        None, ge=0, description="US dollars for a million cached input tokens. Defaults to `input`."
    )

    def compute_cost(self, input_tokens: float, output_tokens: float, cache_read_tokens: float) -> float:
        """Return the cost in US dollars. `input_tokens` includes `cache_read_tokens`."""
        discount = 0 if self.cached_input is None else self.input - self.cached_input
        input_cost = input_tokens * self.input - min(cache_read_tokens, input_tokens) * discount
        return (input_cost + output_tokens * self.output) / 1e6


class Budget(Model):
    calls: int | None = Field(None, ge=1, description="The maximum number of replies.")
    tokens: int | None = Field(None, ge=1, description="The maximum total of input and output tokens.")
    usd: float | None = Field(None, gt=0, description="The maximum cost in US dollars.")


class ModelServer(Model):
    """The connection settings of a model's server."""

    base_url: str | None
    api_key_env: str | None = Field(None, description="The API key's variable, in the environment or `.env`.")
    auth: AuthConfig | None = Field(
        None, description="How to get a bearer token, which is renewed on 401 or 403."
    )
    headers: dict[str, Text] = Field({}, description="Additional headers. Values may contain `${NAME}`.")
    concurrency: int = Field(8, ge=1, le=1024, description="The maximum number of concurrent calls.")
    timeout: float = Field(120, gt=0, description="The timeout of one call, in seconds.")
    retries: int = Field(3, ge=0, le=20, description="The maximum retries after a transient error.")
    max_rps: float | None = Field(None, gt=0, description="The maximum requests per second.")

    @property
    def recovery_timeout(self) -> float:
        """The seconds to wait for an unresponsive server to recover."""
        return self.timeout if self.retries else 0

    @field_validator("api_key_env")
    @classmethod
    def _validate_api_key_env(cls, name: str | None) -> str | None:
        # Otherwise an API key pasted here would be printed, as the name of an unset variable.
        if name is not None and not name.isidentifier():
            raise BadValueError("is not a variable's name", "Write the name alone, such as JUDGE_API_KEY.")
        return name

    @model_validator(mode="after")
    def _validate_credentials(self) -> Self:
        if self.auth and (self.api_key_env or "authorization" in map(str.lower, self.headers)):
            raise BadValueError("has both `auth` and an API key", "Keep one of them.")
        return self


class JudgeConfig(ModelServer):
    provider: Literal["openai", "offline"] = Field(
        "openai", description="`openai` is any OpenAI-compatible server; `offline` compares words."
    )
    base_url: str | None = Field(
        None, description="The URL before `/chat/completions`. May contain `${NAME}`."
    )
    model: Name | None = Field(None, description="The model's name on that server.")
    parameters: dict[str, JsonValue] = Field(
        {}, description="Additional fields of each request. `temperature` is 0 unless set; null omits it."
    )
    response_format: Literal["json_schema", "json_object", "text"] = Field(
        "json_schema", description="The strictest kind of structured output that the server supports."
    )
    reasons: bool = Field(True, description="Whether the judge writes a reason before each verdict.")
    rubrics: dict[ScoreName, RubricOrCriterion] = Field(
        {}, description="Your criteria, each giving `scores.NAME`."
    )
    price: Price | None = Field(None, description="What the model costs, so that its cost is reported.")
    budget: Budget = Field(
        default_factory=Budget, description="The spending limits of one command on the judge."
    )
    calibration: str = Field(
        CALIBRATION_DIRECTORY, min_length=1, description="The directory of calibration records."
    )

    @property
    def request_parameters(self) -> dict[str, JsonValue]:
        parameters: dict[str, JsonValue] = {"temperature": 0, **self.parameters}
        return {name: value for name, value in parameters.items() if value is not None}

    @field_validator("parameters")
    @classmethod
    def _reject_reserved_parameters(cls, parameters: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for name in parameters.keys() & _RESERVED_PARAMETERS:
            raise BadValueError(f"has `{name}`, which is a reserved parameter", "Remove it.")
        return parameters

    @model_validator(mode="after")
    def _validate_required_fields(self) -> Self:
        if self.provider == "openai" and not (self.base_url and self.model):
            missing_fields = " and ".join(name for name in ("base_url", "model") if not getattr(self, name))
            raise BadValueError(
                f"lacks {missing_fields}", "Name the server and its model, or use `provider: offline`."
            )
        if self.budget.usd and not self.price:
            raise BadValueError(
                "has a budget in dollars and no price", "Add `price: {input: ..., output: ...}`."
            )
        return self


class SimilarityConfig(ModelServer):
    model: Name = Field(
        description="The model's name on the server, or on Hugging Face if there is no server."
    )
    base_url: str | None = Field(None, description="The URL before `/embeddings`. May contain `${NAME}`.")


class ScorerConfig(Model):
    python: FunctionName | None = Field(
        None, description="`module:function`, called with the case and the response."
    )
    node: ExportName | None = Field(None, description="`FILE:EXPORT`, for JavaScript or TypeScript.")
    interpreter: str | None = Field(
        None, description="The `python` or `node` to run. Defaults to that of `.venv` or PATH."
    )
    files: Texts = Field(
        [], description="Files, directories or globs that it reads, besides those that it imports."
    )
    concurrency: int = Field(4, ge=1, le=1024, description="The maximum number of concurrent calls.")
    timeout: float = Field(60, gt=0, description="The timeout of one call, in seconds.")

    @model_validator(mode="after")
    def _validate_language(self) -> Self:
        if (self.python is None) == (self.node is None):
            raise BadValueError("must name exactly one function", "Give either `python` or `node`.")
        return self

    @property
    def function(self) -> str:
        return self.python or self.node or ""


def _expand_scorer_name(value: object) -> object:
    return {"node" if is_export_name(value) else "python": value} if isinstance(value, str) else value


ScorerOrName = Annotated[
    ScorerConfig, BeforeValidator(_expand_scorer_name, json_schema_input_type=ScorerConfig | str | None)
]


class AgentConfig(Model):
    ordered: bool = Field(False, description="Whether tool calls must come in the expected order.")
    ignore: Texts = Field([], description="Tools that `tool_exact` and `tool_f1` ignore, such as lookups.")
    success: str = Field("tool_exact", description="The metric whose best score is a success for `pass^k`.")
