"""Retrieval metrics with quote and source labels, and the diagnosis of their failures."""

import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raghelm_action.metrics.quotes import compact_text, find_absent_quotes
from tests.reports.test_example import EXAMPLE_DIRECTORY, run_page_commands
from tests.support.bundles import read_all_text
from tests.support.chunking import CHUNKERS, measure_agreement
from tests.support.project import ROOT
from tests.support.scoring import score_response

QUOTE = "Parcels that weigh over two kilograms travel by road and arrive within nine working days."
QUOTE_PREFIX, QUOTE_SUFFIX = QUOTE[:48], QUOTE[48:]
UNRELATED_TEXT = "Letters go by air. Nothing else is of interest here."


def build_response(*texts):
    return {"retrieved": [{"text": text} for text in texts]}


def approx_quote_fraction(substring):
    return pytest.approx(len(compact_text(substring)) / len(compact_text(QUOTE)))


@pytest.mark.parametrize(
    ("texts", "expected_recall"),
    [
        ([UNRELATED_TEXT, f"{UNRELATED_TEXT} {QUOTE} {UNRELATED_TEXT}"], 1),
        ([QUOTE.upper().replace(" ", "\n\u00a0").replace("ROAD", "**road**")], 1),
        ([f"{UNRELATED_TEXT} {QUOTE_PREFIX}"], approx_quote_fraction(QUOTE_PREFIX)),
        ([f"{UNRELATED_TEXT} {QUOTE_PREFIX}"] * 2, approx_quote_fraction(QUOTE_PREFIX)),
        ([f"Shipping: {QUOTE_SUFFIX} {UNRELATED_TEXT}"], approx_quote_fraction(QUOTE_SUFFIX)),
        ([f"# Shipping\n{QUOTE[20:70]}"], approx_quote_fraction(QUOTE[20:70])),
        ([QUOTE_SUFFIX, QUOTE[:60]], 1),
        ([QUOTE[:-4], f"Shipping: {QUOTE[-4:]} {UNRELATED_TEXT}"], 1),
        ([QUOTE[4:], f"{UNRELATED_TEXT} {QUOTE[:4]}"], 1),
        ([f"Shipping\n{QUOTE_SUFFIX}"], approx_quote_fraction(QUOTE_SUFFIX)),
        ([f"Shipping {QUOTE[20:]}", QUOTE[:20]], 1),
        (
            [f"The shipping handbook 3 {QUOTE_SUFFIX}", f"The shipping handbook 9 {UNRELATED_TEXT}"],
            approx_quote_fraction(QUOTE_SUFFIX),
        ),
        ([QUOTE.replace("nine", "ten")], 0),
        ([UNRELATED_TEXT, UNRELATED_TEXT, QUOTE], 0),
        ([], 0),
    ],
)
def test_text_recall_is_the_fraction_of_quote_characters_retrieved(texts, expected_recall):
    assert score_response("text_recall@2", build_response(*texts), relevant_text=(QUOTE,)) == expected_recall


def test_text_recall_accepts_any_alternative_quote():
    labels = ((QUOTE, UNRELATED_TEXT),)
    assert score_response("text_recall@2", build_response(UNRELATED_TEXT), relevant_text=labels) == 1
    assert score_response("text_recall@2", build_response(UNRELATED_TEXT, QUOTE), relevant_text=labels) == 1
    assert score_response(
        "text_recall@2", build_response(QUOTE_PREFIX), relevant_text=labels
    ) == approx_quote_fraction(QUOTE_PREFIX)


def test_text_precision_is_the_fraction_of_passage_characters_matched():
    assert score_response("text_precision@5", build_response(QUOTE, QUOTE), relevant_text=(QUOTE,)) == 0.5
    assert score_response("text_precision@1", build_response(QUOTE, QUOTE), relevant_text=(QUOTE,)) == 1


def test_text_metrics_require_passage_text_but_not_ids():
    assert score_response("text_recall@1", {"contexts": [QUOTE]}, relevant_text=(QUOTE,)) == 1
    assert score_response("text_recall@1", {"retrieved": ["d1"]}, relevant_text=(QUOTE,)) is None
    assert score_response("text_recall@1", build_response("in 45 days"), relevant_text=("5 days",)) == 0


@pytest.mark.parametrize("chunker", CHUNKERS)
def test_text_recall_agrees_with_offset_recall(data_directory, chunker):
    overall_recall, offset_recall, text_recall, agreement_fraction = measure_agreement(CHUNKERS[chunker])
    assert text_recall == pytest.approx(offset_recall, abs=0.005)
    assert agreement_fraction >= 0.98
    assert chunker != "250 tokens" or round(overall_recall, 3) == 0.771


