import json
import re
import shlex

import pytest
import yaml

from tests.generating.test_generate import APP as SHOP
from tests.generating.test_generate import build_price_list, generate_question
from tests.support import tool_files as files
from tests.support.chat_server import make_chat_responder
from tests.support.judging import make_judge_model
from tests.support.manual import read_code_blocks
from tests.traffic.test_harvest import build_annotation, build_otlp, build_span

WORKFLOW_PATH = ".github/workflows/raghelm.yml"


def snapshot_files(project):
    return {path: path.read_bytes() for path in project.path.rglob("*") if path.is_file()}


def test_starter_project_passes_and_broken_target_blocks(project):
    assert project.run_cli("init").exit_code == 0
    assert "max_regression: auto" in (project.path / "raghelm.policy.yaml").read_text()
    assert project.run_suite().exit_code == 0
    target = project.path / "raghelm_target.py"
    target.write_text(target.read_text().replace("five working", "ten"))
    assert project.run_suite().exit_code == 1


def test_init_does_not_overwrite_existing_files(project):
    for name in ("raghelm.policy.yaml", "raghelm_target.py", "evals/golden.jsonl", WORKFLOW_PATH):
        project.write_file(name, "mine")
    files_before = snapshot_files(project)
    assert project.run_cli("init").stdout.count("Kept") == 4
    files_after = snapshot_files(project)
    assert files_before.items() < files_after.items()
    assert project.run_cli("init").exit_code == 0
    assert project.run_cli("init", "--from", "evals/golden.jsonl").exit_code == 2
    assert snapshot_files(project) == files_after


def test_workflow_uses_repository_branch_config_path_and_requirements(project):
    project.run_git("init", "-q", "-b", "trunk")
    project.write_file("requirements.txt", "")
    assert project.run_cli("init", "--config", "services/bot/raghelm.yaml").exit_code == 0
    workflow = yaml.safe_load((project.path / WORKFLOW_PATH).read_text())
    [step] = [step for step in workflow["jobs"]["raghelm"]["steps"] if "config" in step.get("with", {})]
    assert step["with"] == {
        "config": "services/bot/raghelm.yaml",
        "install": "pip install -r requirements.txt",
    }
    assert workflow[True]["push"]["branches"] == ["trunk"]
    assert project.run_suite("--config", "services/bot/raghelm.yaml").exit_code == 0


def test_workflow_forwards_judge_environment_variables(project):
    project.write_default_files().write_config(
        judge={"base_url": "${GATEWAY}/v1", "model": "m", "headers": {"X-Team": "${TEAM}"}},
        similarity={"base_url": "${EMBEDDER}", "model": "m", "api_key_env": "EMBEDDER_KEY"},
    )
    project.run_cli("init")
    workflow = (project.path / WORKFLOW_PATH).read_text()
    expected_names = {"GATEWAY", "TEAM", "EMBEDDER", "EMBEDDER_KEY", "RAGHELM_ENCRYPTION_KEY"}
    assert set(re.findall(r"secrets\.(\w+)", workflow)) == expected_names


def test_workflow_for_existing_config_includes_its_secrets(project):
    project.write_config(
        {"http": {"url": "http://localhost:1/ask", "headers": {"Authorization": "${BOT_KEY}"}}}
    )
    project.run_cli("init")
    assert "BOT_KEY: ${{ secrets.BOT_KEY }}" in (project.path / WORKFLOW_PATH).read_text()
    assert not (project.path / "raghelm_target.py").exists()


def test_inferred_thresholds_pass_source_file_and_block_degraded_one(project):
    sheet = "question,answer,faithfulness,noise_sensitivity,year\na,x,{},0.1,2020\nb,x,0.7,{},2021\n"
    project.write_file("r.csv", sheet.format(0.9, 0.3))
    project.run_cli("init", "--from", "r.csv")
    policy = yaml.safe_load((project.path / "raghelm.policy.yaml").read_text())
    assert policy["min_cases"] == 1
    assert policy["gates"] == [
        {"metric": "scores.faithfulness", "min": 0.75, "max_regression": "auto"},
        {"metric": "scores.noise_sensitivity", "max": 0.25, "max_regression": "auto"},
        {"metric": "answer_length", "max": 100},
    ]
    for values, expected_code in (((0.9, 0.3), 0), ((0.7, 0.3), 1), ((0.9, 0.5), 1)):
        project.write_file("r.csv", sheet.format(*values))
        assert project.run_suite().exit_code == expected_code


