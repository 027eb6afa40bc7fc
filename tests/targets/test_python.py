import shutil
import subprocess
import sys

import pytest

from tests.support.bundles import read_all_text
from tests.support.processes import is_running, read_log_lines, wait_until


def test_target_stdio_does_not_corrupt_worker_protocol(project):
    project.write_default_files().write_file(
        "app.py",
        """
        import os, sys
        print('{"result": "printed on import"}')

        def answer(query):
            print('{"result": "wrong"}', end="")
            os.write(1, b"from C code\\n" * 20000)
            assert sys.stdin.read() == ""
            return "a" + query[1:]
        """,
    )
    result = project.run_suite()
    assert (result.exit_code, result.get_metric_value("exact_match")) == (0, 1)
    assert "printed on import" not in result.output


def test_async_function_receives_case_without_expected_values(project):
    project.write_default_files().write_file(
        "cases.jsonl", [{"id": 7, "query": "q", "expected_answer": "7 de", "metadata": {"lang": "de"}}]
    )
    project.write_file(
        "app.py",
        """
        import asyncio

        async def answer(query, case):
            await asyncio.sleep(0)
            assert sorted(case) == ["id", "metadata", "query"]
            return f"{case['id']} {case['metadata']['lang']}"
        """,
    )
    assert project.run_suite().get_metric_value("exact_match") == 1


def test_dataclass_and_numpy_results_are_serialized(project):
    project.write_default_files(1).write_file(
        "app.py",
        """
        import dataclasses, numpy

        @dataclasses.dataclass
        class Reply:
            answer: str
            retrieved: object
            scores: dict

        def answer(query):
            return Reply("a0", numpy.array(["d0"]), {"toneFit": numpy.float32(0.5)})
        """,
    )
    result = project.run_suite()
    assert (result.get_metric_value("mrr"), result.get_metric_value("scores.tone_fit")) == (1, 0.5)


