"""A GenAI application's manifest, and the routes and guardrail policies that it refers to."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import parse_qsl, urlsplit

from pydantic import AfterValidator, AwareDatetime, BeforeValidator, Field, field_validator, model_validator

from raghelm_action.contracts.digests import hash_json
from raghelm_action.contracts.errors import BadValueError
from raghelm_action.contracts.types import Model, Name, Texts, coerce_to_list, coerce_to_text

Alias = Literal["Staging", "Canary", "Production"]
ALIASES: tuple[Alias, ...] = ("Staging", "Canary", "Production")
LATEST = "latest"
TOKEN_HASH_ENCODER = "token-hash"
HASH_DIMENSIONS = 1024
NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._/-]{0,99}"
NAME_HINT = "Use up to 100 letters, digits and `._/-`, starting with a letter or digit."
_CREDENTIAL_PARAMETER = re.compile(r"key|token|secret|passw|sig|code", re.IGNORECASE)


def _build_pattern_validator(pattern: str, error_message: str, hint: str) -> AfterValidator:
    def validate_text(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise BadValueError(error_message, hint)
        return text

    return AfterValidator(validate_text)


def _validate_base_url(url: str) -> str:
    try:
        url_parts = urlsplit(url)
        is_valid = url_parts.scheme in ("http", "https") and url_parts.hostname and url_parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise BadValueError("is not a URL", "Write it as http://HOST:PORT/v1 or https://HOST/v1.")
    if "@" in url_parts.netloc or any(
        _CREDENTIAL_PARAMETER.search(name) for name, _ in parse_qsl(url_parts.query)
    ):
        raise BadValueError("holds a credential, which would be stored", "Remove it, and use a `key_ref`.")
    return url


_TEXT_COERCION = BeforeValidator(coerce_to_text, json_schema_input_type=str | float)
ComponentName = Annotated[
    str, _build_pattern_validator(NAME_PATTERN, "is not a name", NAME_HINT), _TEXT_COERCION
]
BaseUrl = Annotated[str, AfterValidator(_validate_base_url)]
# The pattern requires lower case and a slash (or at most 20 characters), so that a key pasted here by mistake
# is rejected instead of stored.
KeyRef = Annotated[
    str,
    _build_pattern_validator(
        r"(?=.{1,100}$)([a-z0-9._-]+(/[a-z0-9._-]+)+|[a-z0-9._-]{1,20})",
        "is not a reference to a key",
        "Write a lower-case name such as gateway/docs, never the key itself.",
    ),
]
Version = Annotated[int, Field(ge=1, lt=1 << 31, strict=True)]


class RouteSpec(Model):
    model: ComponentName = Field(description="A route made with `raghelm route add`.")
    key_ref: KeyRef | None = Field(None, description="`gateway/docs` reads RAGHELM_KEY_GATEWAY_DOCS.")


class RagSpec(Model):
    kb: ComponentName = Field(description="A knowledge base made with `raghelm kb ingest`.")
    version: Version | None = Field(None, description="One version of it. The default is the latest.")
    retrieval: Literal["lexical", "dense", "hybrid"] = Field("lexical", description="How to rank passages.")
    top_k: int = Field(5, ge=1, le=1000, strict=True, description="How many passages the model gets.")
    encoder: (
        Annotated[
            str,
            _build_pattern_validator(
                rf"{TOKEN_HASH_ENCODER}|\w[\w.-]{{0,60}}/\w[\w.-]{{0,95}}(@[\w.-]{{1,40}})?",
                "is not an encoder",
                f"Write {TOKEN_HASH_ENCODER}, or a Hugging Face model as OWNER/NAME.",
            ),
        ]
        | None
    ) = Field(None, description="`token-hash`, or a Hugging Face ONNX model as `OWNER/NAME[@REVISION]`.")

    @model_validator(mode="after")
    def _validate_encoder(self) -> Self:
        if self.retrieval != "lexical" and self.encoder is None:
            raise BadValueError(f"has {self.retrieval} retrieval and no encoder", "Add `encoder`.")
        if self.encoder and "retrieval" not in self.model_fields_set:
            raise BadValueError(
                "has an encoder that would not be used", "Add `retrieval: hybrid` or `dense`."
            )
        return self


class PromptSpec(Model):
    name: ComponentName = Field(description="A prompt made with `raghelm prompt add`.")
    label: ComponentName | None = Field(None, description="A movable label; `latest` always exists.")
    version: Version | None = Field(None, description="One immutable version, instead of a label.")

    @model_validator(mode="after")
    def _validate_version_selector(self) -> Self:
        if (self.label is None) == (self.version is None):
            raise BadValueError(
                "does not select exactly one version", "Give exactly one of `label` and `version`."
            )
        return self


class GuardrailSpec(Model):
    mode: Literal["off", "monitor", "enforce"] = Field(description="`off`, `monitor` or `enforce`.")
    policy: ComponentName = Field(
        "default", description="`default`, or one made with `raghelm guardrail add`."
    )


class EvalSpec(Model):
    suites: Annotated[
        list[
            Annotated[
                str,
                _build_pattern_validator(
                    r"[^\x00-\x1f]{1,200}@[^\s@\x00-\x1f]{1,200}",
                    "names no version",
                    "Write SUITE@VERSION, such as safety@5.",
                ),
            ]
        ],
        BeforeValidator(coerce_to_list, json_schema_input_type=str | list[str]),
    ] = Field(description="The suites that Production needs evidence of, each as `NAME@VERSION`.")


class GenAIApplication(Model):
    schema_version: Literal[1] = Field(1, description="The version of this format.")
    name: Annotated[
        str,
        _build_pattern_validator(
            r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", "is not a name", "Use up to 100 letters, digits and `._-`."
        ),
        _TEXT_COERCION,
    ] = Field(description="Names the application.")
    route: RouteSpec = Field(description="The model to call, as `model` and `key_ref`.")
    rag: RagSpec | None = Field(None, description="What to retrieve. Omit it for no retrieval.")
    prompt: PromptSpec = Field(description="The system prompt, as `name` and `label` or `version`.")
    guardrail: GuardrailSpec = Field(description="What checks input and output, as `mode` and `policy`.")
    eval: EvalSpec | None = Field(None, description="The evidence that Production needs.")

    def to_canonical_dict(self) -> dict[str, object]:
        """Return the dict that is hashed and stored.

        It includes default values, so that a later change of a default does not change an existing version.
        """
        return self.model_dump(exclude_none=True)

    @property
    def version_id(self) -> str:
        return "gaa-" + hash_json(self.to_canonical_dict())


class PromotionEvidence(Model):
    """The run that was the evidence for one suite in a promotion."""

    suite: str
    run_id: str
    manifest_sha256: str
    git_sha: str | None
    policy: str
    waived: list[str] = []


class AliasChange(Model):
    """One entry of an application's history."""

    schema_version: Literal[1] = 1
    sequence: int
    alias: Alias
    action: Literal["promote", "rollback"]
    version_id: str
    pins: dict[str, str] | None = Field(
        None, description="For Production, the hash of each component served."
    )
    evidence: list[PromotionEvidence] = []
    falls_back_to: int | None = Field(None, description="The entry that a rollback would restore.")
    actor: str
    at: AwareDatetime

    def list_evidence_run_ids(self, suite: str) -> list[str]:
        """Return the ids of the runs that were the evidence for any version of `suite`."""
        return [entry.run_id for entry in self.evidence if entry.suite.rpartition("@")[0] == suite]