def test_init_from_suite_creates_stub_target(project):
    project.write_file(
        "qa.csv", "Question,Answer,difficulty\nHow long do refunds take?,Refunds take five working days,1\n"
    )
    assert "a suite of 1 case" in project.run_cli("init", "--from", "qa.csv", "--as", "suite").stdout
    assert project.run_suite().get_metric_value("f1") == 1


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        (["--from", "absent.csv"], "there is no such file"),
        (["--from", "run.txt"], "Name them with --qrels"),
        (["--from", "bare.csv", "--as", "results"], "every row is an error"),
        (["--target", "app.py"], "is not module:function"),
        (["--from", "bare.csv", "--column", "qeury=x"], "Did you mean 'query'?"),
        (["--provider", "x"], "--from"),
    ],
)
def test_invalid_init_input_writes_no_files(project, options, expected_error):
    project.write_file("run.txt", "1 Q0 a 1 2.0 t\n")
    project.write_file("bare.csv", "query\nhello\n")
    files_before = snapshot_files(project)
    result = project.run_cli("init", *options)
    assert (result.exit_code, expected_error in result.stderr, snapshot_files(project)) == (
        2,
        True,
        files_before,
    ), result.stderr


def write_tool_files(project, score):
    """Write every file that the documented recipes use: correct results if `score` is 1, wrong ones if 0."""
    answer = "right" if score else "wrong"
    project.write_file("ragas.csv", f"user_input,response,faithfulness\nq,{answer},{score}\n")
    project.write_file(
        "deepeval.json", files.make_deepeval_run(files.make_deepeval_case("a", "q", answer, Tone=score))
    )
    results = [
        files.make_promptfoo_result({"q": "a"}, answer, score, name) for name in ("support-bot", "other")
    ]
    project.write_file("promptfoo.json", files.make_promptfoo_output(*results))
    log = files.make_inspect_log(files.make_inspect_sample(1, "q", answer, match=score))
    project.write_file("inspect.eval", files.make_inspect_archive(log))
    row = {"inputs.query": "q", "inputs.response": answer, "outputs.a.relevance": 1 + 4 * score}
    project.write_file("azure.json", {"rows": [row], "metrics": {}})
    project.write_file("run.txt", f"1 Q0 {answer} 1 2.0 t\n")
    project.write_file("qrels.txt", "1 0 right 1\n")
    project.write_file("predictions.json", {"s1": answer})
    project.write_file("squad.json", files.make_squad_dataset(("s1", "q", ["right"])))


@pytest.mark.parametrize(
    "recipe", read_code_blocks("reference/importing.md", "sh"), ids=lambda text: text.split()[3]
)
def test_documented_recipe_passes_good_run_and_blocks_bad_run(project, recipe):
    write_tool_files(project, 1)
    for line in recipe.splitlines():
        result = project.run_cli(*shlex.split(line)[1:])
        assert result.exit_code == 0, result.output
    write_tool_files(project, 0)
    assert project.run_suite().exit_code == 1


@pytest.mark.parametrize(
    "config",
    read_code_blocks("reference/suites.md", "yaml") + read_code_blocks("reference/importing.md", "yaml"),
    ids=range(4),
)
def test_documented_config_runs(project, config):
    project.run_cli("init")
    project.write_file("raghelm.yaml", config)
    project.write_policy({"metric": "error_rate", "max": 0})
    project.write_file("evals/golden.jsonl", read_code_blocks("reference/suites.md", "jsonl")[0])
    project.write_file("evals/billing/a.csv", "question,contains\nWhen is shipping free?,$50\n")
    project.write_file(
        "evals/fragen.csv", "Frage;Antwort;Thema;Sprache;Kunde;checks\nWann?;Bald;a;de;k;Mai\n"
    )
    project.write_file("scifact/queries.jsonl", [{"_id": "1", "text": "refunds"}])
    project.write_file("scifact/qrels/test.tsv", "query-id\tcorpus-id\tscore\n1\trefunds\t1\n")
    project.write_file("results.csv", "Ticket,Reply,stars\nrefunds,Five working days,4\n")
    result = project.run_suite()
    assert result.exit_code == 0, result.output


def read_policy_gates(project):
    policy = yaml.safe_load((project.path / "raghelm.policy.yaml").read_text())
    return {gate.pop("metric"): gate for gate in policy["gates"]}


