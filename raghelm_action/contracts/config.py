"""`raghelm.yaml`: what to run."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from raghelm_action.contracts.judge import AgentConfig, JudgeConfig, ScoreName, ScorerOrName, SimilarityConfig
from raghelm_action.contracts.manifest import ModelRef, ScoreScale
from raghelm_action.contracts.sources import SuiteConfig
from raghelm_action.contracts.target import TargetConfig
from raghelm_action.contracts.types import TEXT_COERCION, Model, Name, Texts


def _build_none_validator(replacement: dict[str, Any], model: type[Model]) -> BeforeValidator:
    """Return a validator that replaces the string `none`, an explicit empty declaration,
    with `replacement`.
    """
    return BeforeValidator(
        lambda value: replacement if value == "none" else value,
        json_schema_input_type=model | Literal["none"] | None,
    )


# `max_length` is separate because pydantic takes 15 ms to compile a counted repeat in the pattern.
VariantName = Annotated[str, Field(pattern=r"^[\w.=+-]+$", max_length=40), TEXT_COERCION]
DeclaredModel = Annotated[
    ModelRef | None, _build_none_validator({"provider": "none", "model": "none"}, ModelRef)
]


class ModelsConfig(Model):
    embeddings: DeclaredModel = Field(None, description="The embedding model, or `none`.")
    generation: DeclaredModel = Field(None, description="The generating model, or `none`.")


class RetrievalConfig(Model):
    vector_backend: Name | None = Field(None, description="The search backend, such as `pgvector` or `bm25`.")
    index: Name | None = Field(None, description="The index's name.")
    namespaces: Texts | None = Field(None, description="The namespaces searched.")
    top_k: int | None = Field(None, ge=1, description="How many documents the application uses.")
    corpus: Texts = Field([], description="Files, directories or globs, hashed into the manifest.")


class PipelineConfig(Model):
    query_pipeline_version: Name | None = Field(None, description="Defaults to the git SHA.")
    retrieval_policy_version: Name | None = Field(None, description="Recorded as given.")


class PrivacyConfig(Model):
    contains_private_customer_data: bool | None = Field(
        None, description="Cases or corpus contain customer data."
    )
    synthetic_demo_data: bool | None = Field(
        None, description="The data is synthetic; production mode blocks."
    )
    public_safe: bool | None = Field(None, description="The results may back a public claim.")


class ReportsConfig(Model):
    show_queries: bool = Field(
        False, description="Summaries show the query of each listed case that is committed to git."
    )
    show_answers: bool = Field(
        False, description="A private repository's job summary shows the worst answers to those cases."
    )


class Config(Model):
    target: TargetConfig = Field(description="The system under test.")
    suite: SuiteConfig = Field(description="The cases.")
    policy: str = Field("raghelm.policy.yaml", description="The policy file.")
    judge: JudgeConfig | None = Field(None, description="Scores the judged metrics and the rubrics.")
    scorers: dict[ScoreName, ScorerOrName] = Field(
        {}, description="Your own functions, each giving `scores.NAME`."
    )
    scores: dict[ScoreName, ScoreScale] = Field({}, description="The range and direction of `scores.NAME`.")
    similarity: SimilarityConfig | None = Field(
        None, description="The embedding model that scores `similarity`."
    )
    variants: dict[VariantName, dict[str, Any]] = Field(
        {}, description="For `raghelm experiment`: each variant's overrides of keys of `target`."
    )
    reports: ReportsConfig = Field(default_factory=ReportsConfig, description="What summaries show.")
    agent: AgentConfig = Field(default_factory=AgentConfig, description="How tool calls are scored.")
    models: Annotated[
        ModelsConfig | None, _build_none_validator({"embeddings": "none", "generation": "none"}, ModelsConfig)
    ] = Field(None, description="The application's models, or `none`.")
    retrieval: Annotated[
        RetrievalConfig | None, _build_none_validator({"vector_backend": "none"}, RetrievalConfig)
    ] = Field(None, description="The application's retrieval, or `none`.")
    pipeline: PipelineConfig = Field(default_factory=PipelineConfig, description="Versions to record.")
    privacy: Annotated[
        PrivacyConfig | None,
        _build_none_validator(dict.fromkeys(PrivacyConfig.model_fields, False), PrivacyConfig),
    ] = Field(None, description="What kind of data the run used; `none` is all false.")
    prompts: Texts = Field([], description="Prompt files, hashed into the manifest.")
