"""The config's `target` section, and the traits of each kind of target."""

import re
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from raghelm_action.contracts.auth import AuthConfig
from raghelm_action.contracts.errors import BadValueError
from raghelm_action.contracts.exports import ExportName
from raghelm_action.contracts.judge import Budget, Price
from raghelm_action.contracts.manifest import TargetType
from raghelm_action.contracts.response import RESPONSE_FIELDS
from raghelm_action.contracts.sources import ResultsConfig
from raghelm_action.contracts.types import (
    FunctionName,
    Model,
    Name,
    Text,
    Texts,
    build_shorthand_validator,
    suggest_name,
)

VariableName = Annotated[str, Field(pattern=r"^[^=\x00]+$")]


class TargetTraits(NamedTuple):
    """The only properties of a target kind that the rest of raghelm depends on."""

    # The target may run code other than the checkout's, so its evidence is unbound unless it reports the
    # commit.
    remote: bool = True
    # The target can be called again for the same case.
    repeatable: bool = True


TARGET_KINDS = {
    "python": TargetTraits(remote=False),
    "node": TargetTraits(remote=False),
    "command": TargetTraits(remote=False),
    "http": TargetTraits(),
    "results": TargetTraits(repeatable=False),
    "app": TargetTraits(remote=False),
}


class ServiceConfig(Model):
    start: list[Text] = Field(min_length=1, description="A server's command, which stays in the foreground.")
    ready: str = Field(description="A URL on this machine that answers GET with 2xx once the server is up.")


class HttpConfig(Model):
    url: str = Field(description="May contain `${NAME}`, `{{query}}`, `{{id}}` and `{{metadata.KEY}}`.")
    method: Literal["GET", "POST", "PUT", "PATCH"] = Field("POST", description="The HTTP method.")
    headers: dict[str, Text] = Field({}, description="Values may contain `${NAME}`.")
    body: Any = Field(None, description="A JSON template. The default is `{id, query, metadata}`.")
    response: dict[str, str | bool] = Field({}, description="Response field to JMESPath expression.")
    api: Literal["openai"] | None = Field(None, description="Use OpenAI's chat API; `body` adds fields.")
    model: Name | None = Field(None, description="The model's name, with `api`.")
    auth: AuthConfig | None = Field(
        None, description="How to get a bearer token, which is renewed on 401 or 403."
    )

    @model_validator(mode="after")
    def _validate_field_combinations(self) -> Self:
        if (self.api is None) != (self.model is None):
            raise BadValueError("needs `api` and `model` together", "Give both, or put the model in `body`.")
        if self.api and not isinstance(self.body, dict | None):
            raise BadValueError("has `api`, so `body` adds fields", "Write it as `body: {temperature: 0}`.")
        if self.auth and "authorization" in map(str.lower, self.headers):
            raise BadValueError("has both `auth` and an Authorization header", "Keep one of them.")
        return self

    @field_validator("headers")
    @classmethod
    def _validate_variable_syntax(cls, headers: dict[str, str]) -> dict[str, str]:
        for value in headers.values():
            if unbraced_match := re.search(r"(?<!\S)\$([A-Z][A-Z0-9_]*)$", value):
                raise BadValueError(
                    f"would send ${unbraced_match[1]} unexpanded", f"Write ${{{unbraced_match[1]}}}."
                )
        return headers

    @field_validator("response", mode="before")
    @classmethod
    def _validate_response_fields(cls, mapping: object) -> object:
        for name, value in mapping.items() if isinstance(mapping, dict) else ():
            if name not in RESPONSE_FIELDS | {"error", "done", "ignore", "replace"}:
                raise BadValueError(
                    f"'{name}' is not a response field", suggest_name(str(name), RESPONSE_FIELDS)
                )
            if not isinstance(value, str) and not (name == "done" and value is False):
                hint = "Write a JMESPath expression as a string. `done` may also be false."
                raise BadValueError(f"'{name}' is not an expression", hint)
        return mapping


