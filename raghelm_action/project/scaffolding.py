"""The files that `raghelm init` writes."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import yaml

SUITE_PATH = "evals/golden.jsonl"
GENERATED_PATH = "evals/generated.jsonl"

_PYTHON_TARGET_TEXT = '''\
"""What raghelm calls for each case. Replace the body of `answer` with a call to your application."""

DOCUMENTS = {
    "refunds": "Refunds take five working days.",
    "shipping": "Shipping is free for orders over $50.",
    "support": "Support is open from Monday to Friday.",
}


def answer(query: str) -> dict[str, object]:
    """May be async, and may return just the answer as a string."""
    words = set(query.lower().strip("?").split())
    ranked = sorted(DOCUMENTS, key=lambda name: -len(words & set(DOCUMENTS[name].lower().split())))
    passages = [{"id": name, "text": DOCUMENTS[name]} for name in ranked]
    return {"answer": DOCUMENTS[ranked[0]], "retrieved": passages, "citations": ranked[:1]}
'''
_TYPESCRIPT_TARGET_TEXT = """\
// What raghelm calls for each case. Replace the body of `answer` with a call to your application.

const DOCUMENTS = [
  { id: "refunds", text: "Refunds take five working days." },
  { id: "shipping", text: "Shipping is free for orders over $50." },
  { id: "support", text: "Support is open from Monday to Friday." },
];

/** May return just the answer as a string. */
export async function answer(query: string) {
  const words = query.toLowerCase().replace("?", "").split(" ");
  const countMatches = (text: string) =>
    words.filter((word) => text.toLowerCase().split(" ").includes(word)).length;
  const retrieved = [...DOCUMENTS].sort((a, b) => countMatches(b.text) - countMatches(a.text));
  return { answer: retrieved[0]?.text, retrieved, citations: [retrieved[0]?.id] };
}
"""


class SampleTarget(NamedTuple):
    path: str
    function: str
    text: str


# By target kind. Node.js loads `.mts` as an ES module, whatever the `type` in package.json.
SAMPLE_TARGETS = {
    "python": SampleTarget("raghelm_target.py", "raghelm_target:answer", _PYTHON_TARGET_TEXT),
    "node": SampleTarget("raghelm_target.mts", "raghelm_target.mts:answer", _TYPESCRIPT_TARGET_TEXT),
}
SUITE_TEXT = "".join(
    json.dumps(
        {"id": name, "query": query, "expected_answer": answer, "contains": [phrase], "relevant_ids": [name]}
    )
    + "\n"
    for name, query, answer, phrase in (
        ("refunds", "How long do refunds take?", "Refunds take five working days.", "five working days"),
        ("shipping", "When is shipping free?", "Shipping is free for orders over $50.", "$50"),
        ("support", "When is support open?", "Support is open from Monday to Friday.", "Monday to Friday"),
    )
)

_CONFIG_HEADER = """\
# What to run. Paths are relative to this file, and `raghelm schema config` lists every key.
# The target is one of `python`, `node`, `command`, `http`, `results` and `app`.
"""
_POLICY_HEADER = """\
# The release gates. `min` and `max` always apply. `max_regression: auto` compares with the base
# branch, and blocks a statistically significant drop of over 2%. Tune these thresholds.
"""


def render_config(config: Mapping[str, Any]) -> str:
    return _CONFIG_HEADER + yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=True, width=1000)


def build_judge_config(url: str | None, model: str | None) -> dict[str, str]:
    """Return the config's `judge` section, with placeholders where `url` or `model` is None.

    There is no default server, because the judge is sent the documents and the answers.
    """
    section = {"base_url": url or "${JUDGE_BASE_URL}", "model": model or "YOUR-MODEL"}
    is_local = urlsplit(url or "").hostname in ("localhost", "127.0.0.1", "::1")
    return section if is_local else section | {"api_key_env": "JUDGE_API_KEY"}


def render_policy(
    gates: Sequence[Mapping[str, Any]], case_count: int, omitted_gates: Sequence[str], ungated: Sequence[str]
) -> str:
    lines = ["id: release", "version: 1", "gates:", *(f"  - {_to_flow_yaml(dict(gate))}" for gate in gates)]
    lines += [f"  # No gate on {line}." for line in omitted_gates]
    lines += [f"ungated: {_to_flow_yaml(list(ungated))}"] if ungated else []
    # It catches a truncated suite, and allows a few cases to be deleted.
    min_cases = max(1, case_count * 9 // 10)
    return _POLICY_HEADER + "\n".join([*lines, f"min_cases: {min_cases}", "max_error_rate: 0", ""])


def _to_flow_yaml(value: object) -> str:
    return yaml.safe_dump(
        value, default_flow_style=True, sort_keys=False, allow_unicode=True, width=1000
    ).strip()
