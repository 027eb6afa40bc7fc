import asyncio
import os
import pty
import signal
from collections import Counter
from contextlib import nullcontext, suppress

import pytest

from raghelm_action.contracts.errors import CallError
from raghelm_action.contracts.response import Response
from raghelm_action.observability.runs import RunFilter
from raghelm_action.workflows.history import build_target_badge
from raghelm_action.workflows.store import open_store
from tests.support.processes import is_running, read_log_lines, wait_until

# Hangs on the seventh call of a trial while the file `hang` exists. In the first trial, that is q6.
APP_TEMPLATE = """
import os

def answer(query):
    print(query, os.getpid(), file=open("calls", "a"))
    while os.path.exists("hang") and len(open("calls").readlines()) == 10 * {trial_number} - 3:
        pass
    return "wrong" if query == "q0" else "a" + query[1:]
"""


def interrupt_run(project, signal_number, trial_number=1, min_threshold=0.5, **target):
    project.write_default_files().write_file("app.py", APP_TEMPLATE.format(trial_number=trial_number))
    project.write_config({"python": "app:answer", "concurrency": 1, **target})
    project.write_policy({"metric": "exact_match", "min": min_threshold})
    project.commit_all()
    project.write_file("hang", "")
    process = project.spawn_cli("run")
    wait_until(lambda: len(read_log_lines(project.path / "calls")) == 10 * trial_number - 3)
    process.send_signal(signal_number)
    output = "".join(process.communicate())
    wait_until(lambda: not is_running(read_log_lines(project.path / "calls")[-1].split()[1]))
    (project.path / "hang").unlink()
    return process.returncode, output


def count_calls(project):
    return Counter(line.split()[0] for line in read_log_lines(project.path / "calls"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("signal_number", "expected_exit_code"),
    [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 130)],
)
def test_resume_repeats_only_in_flight_call(project, signal_number, expected_exit_code):
    exit_code, output = interrupt_run(project, signal_number)
    assert (exit_code, "Traceback" in output) == (expected_exit_code, False)
    assert not (project.path / ".raghelm/runs").exists()
    result = project.run_suite("--resume")
    assert (result.exit_code, result.get_metric_value("exact_match")) == (0, 0.9)
    assert (result.manifest["eval"]["resumed"], "resumed, so its calls" in result.stdout) == (True, True)
    assert count_calls(project) == {f"q{n}": 2 if n == 6 else 1 for n in range(10)}
    assert project.run_cli("verify", result.bundle).exit_code == 0


@pytest.mark.slow
def test_sigkill_loses_at_most_one_response_per_worker(project, start_server):
    queries, processes = [], []

    def handle_request(request):
        queries.append(query := request.json["query"])
        if len(queries) == 150:
            processes[0].kill()
        return {"answer": "a" + query[1:]}

    project.write_default_files(300).write_config(
        {"http": start_server(handle_request).url, "concurrency": 8}
    )
    processes.append(project.spawn_cli("run"))
    processes[0].communicate()
    result = project.run_suite("--resume")
    assert (processes[0].returncode, result.exit_code, result.get_metric_value("exact_match")) == (-9, 0, 1)
    assert 300 < len(queries) <= 308


def test_resume_keeps_call_error_concurrent_with_fatal_error(project, monkeypatch):
    """The target runs in process, so that both errors arrive in the same event loop iteration."""
    both_calls_started, should_fail = asyncio.Event(), True

    async def call_target(case):
        if should_fail and case.id in ("c4", "c5"):
            if case.id == "c5":
                asyncio.get_running_loop().call_soon(both_calls_started.set)
            await both_calls_started.wait()
            raise CallError("http_error", "no", status=401 if case.id == "c4" else 400)
        return Response(answer="a" + case.query[1:])

    monkeypatch.setattr("raghelm_action.targets.python.open_target", lambda *_: nullcontext(call_target))
    project.write_default_files(6).write_config({"python": "app:answer", "concurrency": 2})
    assert project.run_suite().exit_code == 2
    should_fail = False
    assert project.run_suite("--resume").get_metric_value("error_rate") == pytest.approx(1 / 6)