@pytest.mark.slow
def test_starter_policy_blocks_every_audit_fault(project):
    assert "raghelm audit" in project.run_cli("init").stdout
    assert project.run_suite().exit_code == 0
    assert project.run_cli("audit").exit_code == 0
    target = project.path / "raghelm_target.py"
    target.write_text(target.read_text().replace("DOCUMENTS[ranked[0]]", '" ".join(DOCUMENTS.values())'))
    assert project.run_suite().get_check("answer_length")["status"] == "block"


def test_init_gates_only_scores_with_known_direction(project):
    header = "question,response,Latency,toxicity/v1,faithfulness/v1,temperature,row,non_toxic,sparkle\n"

    def write_results(*values):
        project.write_file(
            "r.csv",
            header + "".join(f"q{index},x,{','.join(values)},0.7,{index},1,0.9\n" for index in range(2)),
        )

    write_results("0.6", "0.02", "4")
    stdout = project.run_cli("init", "--from", "r.csv", "--better", "sparkle=higher").stdout
    threshold_keys = {name: gate.keys() & {"min", "max"} for name, gate in read_policy_gates(project).items()}
    assert threshold_keys == {
        **{name: {"max"} for name in ("scores.latency", "scores.toxicity_v1", "answer_length")},
        **{name: {"min"} for name in ("scores.faithfulness_v1", "scores.sparkle")},
    }
    assert all(f"Gate {name}:" in stdout for name in threshold_keys)
    assert "# No gate on scores.temperature" in (project.path / "raghelm.policy.yaml").read_text()
    for values, expected_code in (("0.2 0 5", 0), ("3 0.02 4", 1), ("0.6 0.9 4", 1), ("0.6 0.02 1", 1)):
        write_results(*values.split())
        assert project.run_suite().exit_code == expected_code, values


def test_init_gates_a_check_that_currently_fails(project):
    suite = [{"id": "a", "query": "q", "expected": "x"}, {"id": "b", "query": "r", "contains": "doctor"}]
    project.write_file("cases.jsonl", [*suite, {"id": "c", "query": "s"}])
    project.write_file("r.jsonl", [{"id": name, "answer": "x"} for name in "abc"])
    stdout = project.run_cli("init", "--from", "r.jsonl", "--suite", "cases.jsonl").stdout
    assert "1 case with no expectation" in stdout
    result = project.run_suite()
    assert [result.get_check(name)["status"] for name in ("contains", "f1", "coverage")] == [
        "block",
        "pass",
        "pass",
    ]


def test_policy_inferred_from_all_failing_run_blocks_it(project):
    project.write_file(
        "r.json", files.make_promptfoo_output(files.make_promptfoo_result({"q": "a"}, "no", 0))
    )
    assert project.run_cli("init", "--from", "r.json").exit_code == 0
    assert project.run_suite().get_check("scores.success")["status"] == "block"


def test_ambiguous_answer_column_is_not_assumed_to_be_expected_answer(project):
    project.write_file("qa.csv", "question,answer\nWhen?,Never\n")
    result = project.run_cli("init", "--from", "qa.csv")
    assert (result.exit_code, "--as suite" in result.stderr, list(snapshot_files(project))) == (
        2,
        True,
        [project.path / "qa.csv"],
    )
    project.write_file("r.csv", "question,answer,right_one,gpt_relevance\nWhen?,Never,Soon,1\n")
    assert "has results for 1 case" in project.run_cli("init", "--from", "r.csv").stdout
    assert project.run_suite().exit_code == 1


def test_options_suggested_by_init_error_resolve_it(project):
    turn = {"question": "How long do refunds take?", "ideal": "Refunds take five working days."}
    project.write_file("a.jsonl", [{"talk": [turn], "max_length": 9}])
    options = ["init", "--from", "a.jsonl"]
    for _ in range(2):
        options += shlex.split(project.run_cli(*options).stderr.split("`")[-2])
    assert project.run_cli(*options).exit_code == 0
    assert project.run_suite().get_metric_value("f1") == 1


def test_unlabelled_questions_get_reference_free_gates(project):
    project.write_file("questions.txt", "How long do refunds take?\nWhen is shipping free?\n")
    project.run_cli("init", "--from", "questions.txt")
    assert project.run_suite().exit_code == 0
    target = project.path / "raghelm_target.py"
    target.write_text(target.read_text().replace("DOCUMENTS[ranked[0]]", '"Penguins deliver every parcel."'))
    assert project.run_suite().get_check("faithfulness")["status"] == "block"