@pytest.mark.slow
@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    st.text("ab é", min_size=100, max_size=200),
    st.integers(0, 60),
    st.integers(1, 90),
    st.sampled_from(["", "b"]),
)
def test_find_absent_quotes_agrees_with_substring_search(document, start, length, suffix):
    quote = document[start : start + length] + suffix
    assert bool(find_absent_quotes([quote], ["", document])) == (
        compact_text(quote) not in compact_text(document)
    )


def test_source_label_counts_once_per_ranking():
    retrieved = [{"id": f"c{index}", "source": name} for index, name in enumerate(["b.md", "a.md", "a.md"])]
    response, labels = {"retrieved": retrieved, "citations": ["c0", "c2"]}, {"a.md": 1}
    scores = [
        score_response(name, response, relevant_ids=labels)
        for name in ("mrr", "precision@3", "citation_precision")
    ]
    assert scores == [0.5, 1 / 3, 0.5]
    assert score_response("ndcg@3", response, relevant_ids={"c0": 1, "b.md": 1}) < 1
    assert score_response("mrr", {"retrieved": [{"source": "a.md"}]}, relevant_ids=labels) == 1
    assert score_response("mrr", build_response("no name"), relevant_ids=labels) is None


def run_recorded_case(project, case, response, *args, metric="contains", **config):
    project.write_file(
        "cases.jsonl", [{"id": "c", "query": "How long?", "contains": ["nine working days"], **case}]
    )
    project.write_file("results.jsonl", [{"id": "c", **response}])
    project.write_config({"results": "results.jsonl"}, **config)
    project.write_policy({"metric": metric, "min": 1}, ungated=["contains"])
    return project.run_suite(*args)


def build_passage(text, source="post.md"):
    return {"id": "chunk-7", "source": source} | ({"text": text} if text else {})


QUOTE_LABELS, SOURCE_LABELS = {"relevant_text": [QUOTE]}, {"relevant_ids": ["post.md"]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "baseline_passage", "current_passage", "expected_cause"),
    [
        (QUOTE_LABELS, None, build_passage(QUOTE), "wrong_answer"),
        (QUOTE_LABELS, None, build_passage(QUOTE_PREFIX), "missing_evidence"),
        (QUOTE_LABELS | SOURCE_LABELS, build_passage(QUOTE), build_passage(QUOTE_PREFIX), "lost_evidence"),
        (QUOTE_LABELS, build_passage(QUOTE_PREFIX), build_passage(QUOTE_PREFIX), None),
        (SOURCE_LABELS, None, build_passage(QUOTE_SUFFIX), "wrong_answer"),
        (SOURCE_LABELS, build_passage(QUOTE_SUFFIX), build_passage(UNRELATED_TEXT), "lost_evidence"),
        (SOURCE_LABELS, None, build_passage(UNRELATED_TEXT), None),
        (SOURCE_LABELS, None, build_passage(None), None),
        (SOURCE_LABELS, None, {"id": "air.md", "text": UNRELATED_TEXT}, "missing_evidence"),
        (SOURCE_LABELS, None, {"id": "air.md", "text": QUOTE_SUFFIX}, None),
        ({"relevant_ids": ["chunk-7"]}, None, build_passage(None), "wrong_answer"),
        ({}, None, build_passage(UNRELATED_TEXT), None),
    ],
)
def test_diagnosis_reports_a_cause_only_when_it_is_determinable(
    project, case, baseline_passage, current_passage, expected_cause
):
    baseline = (
        baseline_passage
        and run_recorded_case(
            project, case, {"answer": "Nine working days.", "retrieved": [baseline_passage]}
        ).bundle
    )
    result = run_recorded_case(
        project,
        case,
        {"answer": "Soon.", "retrieved": [current_passage]},
        *(["--baseline", baseline] if baseline_passage else []),
    )
    [note] = result.scorecard["diagnosis"]["worse" if baseline_passage else "worst"]["cases"]
    assert note["cause"] == expected_cause
    assert not any(word in read_all_text(result.bundle).lower() for word in ("kilograms", "nine", "letters"))


def test_label_and_retrieved_id_format_mismatch_is_reported(project):
    mismatched_result = run_recorded_case(
        project, SOURCE_LABELS, {"retrieved": ["/srv/docs/post.md"]}, metric="mrr"
    )
    assert "one label is post.md, and retrieved ids look like /x/x/post.md" in mismatched_result.stdout
    assert mismatched_result.scorecard["diagnosis"]["worst"]["cases"][0]["cause"] is None
    missed_result = run_recorded_case(project, SOURCE_LABELS, {"retrieved": ["air.md"]}, metric="mrr")
    assert missed_result.scorecard["diagnosis"]["label_problems"] == []