@pytest.mark.slow
def test_sigterm_kills_hung_git_process(project, tmp_path):
    git = tmp_path / "bin/git"
    git.parent.mkdir()
    # The delay makes the signal arrive while raghelm waits for git, and not while it starts git.
    script = f'[ "$1" = version ] && exit\nsleep 0.5\necho $$ >> {tmp_path}/pids\nexec sleep 600\n'
    git.write_text(f"#!/bin/sh\n{script}")
    git.chmod(0o755)
    project.write_default_files().commit_all()
    process = project.spawn_cli("run", env={"PATH": f"{git.parent}{os.pathsep}{os.environ['PATH']}"})
    wait_until(lambda: read_log_lines(tmp_path / "pids"))
    process.terminate()
    process.communicate()
    assert (process.returncode, list(filter(is_running, read_log_lines(tmp_path / "pids")))) == (130, [])


@pytest.mark.slow
def test_resume_recovers_from_torn_write_in_confirmation_trial(project):
    interrupt_run(project, signal.SIGKILL, trial_number=2, min_threshold=0.95)
    (traces,) = project.path.glob(".raghelm/private/*/traces.jsonl")
    traces.write_bytes(traces.read_bytes()[:-40])
    result = project.run_suite("--resume")
    assert (result.exit_code, len(result.traces), count_calls(project).total()) == (1, 20, 21)


@pytest.mark.slow
def test_resume_rejects_changed_variable_of_the_target(project, monkeypatch):
    monkeypatch.setenv("MODEL", "small")
    interrupt_run(project, signal.SIGKILL, env={"MODEL": "${MODEL}"})
    result = project.run_suite("--resume", env={"MODEL": "large"})
    assert (result.exit_code, "the target's variables changed" in result.stderr) == (2, True)
    assert project.run_suite("--resume").manifest["eval"]["resumed"]


@pytest.mark.slow
def test_resume_rejects_changed_inputs(project):
    interrupt_run(project, signal.SIGKILL)
    edits = {
        "app.py": ("code", "# Edited\n"),
        "helper.py": ("code", "NEW = 1\n"),
        "raghelm.yaml": ("config", "models: none\n"),
        "cases.jsonl": ("suite", '{"id": "new", "query": "q11"}\n'),
    }
    for name, (changed_input, addition) in edits.items():
        with (project.path / name).open("a") as file:
            file.write(addition)
        result = project.run_suite("--resume")
        assert result.exit_code == 2
        assert f"the {changed_input} changed" in result.stderr
        project.run_git("checkout", "-q", ".")
        (project.path / "helper.py").unlink(missing_ok=True)
    assert project.run_suite("--resume").exit_code == 0


def test_resume_without_unfinished_run_starts_new_run(project):
    first = project.write_default_files().run_suite()
    second = project.run_suite("--resume")
    assert (second.exit_code, second.bundle != first.bundle) == (0, True)


@pytest.mark.slow
def test_progress_bar_is_displayed_only_on_tty(project):
    project.write_default_files()
    controller_fd, terminal_fd = pty.openpty()
    process = project.spawn_cli("run", stderr=terminal_fd, env={"TERM": "xterm"})
    os.close(terminal_fd)
    terminal_output = b""
    with suppress(OSError):
        while chunk := os.read(controller_fd, 4096):
            terminal_output += chunk
    os.close(controller_fd)
    assert "SHIP" in process.communicate()[0]
    assert b"10/10" in terminal_output
    assert project.run_suite().stderr == ""


@pytest.mark.slow
def test_resume_preserves_dirty_flag(project):
    interrupt_run(project, signal.SIGKILL)
    (project.path / "calls").unlink()
    assert project.run_git("status", "--porcelain") == ""
    assert project.run_suite("--resume").manifest["source_control"]["dirty"] is True


@pytest.mark.slow
def test_resume_rejects_run_in_progress(project):
    project.write_default_files().write_file("app.py", APP_TEMPLATE.format(trial_number=1))
    project.write_file("hang", "")
    running_process = project.spawn_cli("run", "--out", "bundle")
    wait_until(lambda: "q6" in count_calls(project))
    second = project.run_suite("--resume")
    (project.path / "hang").unlink()
    running_process.communicate()
    assert (second.exit_code, "is in progress" in second.stderr) == (2, True)
    assert project.run_cli("verify", "bundle").exit_code == 0


def test_interrupted_production_run_is_recorded_as_not_evaluated(project, tmp_path, monkeypatch):
    async def raise_keyboard_interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setenv("RAGHELM_OBSERVABILITY_DB", str(tmp_path / "store.sqlite3"))
    monkeypatch.setattr("raghelm_action.workflows.run.main.execute_plan", raise_keyboard_interrupt)
    project.write_default_files().commit_all()
    assert project.run_suite("--mode", "production").exit_code == 130
    with open_store() as store:
        assert build_target_badge(store, RunFilter(target_name="bot")).message == "not evaluated"
