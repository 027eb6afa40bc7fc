import sys

import pytest


def configure_script(project, statements, **settings):
    project.write_default_files().write_config({"command": [sys.executable, "serve.py"], **settings})
    statements = ["case = json.loads(line)", "right = 'a' + case['query'][1:]", *statements]
    project.write_file("serve.py", "\n    ".join(["import json, sys\nfor line in sys.stdin:", *statements]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "statements",
    [
        ["print(json.dumps(right))"],
        ["print('loading', 42)", "print(42)", "print(json.dumps({'answer': right}))"],
        ["print(json.dumps({'level': 'info', 'latency_ms': 3}))", "print(json.dumps({'answer': right}))"],
        ["print('...', end='')", "print(json.dumps({'answer': right}), end='\\r\\n')"],
        ["print(json.dumps({'id': 'chatcmpl-1', 'answer': right, 'contexts': 'cut \\ud83d'}))"],
        ["print(json.dumps({**case, 'answer': right, 'level': 'easy'}))"],
    ],
)
def test_non_response_output_is_ignored(project, statements):
    configure_script(project, statements)
    assert project.run_suite().get_metric_value("exact_match") == 1


@pytest.mark.slow
def test_one_shot_program_is_restarted_for_each_call(project):
    configure_script(project, ["print(json.dumps(right))", "break"])
    result = project.run_suite()
    assert (result.exit_code, result.get_metric_value("exact_match")) == (0, 1)


def test_error_response_marks_case_errored(project):
    configure_script(project, ["print(json.dumps({'error': 'index is down'} if right == 'a1' else right))"])
    result = project.run_suite()
    assert (result.exit_code, result.scorecard["cases"]["errored"]) == (1, 1)
    assert "index is down" in result.stderr


def test_non_json_reply_times_out_and_error_includes_output(project):
    configure_script(project, ["print('the answer is', right)"], timeout=1, concurrency=2)
    project.write_file("cases.jsonl", [{"id": "c", "query": "q1", "expected_answer": "a1"}])
    result = project.run_suite()
    assert result.exit_code == 2
    assert "the answer is a1" in result.stderr


@pytest.mark.slow
def test_oversized_reply_is_invalid_response(project):
    configure_script(project, ["print(json.dumps('x' * 17_000_000 if right == 'a1' else right))"])
    assert [trace["error"] for trace in project.run_suite().traces if trace["error"]] == ["invalid_response"]


def test_missing_program_error_includes_path(project):
    project.write_default_files().write_config({"command": ["./no-such-program"]})
    result = project.run_suite()
    assert result.exit_code == 2
    assert "./no-such-program: No such file" in result.stderr


@pytest.mark.parametrize(
    "statements",
    [
        ["print(json.dumps({'answer': 'secret', 'retrieved': ['d1', 'd2']}, indent=2))"],
        ["sys.stdout.write(json.dumps('working') + '\\n' + json.dumps('secret') + '\\n')"],
    ],
)
def test_json_fragment_or_extra_line_is_not_accepted_as_response(project, statements):
    configure_script(project, statements, timeout=0.5)
    project.write_file("cases.jsonl", [{"query": "q1", "not_contains": ["secret"]}])
    project.write_policy({"metric": "not_contains", "min": 1})
    assert project.run_suite().exit_code == 2


@pytest.mark.slow
def test_single_instance_program_receives_every_call(project):
    lock_statements = ["import fcntl, time", "held = globals().get('held') or open('lock', 'w')"]
    configure_script(
        project,
        [
            *lock_statements,
            "fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)",
            "time.sleep(0.05)",
            "print(json.dumps(right))",
        ],
    )
    assert project.run_suite().get_metric_value("exact_match") == 1


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports when a pipe has been read")
def test_latency_excludes_startup_time(project):
    project.write_default_files(1).write_config(
        {"command": ["sh", "-c", "sleep 1; read line; echo '\"a0\"'"]}
    )
    assert project.run_suite().get_metric_value("latency_p95_ms") < 1000


def test_late_duplicate_response_aborts_run(project):
    late_response_statement = (
        "print(json.dumps({'id': f\"c{int(right[1:]) - 1}\", 'answer': 'the rest'})) if right != 'a0' else 0"
    )
    configure_script(
        project, [late_response_statement, "print(json.dumps({**case, 'answer': right}))"], concurrency=1
    )
    result = project.run_suite()
    assert (result.exit_code, "more responses than there were requests" in result.stderr) == (2, True)


@pytest.mark.slow
def test_startup_timeout_is_added_to_first_call_timeout(project):
    command = ["sh", "-c", "sleep 1; read line; echo '\"a0\"'"]
    project.write_default_files(1).write_config({"command": command, "timeout": 0.2, "startup_timeout": 60})
    assert project.run_suite().exit_code == 0