@pytest.mark.slow
def test_init_generate_run_audit_succeed_from_documents(project, start_server):
    def handle_model_request(request):
        if "response_format" not in request:
            return generate_question(request)
        schema = json.dumps(request["response_format"])
        verdict = next(name for name in ("withholds", "supported", "correct") if f'"{name}"' in schema)
        return make_judge_model(lambda item, judge_input: verdict)(request)

    project.write_file("docs/lamp.md", build_price_list("lamp", 20))
    project.write_file("app.py", SHOP)
    judge_options = (
        "--judge-url",
        f"{start_server(make_chat_responder(handle_model_request)).url}/v1",
        "--judge-model",
        "small",
    )
    stdout = project.run_cli("init", "--from", "docs", "--target", "app:answer", *judge_options).stdout
    assert "Next: raghelm generate docs && raghelm run" in stdout
    for command in ("generate docs", "run", "audit"):
        result = project.run_cli(*command.split())
        assert result.exit_code == 0, result.output


def test_init_rejects_results_with_only_latency_to_gate(project):
    project.write_file("r.csv", "question,response,latency,sparkle\nq,a,0.5,1\n")
    result = project.run_cli("init", "--from", "r.csv")
    assert (result.exit_code, "--better sparkle=higher" in result.stderr) == (2, True)


def test_unlabelled_results_with_contexts_are_gated_on_faithfulness(project):
    project.write_file(
        "r.jsonl", [{"query": "When?", "response": "In April.", "contexts": ["It opens in April."]}]
    )
    assert project.run_cli("init", "--from", "r.jsonl").exit_code == 0
    assert project.run_suite().exit_code == 0
    project.write_file(
        "r.jsonl", [{"query": "When?", "response": "In June.", "contexts": ["It opens in April."]}]
    )
    assert project.run_suite().get_check("faithfulness")["status"] == "block"


def test_trace_policy_needs_no_baseline_and_allows_fewer_traces(project):
    def write_traces(*trace_numbers):
        spans = [
            build_span(
                number,
                input_value=f"q{number}",
                output_value="a",
                extra_attributes=build_annotation("helpfulness", 1),
            )
            for number in trace_numbers
        ]
        project.write_file("traces.json", build_otlp(*spans))

    write_traces(1, 2, 3)
    assert project.run_cli("init", "--from", "traces.json").exit_code == 0
    assert read_policy_gates(project)["scores.helpfulness"] == {"min": 0.95}
    write_traces(4, 5)
    assert project.run_suite().exit_code == 0


def test_localhost_judge_selects_runner_action(project):
    project.write_config(
        {"http": "https://example.com"}, judge={"base_url": "http://localhost:1", "model": "m"}
    )
    project.run_cli("init")
    workflow = (project.path / WORKFLOW_PATH).read_text()
    assert "# Start the judge's model here.\n      - uses: greynewell/raghelm-action/runner@v1" in workflow


def test_custom_target_is_not_gated_on_sample_answer_wording(project):
    project.run_cli("init")
    sample_source = (project.path / "raghelm_target.py").read_text()
    project.write_file(
        "own/app.py", sample_source.replace('"answer": ', '"answer": "Thank you for asking. " * 5 + ')
    )
    project.run_cli("init", "--config", "own/raghelm.yaml", "--target", "app:answer")
    assert project.run_suite("--config", "own/raghelm.yaml").exit_code == 0


def test_init_keeps_not_contains_at_1_and_adds_judge_for_rubric(project):
    project.write_file(
        "cases.jsonl", [{"id": "a", "query": "q", "not_contains": "x", "rubric": "It is kind."}]
    )
    project.write_file("r.jsonl", [{"id": "a", "answer": "x"}])
    stdout = project.run_cli("init", "--from", "r.jsonl", "--suite", "cases.jsonl").stdout
    assert (read_policy_gates(project)["not_contains"], "rubric" in read_policy_gates(project)) == (
        {"min": 1},
        True,
    )
    assert "under `judge:`" in stdout
    assert "JUDGE_API_KEY" in stdout


def test_azure_line_number_is_not_a_score(project):
    row = {"inputs.query": "q", "inputs.response": "a", "outputs.g.groundedness": 5, "line_number": 3}
    project.write_file("r.json", {"rows": [row], "metrics": {}})
    project.run_cli("init", "--from", "r.json")
    assert (list(read_policy_gates(project)), project.run_suite().exit_code) == (
        ["scores.groundedness", "answer_length"],
        0,
    )