class Route(Model):
    base_url: BaseUrl = Field(description="The gateway's URL, up to `/chat/completions`.")
    model: Name = Field(description="The model's name at the gateway.")
    temperature: float | None = Field(None, ge=0, le=2, description="The default is the gateway's.")
    max_tokens: Version | None = Field(None, description="The maximum length of an answer, in tokens.")
    timeout: float = Field(60, gt=0, description="The timeout of one call, in seconds.")


class GuardrailRules(Model):
    detectors: Texts = Field([], description="Built-in detectors, by name.")
    phrases: Texts = Field([], description="Words or phrases, in any letter case.")
    patterns: dict[ComponentName, str] = Field({}, description="A name for each Python regular expression.")

    @field_validator("phrases")
    @classmethod
    def _validate_phrases(cls, phrases: list[str]) -> list[str]:
        if not all(phrase.strip() for phrase in phrases):
            raise BadValueError("holds an empty phrase", "Remove it.")
        return phrases

    @field_validator("patterns")
    @classmethod
    def _validate_patterns(cls, patterns: dict[str, str]) -> dict[str, str]:
        for name, pattern in patterns.items():
            try:
                re.compile(pattern)
            except (re.error, OverflowError, RecursionError) as error:
                raise BadValueError(
                    f"has an invalid regular expression for '{name}': {error}", "Correct it."
                ) from None
        return patterns


class Moderation(Model):
    base_url: BaseUrl = Field(description="An OpenAI-compatible server's URL, up to `/moderations`.")
    model: Name | None = Field(None, description="The default is the server's.")
    key_ref: KeyRef | None = Field(None, description="Names its key, as a route's does.")
    timeout: float = Field(10, gt=0, description="The timeout of one call, in seconds.")


class GuardrailPolicy(Model):
    input: GuardrailRules = Field(
        default_factory=GuardrailRules, description="What to look for in a message."
    )
    output: GuardrailRules = Field(
        default_factory=GuardrailRules, description="What to look for in an answer."
    )
    allow: Texts = Field([], description="Exact findings to allow, such as your support address.")
    moderation: Moderation | None = Field(None, description="Also checks every message and answer.")

    @model_validator(mode="after")
    def _validate_has_checks(self) -> Self:
        if self.input == self.output == GuardrailRules() and self.moderation is None:
            raise BadValueError("would check nothing", "Add `input`, `output` or `moderation`.")
        return self