def test_interpreter_needs_no_raghelm_and_stdlib_is_not_shadowed(project, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    project.write_default_files().write_config(
        {"python": "app:answer", "interpreter": str(tmp_path / "bare/bin/python")}
    )
    project.write_file(
        "app.py",
        """
        import http.client, importlib.util, secrets

        def answer(query):
            assert not importlib.util.find_spec("raghelm_action") and secrets.token_hex
            return "a" + query[1:]
        """,
    )
    assert project.run_suite().exit_code == 0


def test_syntax_error_aborts_run_and_is_printed_once(project):
    project.write_default_files().write_file("app.py", "def answer(query:\n")
    result = project.run_suite()
    assert (result.exit_code, result.bundle) == (2, None)
    assert result.output.count("SyntaxError") == 1
    assert "the target cannot start" in result.stderr


def test_missing_module_names_the_python_that_lacks_it(project):
    project.write_default_files().write_file("app.py", "import absent_package")
    assert f"with {shutil.which('python')} and its packages" in project.run_suite().stderr


def test_run_aborts_when_all_initial_calls_fail(project):
    project.write_default_files(500).write_file(
        "app.py",
        """
        def answer(query):
            print(query, file=open("calls", "a"))
            raise KeyError("no index")
        """,
    )
    result = project.run_suite()
    assert (result.exit_code, result.output.count("KeyError: 'no index'")) == (2, 1)
    assert len(read_log_lines(project.path / "calls")) < 30


@pytest.mark.slow
def test_fast_failures_do_not_abort_run_before_slow_success(project):
    project.write_default_files(30).write_file(
        "app.py",
        """
        import time

        def answer(query):
            assert query == "q3"
            time.sleep(0.4)
            return "a3"
        """,
    )
    result = project.run_suite()
    assert (result.exit_code, result.scorecard["cases"]["errored"]) == (1, 29)


def test_target_open_files_are_flushed_on_exit(project):
    project.write_default_files(3).write_file(
        "app.py",
        """
        log = open("calls", "a")

        def answer(query):
            log.write(query)
            return "a" + query[1:]
        """,
    )
    project.write_config({"python": "app:answer", "concurrency": 1})
    assert (project.run_suite().exit_code, (project.path / "calls").read_text()) == (0, "q0q1q2")


@pytest.mark.slow
def test_infinite_loop_is_killed_with_children_and_other_cases_are_scored(project):
    project.write_default_files(4).write_config({"python": "app:answer", "timeout": 1})
    project.write_file(
        "app.py",
        """
        import os, subprocess

        def answer(query):
            if query == "q1":
                print(os.getpid(), subprocess.Popen(["sleep", "300"]).pid, file=open("pids", "a"))
                while True:
                    pass
            return "a" + query[1:]
        """,
    )
    result = project.run_suite()
    assert (result.exit_code, result.get_metric_value("exact_match")) == (1, 0.75)
    assert [trace["error"] for trace in result.traces if trace["error"]] == ["timeout"]
    pids = " ".join(read_log_lines(project.path / "pids")).split()
    assert len(pids) == 4
    wait_until(lambda: not any(map(is_running, pids)))


@pytest.mark.slow
def test_crashed_call_is_retried_at_end_of_run(project):
    project.write_default_files().write_file(
        "app.py",
        """
        import os

        def answer(query):
            if query == "q2" and not os.path.exists("crashed"):
                open("crashed", "w").close()
                os._exit(9)
            return "a" + query[1:]
        """,
    )
    result = project.run_suite()
    assert (result.exit_code, result.traces[-1]["case_id"]) == (0, "c2")


@pytest.mark.slow
@pytest.mark.parametrize(("status", "expected_call_count", "expected_exit_code"), [(429, 2, 0), (400, 1, 1)])
def test_sdk_error_is_retried_only_if_status_is_transient(
    project, status, expected_call_count, expected_exit_code
):
    project.write_default_files().write_file(
        "app.py",
        f"""
        import os, types

        class ApiError(Exception):
            status_code = {status}
            response = types.SimpleNamespace(headers={{"retry-after": "0"}})

        def answer(query):
            if query == "q2":
                first = not os.path.exists("calls")
                print(query, file=open("calls", "a"))
                if first:
                    raise ApiError()
            return "a" + query[1:]
        """,
    )
    assert (project.run_suite().exit_code, len(read_log_lines(project.path / "calls"))) == (
        expected_exit_code,
        expected_call_count,
    )


def test_slow_calls_run_concurrently(project):
    project.write_default_files(4).write_config({"python": "app:answer", "concurrency": 4, "timeout": 30})
    project.write_file(
        "app.py",
        """
        import glob, time

        def answer(query):
            open(query + ".started", "w").close()
            while len(glob.glob("*.started")) < 4:
                time.sleep(0.01)
            return "a" + query[1:]
        """,
    )
    assert project.run_suite().exit_code == 0


def test_target_is_called_in_every_trial(project):
    project.write_default_files(5).write_file(
        "app.py",
        """
        def answer(query):
            print(query, file=open("calls", "a"))
            return "a" + query[1:]
        """,
    )
    result = project.run_suite("--passes", 3)
    assert (len(read_log_lines(project.path / "calls")), len(result.traces)) == (15, 15)


def test_checkout_src_directory_takes_precedence_over_installed_copy(project):
    project.write_default_files().write_config({"python": "bot:answer"})
    project.write_file("installed/bot.py", (project.path / "app.py").read_text())
    project.write_file("src/bot.py", "def answer(query):\n    return 'broken'\n")
    assert project.run_suite(env={"PYTHONPATH": str(project.path / "installed")}).exit_code == 1


def test_lone_surrogate_in_query_reaches_target(project):
    project.write_default_files().write_file("cases.jsonl", [{"query": "cut \ud83d", "expected_answer": "5"}])
    project.write_file("app.py", "def answer(query):\n    return str(len(query))\n")
    assert project.run_suite().get_metric_value("exact_match") == 1


def test_async_target_reuses_import_time_loop_despite_local_token_module(project):
    project.write_default_files().write_file("token.py", "NAME = 'shadows the standard library'\n")
    project.write_file(
        "app.py",
        """
        import asyncio
        asyncio.set_event_loop(LOOP := asyncio.new_event_loop())

        async def answer(query):
            assert asyncio.get_running_loop() is LOOP
            return "a" + query[1:]
        """,
    )
    assert project.run_suite().exit_code == 0


def test_environment_secrets_are_masked_in_files_and_output(project):
    project.write_default_files(2).write_file(
        "app.py",
        """
        import os

        def answer(query):
            assert query == "q0", os.environ["DATABASE_URL"]
            return {"answer": "a0", "retrieved": [os.environ["INDEX_KEY"]]}
        """,
    )
    result = project.run_suite(
        env={"DATABASE_URL": "postgres://app:hunter2-db@db/x", "INDEX_KEY": "hunter2-key"}
    )
    assert "postgres://app:***@db" in result.stderr
    assert "hunter2" not in result.output + read_all_text(project.path)
