"""The `similarity` metric with an embeddings endpoint."""

import pytest

from tests.support.judging import APP
from tests.support.server import Reply

VECTORS = {"north": [0, 2], "east": [3, 0], "north-east": [1, 1], "south": [0, -1], "nowhere": [0, 0]}


def handle_embeddings(request):
    assert (request.path, request.json["model"]) == ("/v1/embeddings", "compass")
    entries = [{"index": n, "embedding": VECTORS[text]} for n, text in enumerate(request.json["input"])]
    return {"data": entries[::-1]}


@pytest.fixture
def run_similarity(project, start_server):
    def run_pairs(pairs, handler=handle_embeddings):
        project.write_file("app.py", APP)
        project.write_file("responses.json", {f"q{n}": answer for n, (answer, _) in enumerate(pairs)})
        cases = [
            {"id": f"c{n}", "query": f"q{n}", "expected_answer": pair[1]} for n, pair in enumerate(pairs)
        ]
        project.write_file("cases.jsonl", cases)
        project.write_config(
            similarity={"base_url": start_server(handler).url + "/v1", "model": "compass", "retries": 0}
        )
        project.write_policy({"metric": "similarity", "min": 0.1})
        return project.run_suite("--passes", 1)

    return run_pairs


def test_similarity_is_cosine_with_nearest_expected_answer(run_similarity):
    pairs = [("north", "north"), ("north-east", "east"), ("north", "south"), ("east", ["north", "east"])]

    result = run_similarity([*pairs, (" ", "north"), ("nowhere", "north")])

    scores = {trace["case_id"]: trace["scores"]["similarity"] for trace in result.traces}
    assert scores == {"c0": 1, "c1": 0.707107, "c2": 0, "c3": 1, "c4": 0, "c5": None}
    assert result.manifest["eval"]["judge_mode"] == "none"


def test_similarity_includes_end_of_long_answer(run_similarity):
    def embed_first_word(request):
        return {"data": [{"embedding": VECTORS[text.split()[0]]} for text in request.json["input"]]}

    assert (
        run_similarity([("north " * 200 + "south " * 600, "north")], embed_first_word).get_metric_value(
            "similarity"
        )
        == 0
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "reply",
    [
        Reply({}, 503),
        {"data": [{"embedding": [1, 0]}]},
        {"data": [{"embedding": [1, 0]}, {"embedding": [1]}]},
        Reply(b'{"data": [{"embedding": [NaN]}, {"embedding": [1]}]}'),
    ],
)
def test_invalid_embeddings_response_exits_2(run_similarity, reply):
    result = run_similarity([("north", "north")], lambda _: reply)
    assert (result.exit_code, "the embedding model failed" in result.stderr) == (2, True)


def test_similarity_gate_requires_similarity_config(project):
    project.write_default_files().write_policy({"metric": "similarity", "min": 0.1})
    result = project.run_suite()
    assert (result.exit_code, "`similarity: {" in result.stderr) == (2, True)