class TargetConfig(Model):
    id: Name = Field("app", description="Names the target in evidence; baselines match on it.")
    name: Name | None = Field(None, description="The display name. Defaults to `id`.")
    type: TargetType | None = Field(None, description="Defaults to `external_rag`.")
    version: Name | None = Field(None, description="The target's own version.")
    revision: Name | None = Field(
        None, description="The commit behind an `http` or `results` target. May contain `${NAME}`."
    )
    python: FunctionName | None = Field(
        None, description="`module:name`: a function, chain, engine, pipeline or agent."
    )
    node: ExportName | None = Field(
        None, description="`FILE:EXPORT`: a JavaScript or TypeScript function or agent."
    )
    interpreter: str | None = Field(
        None, description="The `python` or `node` to run. Defaults to that of `.venv` or PATH."
    )
    command: list[Text] | None = Field(None, min_length=1, description="A program that answers JSON lines.")
    http: Annotated[HttpConfig | None, build_shorthand_validator("url", HttpConfig)] = Field(
        None, description="A service to call, or just its URL."
    )
    results: Annotated[ResultsConfig | None, build_shorthand_validator("path", ResultsConfig)] = Field(
        None, description="Recorded responses or scores, or just their path."
    )
    app: str | None = Field(None, description="A registered application, as `name@alias`.")
    service: ServiceConfig | None = Field(None, description="A server to start from the checkout.")
    setup: Text | None = Field(
        None, description="A shell command that builds the target from a fresh checkout: packages and index."
    )
    env: dict[VariableName, Text] = Field(
        {}, description="Environment variables. Values may contain `${NAME}`."
    )
    providers: dict[VariableName, str] = Field(
        {}, description="Variable name to a model provider's base URL, to record and replay its requests."
    )
    price: Price | None = Field(None, description="What the target's tokens cost. Overrides the price table.")
    budget: Budget = Field(
        default_factory=Budget, description="The spending limits of one command on the target."
    )
    concurrency: int = Field(8, ge=1, le=1024, description="The maximum number of concurrent calls.")
    timeout: float = Field(60, gt=0, description="The timeout of one call, in seconds.")
    startup_timeout: float | None = Field(
        None,
        gt=0,
        description="Seconds to start. Unset: a function 300, `service` 120, `command` its timeout.",
    )
    retries: int = Field(3, ge=0, le=20, description="The maximum retries after a transient error.")
    max_rps: float | None = Field(None, gt=0, description="The maximum requests per second.")
    paths: Texts = Field(
        [], description="All files that can affect the target. If none changed, it is not called."
    )

    @model_validator(mode="after")
    def _validate_kind(self) -> Self:
        kinds = [kind for kind in TARGET_KINDS if getattr(self, kind) is not None]
        if len(kinds) != 1:
            kinds_text = " and ".join(kinds) or "no target kind"
            raise BadValueError(f"has {kinds_text}", f"Give exactly one of {', '.join(TARGET_KINDS)}.")
        if self.service and not (self.function or self.command or self.http):
            raise BadValueError(f"has a `service`, which `{self.kind}` does not call", "Remove it.")
        if self.env and not (self.function or self.command or self.service or (self.http and self.http.auth)):
            raise BadValueError(
                "has `env`, but starts no program that would receive it", "Remove it, or add `service`."
            )
        return self

    @model_validator(mode="after")
    def _validate_local_settings(self) -> Self:
        if self.providers and not self.runs_checkout:
            raise BadValueError(
                "has `providers`, but starts no program that would use them", "Remove them, or add `service`."
            )
        if self.setup and not self.runs_checkout:
            raise BadValueError(
                "has `setup`, but starts no program from the checkout", "Remove it, or add `service`."
            )
        for name in self.providers.keys() & self.env.keys():
            raise BadValueError(f"has {name} in both `providers` and `env`", "Remove it from `env`.")
        return self

    @property
    def function(self) -> str | None:
        return self.python or self.node

    @property
    def kind(self) -> str:
        return next(kind for kind in TARGET_KINDS if getattr(self, kind) is not None)

    @property
    def runs_checkout(self) -> bool:
        """Whether the target is a program that raghelm starts from the checkout."""
        return not (self.traits.remote or self.app)

    @property
    def traits(self) -> TargetTraits:
        traits = TARGET_KINDS[self.kind]
        return traits._replace(remote=False) if self.service else traits
