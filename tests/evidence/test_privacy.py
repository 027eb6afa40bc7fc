from tests.support.bundles import read_all_text
from tests.support.server import Reply


def respond_with_markers(request):
    if request.json["query"].endswith("0"):
        return Reply({"detail": "MARKER-error"}, 400)
    return {
        "answer": "MARKER-answer",
        "retrieved": [{"id": "d1", "text": "MARKER-chunk"}, "a MARKER passage used as its own id"],
        "citations": ["MARKER quoted as a citation"],
        "tool_calls": [{"name": "search", "arguments": {"q": "MARKER-argument"}}],
        "scores": {"tone": "MARKER-score", "a MARKER claim": 1},
        "revision": "MARKER-revision",
    }


def test_user_text_is_absent_from_bundle_and_reports(project, start_server):
    cases = [
        {
            "query": f"MARKER-query {n}",
            "expected_answer": "MARKER-expected",
            "relevant_ids": ["d1", "another MARKER passage"],
            "metadata": {"user": "MARKER-metadata"},
        }
        for n in range(4)
    ]
    url = start_server(respond_with_markers).url
    project.write_default_files().write_file("cases.jsonl", cases)
    project.write_config({"http": {"url": url, "headers": {"Authorization": "Bearer MARKER-old"}}})
    project.commit_all()
    project.run_git("checkout", "-qb", "change")
    project.write_config(
        {"http": {"url": url + "/MARKER-path", "headers": {"Authorization": "Bearer MARKER-new"}}}
    )
    project.write_file("cases.jsonl", cases[:3])
    result = project.run_suite("--base", "main")
    assert result.scorecard["cases"] == {"total": 3, "errored": 1, "declined": 0}
    assert len(result.get_check("base.changes")["changes"]) == 3
    reports = [
        project.run_cli("report", result.bundle, "--format", format_name).stdout
        for format_name in ("markdown", "html", "otlp")
    ]
    assert all(reports)
    assert "marker" not in "".join([read_all_text(result.bundle), result.stdout, *reports]).lower().replace(
        "::marker", ""
    )
    assert str(project.path) not in read_all_text(result.bundle)


def test_personal_data_and_credentials_in_names_are_hashed(project):
    retrieved = [
        "https://jo:MARKER@example.com/a",
        "https://example.com/token=MARKER",
        "MARKER has the number 536-22-1847 see example.com",
        "https://example.com/help?lang=en",
    ]
    retrieved += ["https://example.com/find?q=MARKER-divorce"]
    response = {"retrieved": retrieved, "scores": {"marker@example.org": 1, "MarkerKey": 1, "Tone": 1}}
    project.write_default_files().write_file("app.py", f"def answer(query):\n    return {response}")
    case = {"id": "marker@example.org", "query": "q", "category": "MARKER card 4111111111111111"}
    project.write_file("cases.jsonl", [case | {"relevant_ids": retrieved[:4]}])
    project.write_policy({"metric": "recall@2", "min": 1})
    result = project.run_suite(env={"TENANT_KEY": "MarkerKey"})
    assert "marker" not in (read_all_text(result.bundle) + result.stdout).lower()
    assert result.traces[0]["retrieved_chunk_ids"][3] == retrieved[3]
    assert (result.get_metric_value("recall@10"), result.get_metric_value("scores.tone")) == (1, 1)


def test_secret_echoed_in_conversation_is_never_stored(project):
    response = (
        "{'answer': os.environ['API_KEY'], 'retrieved': [{'id': os.environ['API_KEY'], 'text': query}]}"
    )
    project.write_default_files().write_file(
        "app.py", f"import os\ndef answer(query, history):\n    return {response}"
    )
    turn = {"query": "MARKER query", "expected_answer": "a", "relevant_text": "MARKER quote"}
    labels = {"relevant_ids": ["d1", "a MARKER passage"]}
    project.write_file("cases.jsonl", [{"id": "c", "turns": [turn, turn | labels]}])
    result = project.run_suite(env={"API_KEY": "hunter2-key"})
    assert len(result.traces[0]["turn_retrieval"][1]["relevant_ranks"]) == 2
    assert "MARKER" not in read_all_text(result.bundle) + result.output
    assert "hunter2" not in read_all_text(project.path / ".raghelm") + result.output


def test_raw_text_is_stored_owner_only_and_ignored_by_git(project):
    project.write_default_files().commit_all()
    project.run_suite()
    private_directory = project.path / ".raghelm/private"
    assert '"q3"' in read_all_text(private_directory)
    assert private_directory.stat().st_mode & 0o077 == 0
    assert project.run_git("status", "--porcelain") == ""


def test_retrieved_id_is_published_only_if_the_suite_has_it_as_a_label(project):
    response = "{'answer': 'a', 'retrieved': ['Ann_Lee_has_diabetes', 'd1', '4711']}"
    project.write_default_files(2).write_file("app.py", f"def answer(query):\n    return {response}")
    result = project.run_suite()
    reports = [project.run_cli("report", result.bundle, "--format", name).stdout for name in ("html", "otlp")]
    assert "diabetes" not in "".join([read_all_text(result.bundle), result.output, *reports])
    for trace in result.traces:
        assert [name.startswith("id:") or name for name in trace["retrieved_chunk_ids"]] == [True, "d1", True]
    assert "Ann_Lee_has_diabetes" in project.run_cli("explain", result.bundle, "c0").stdout


def test_score_name_that_varies_with_the_case_is_left_out_unless_declared(project):
    scores = "{'tone': 1, f'patient_{query}': 1, **({'declared': 1} if query == 'q0' else {})}"
    project.write_default_files(3).write_config(scores={"declared": {}})
    project.write_file(
        "app.py", f"def answer(query):\n    return {{'answer': 'a' + query[1:], 'scores': {scores}}}"
    )
    result = project.run_suite()
    assert "patient" not in read_all_text(result.bundle) + result.stdout
    assert {"scores.tone", "scores.declared"} <= result.traces[0]["scores"].keys()
    assert "Left out of evidence: scores.patient_q0" in result.output
    assert "Verified" in project.run_cli("verify", result.bundle).output