def test_quote_missing_from_corpus_is_a_stale_label(project):
    def diagnose_corpus(text):
        project.write_file("docs/post.md", text)
        result = run_recorded_case(
            project,
            QUOTE_LABELS,
            build_response(UNRELATED_TEXT),
            metric="text_recall@3",
            retrieval={"corpus": "docs/"},
        )
        assert result.exit_code == 1
        return "Stale label in 1 case: c." in result.stdout, result.scorecard["diagnosis"]["worst"]["cases"][
            0
        ]["cause"]

    assert diagnose_corpus(f"{QUOTE_PREFIX}\n{QUOTE_SUFFIX}") == (False, "missing_evidence")
    assert diagnose_corpus(QUOTE.replace("nine", "ten")) == (True, None)
    project.write_file("docs/more.docx", b"PK")
    assert diagnose_corpus(UNRELATED_TEXT) == (False, "missing_evidence")


@pytest.mark.parametrize("file_name", ["more.docx", "more.pdf", "NOTES"])
def test_missing_quote_with_unreadable_corpus_file_prints_a_warning(project, file_name):
    def get_stderr(text):
        project.write_file("docs/post.md", text)
        return run_recorded_case(
            project,
            QUOTE_LABELS,
            build_response(UNRELATED_TEXT),
            metric="text_recall@3",
            retrieval={"corpus": "docs/"},
        ).stderr

    project.write_file(f"docs/{file_name}", b"PK")
    assert get_stderr(QUOTE) == ""
    assert all(
        fragment in get_stderr(UNRELATED_TEXT) for fragment in ("of c may be stale", f"docs/{file_name} (")
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("labels", "retrieved", "expected_cause"),
    [
        ({"relevant_text": [QUOTE]}, {"id": "air", "text": UNRELATED_TEXT}, "lost_evidence"),
        ({"relevant_text": [QUOTE]}, {"id": "post", "text": QUOTE}, "wrong_answer"),
        ({"relevant_ids": ["post"]}, {"id": "air"}, "lost_evidence"),
        ({"relevant_ids": ["post.md"]}, {"id": "7", "source": "post.md"}, None),
    ],
)
def test_conversation_diagnosis_uses_the_worst_turn(project, labels, retrieved, expected_cause):
    def run_conversation(second_response, *args):
        responses = {"first": correct_response, "second": second_response, "third": correct_response}
        project.write_file("app.py", f"def answer(query, history):\n    return {responses}[query]\n")
        return project.run_suite("--passes", 1, *args)

    correct_response = {
        "answer": "Nine days.",
        "retrieved": [{"id": "post", "source": "post.md", "text": QUOTE}],
    }
    turns = [
        {"query": query, "expected_answer": "Nine days."} | labels for query in ("first", "second", "third")
    ]
    project.write_default_files().write_file("cases.jsonl", [{"id": "c", "turns": turns}])
    result = run_conversation(
        {"answer": "Soon.", "retrieved": [retrieved]}, "--baseline", run_conversation(correct_response).bundle
    )
    [note] = result.scorecard["diagnosis"]["worse"]["cases"]
    assert (note["turn"], note["cause"]) == (2, expected_cause)
    assert "kilograms" not in read_all_text(result.bundle).lower()


def test_diagnosis_footer_uses_the_suite_case_count(project):
    project.write_default_files(8).write_app(wrong=[0, 1, 2])
    project.write_policy({"metric": "exact_match", "min": 1})
    assert "3 of 8 cases had incomplete retrieval." in project.run_suite().stdout


@pytest.mark.slow
def test_example_labels_stay_valid_after_rechunking(project):
    shutil.copytree(
        EXAMPLE_DIRECTORY, project.path, ignore=shutil.ignore_patterns(".raghelm"), dirs_exist_ok=True
    )
    original_result, smaller_chunks_result, truncated_chunks_result = run_page_commands(
        project, ROOT / "docs/guides/retrieval.md"
    )
    assert [
        result.exit_code for result in (original_result, smaller_chunks_result, truncated_chunks_result)
    ] == [0, 0, 1]
    assert (
        smaller_chunks_result.traces[0]["retrieved_chunk_ids"]
        != original_result.traces[0]["retrieved_chunk_ids"]
    )
    assert truncated_chunks_result.get_check("text_recall@3")["status"] == "block"
    assert "Of 39 cases, 29 lost evidence in retrieval" in truncated_chunks_result.stdout
