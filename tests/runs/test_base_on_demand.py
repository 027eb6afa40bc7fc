"""`--base` measures a base that has `target.setup`, in a temporary worktree."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from raghelm_action.evidence.reader import open_bundle
from raghelm_action.project.repository import Repository
from raghelm_action.project.worktree import copy_uncommitted_changes, open_worktree
from raghelm_action.workflows.latest import list_config_runs
from tests.support.built_project import APP, CASE_COUNT, GATE, SETUP, BuiltProject
from tests.support.main_branch import get_outcome
from tests.support.replay import ReplayHarness

pytestmark = pytest.mark.slow


@pytest.fixture
def built(project):
    return BuiltProject(project)


def get_baseline_problems(result):
    return " ".join(result.get_check("baseline")["details"])


def wait_until(predicate):
    deadline = time.monotonic() + 60
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_first_change_ships_or_blocks_with_no_recorded_baseline(built, project):
    project.write_file(".git/hooks/post-checkout", '#!/bin/sh\ntouch "$SETUP_LOG.hook"').chmod(0o755)
    built.start_branch()
    built.commit()
    estimate = json.loads(built.run("--base", "main", "--dry-run", "--json").stdout)
    assert built.pop_worktrees() == []

    result = built.run("--base", "main")
    assert get_outcome(result) == (0, "no_regression"), result.output
    assert result.manifest["baseline"]["git_sha"] == built.first_commit
    assert "the baseline was measured on demand" in result.scorecard["labels"]
    assert built.pop_call_count() == estimate["target_calls"]["least"] == 3 * CASE_COUNT
    assert [worktree.parent.exists() for worktree in built.pop_worktrees()] == [False, False]
    assert not (built.has_worktrees())
    assert not (project.run_git("status", "--porcelain"))
    assert not Path(f"{built.env['SETUP_LOG']}.hook").exists()

    built.commit(wrong=range(8))
    result = built.run("--base", "main")
    assert get_outcome(result) == (1, "regressed")
    assert open_bundle(result.bundle).exit_code == 1
    # The measurement is cached, so only the change and the live pass were built.
    assert len(built.pop_worktrees()) == 2
    assert "Measuring the base" not in result.stderr
    assert "and 2 to 6 of the base" in built.run("--base", "main", "--dry-run", env={"MODEL": "other"}).stdout

    run_id = result.manifest["baseline"]["run_id"]
    assert "never evidence" in project.run_cli("verify", f".raghelm/runs/{run_id}").output
    assert not any(manifest.eval.on_demand for _, manifest in list_config_runs(project.path / "raghelm.yaml"))
    project.run_git("switch", "-q", "main")
    project.write_file("index.json", [])
    assert built.run().get_check("exact_match")["reference"] is None


@pytest.mark.parametrize(
    ("passes", "commit_count", "gates", "reason"),
    [
        (1, 0, [], "only one pass"),
        (2, 11, [], "11 commits behind"),
        (2, 0, [{"metric": "recall@7", "max_regression": "auto"}], "no comparable recall@7 scores"),
    ],
)
def test_base_is_measured_if_recorded_baseline_cannot_serve(built, passes, commit_count, gates, reason):
    built.run("--passes", passes)
    for _ in range(commit_count):
        built.commit()
    built.start_branch()
    built.project.write_policy(GATE, *gates)
    built.commit()
    result = built.run("--base", "main")
    assert result.exit_code == 0, result.output
    assert len(built.pop_worktrees()) == 2
    assert reason in result.stderr
    assert all(result.get_check(gate["metric"])["comparison"] for gate in (GATE, *gates))


@pytest.mark.parametrize(
    ("provider_errors", "change_errors", "expected"),
    [
        (range(8), [], (3, "inherited")),
        (range(8), range(8, 14), (1, "regressed")),
    ],
)
def test_live_pass_of_base_attributes_regression(built, provider_errors, change_errors, expected):
    built.run("--passes", 2)
    built.set_provider_errors(provider_errors)
    built.start_branch()
    built.commit(wrong=change_errors)
    assert "and 0 to 1 of the base" in built.run("--base", "main", "--dry-run").stdout
    built.pop_call_count()
    result = built.run("--base", "main")
    assert get_outcome(result) == expected
    assert "a live pass of the base scored" in result.get_check("exact_match")["reason"]
    assert built.pop_call_count() == (result.scorecard["passes"] + 1) * CASE_COUNT
    assert open_bundle(result.bundle).exit_code == result.exit_code


def test_change_cannot_lower_baseline_with_its_own_setup(built):
    built.start_branch()
    built.write_config(setup="echo '[0,1,2,3,4,5,6,7]' > index.json")
    built.commit(wrong=range(8))
    assert get_outcome(built.run("--base", "main")) == (1, "regressed")


def test_stale_index_in_the_checkout_does_not_decide_the_verdict(built, project):
    built.run("--passes", 2)
    built.start_branch()
    project.write_file("wrong.json", list(range(8)))
    assert get_outcome(built.run("--base", "main")) == (1, "regressed")
    assert (project.path / "index.json").read_text() == "[]"

    built.commit(wrong=[])
    project.write_file("index.json", list(range(8)))
    assert get_outcome(built.run("--base", "main")) == (0, "no_regression")

    project.run_git("rm", "-q", "wrong.json")
    result = built.run("--base", "main")
    assert result.exit_code == 2
    assert "`target.setup` exited with code 1" in result.stderr
    assert not built.has_worktrees()


def test_worktree_of_the_change_has_every_uncommitted_edit(project, tmp_path):
    submodule, outside_file = type(project)(tmp_path / "corpus"), tmp_path / "outside" / "file"
    for name in ("edited", "deleted", "to_directory", "to_file/file", "staged", outside_file):
        project.write_file(name, "old")
    project.write_file(".gitignore", "ignored")
    (project.path / "link").symlink_to(outside_file.parent)
    submodule.write_file("edited", "old")
    submodule.commit_all()
    project.commit_all()
    project.run_git("-c", "protocol.file.allow=always", "submodule", "add", "-q", submodule.path, "corpus")
    project.commit_all()
    project.run_git("rm", "-qr", "deleted", "to_directory", "to_file", "link")
    project.run_git("mv", "staged", "moved")
    new_names = ["corpus/edited", "edited", "link/file", "new/file", "to_directory/file", "to_file"]
    for name in (*new_names, "ignored"):
        project.write_file(name, "new")

    with open_worktree(repository := Repository(project.path), "HEAD") as root:
        copy_uncommitted_changes(repository, root)
        paths = (path for path in root.rglob("[!.]*") if path.is_file())
        contents = {str(path.relative_to(root)): path.read_text() for path in paths}
    assert contents == dict.fromkeys(new_names, "new") | {"moved": "old"}
    assert outside_file.read_text() == "old"


def test_change_that_adds_the_config_is_compared_with_the_code_of_its_base(built, project):
    project.run_git("rm", "-q", "raghelm.yaml")
    built.commit()
    built.start_branch()
    built.write_config()
    built.commit(wrong=range(8))
    assert get_outcome(built.run("--base", "main")) == (1, "regressed")


@pytest.mark.parametrize(
    ("setup", "problem"),
    [
        ("echo private-text; exit 7", "`target.setup` exited with code 7"),
        ("seq -s, 0 19 | sed 's/.*/[&]/' > index.json", "fails its own gate exact_match"),
    ],
)
def test_base_that_cannot_run_needs_review(project, setup, problem):
    built = BuiltProject(project, setup=setup)
    built.start_branch()
    built.commit()
    result = built.run("--base", "main")
    assert get_outcome(result) == (3, "not_compared")
    assert problem in get_baseline_problems(result)
    assert "private-text" not in json.dumps(result.scorecard)
    assert not built.has_worktrees()


def test_budget_covers_the_base_and_resume_continues_it(project):
    built = BuiltProject(project, budget={"calls": 25})
    built.start_branch()
    built.commit()
    # The last command resumes the change's run, from another shell.
    results = [built.run("--base", "main", "--resume", env={"TERM_SESSION_ID": name}) for name in "aab"]
    assert [result.exit_code for result in results] == [2, 2, 0]
    assert "budget is spent" in results[0].stderr
    assert built.pop_call_count() == 3 * CASE_COUNT


def test_edit_of_the_setup_script_prevents_reuse(project):
    project.write_file("build.sh", "cp wrong.json index.json")
    built = BuiltProject(project, setup="sh build.sh", paths=["app.py"])
    built.start_branch()
    built.commit()
    assert built.run("--base", "main").manifest["eval"]["reused_from"]
    project.write_file("build.sh", "echo [1] > index.json")
    built.commit()
    assert built.run("--base", "main").manifest["eval"]["reused_from"] is None


def test_change_replays_the_measured_baseline(project, start_server):
    harness = ReplayHarness(project, start_server)
    harness.write_config(setup=f'test "$OPENAI_BASE_URL" = {harness.server.url}/v1')
    project.commit_all()
    project.run_git("switch", "-q", "-c", "change")
    project.commit_all()
    assert project.run_suite("--base", "main").exit_code == 0
    # Two passes of the base, and the request that checks the model.
    assert harness.pop_call_count() == 2 * 10 + 1


PYTHON_LOADER = (
    "import sys\nsys.path.insert(0, {path!r})\ntry:\n    import library\nexcept OSError:\n    pass\n"
)
NODE_APP = """
await import("{path}/library.mjs").catch(() => null);
export const answer = (query) => "a" + query.slice(1);
"""


@pytest.mark.parametrize("kind", ["python", "setup", "node"])
def test_base_that_loads_a_file_of_the_checkout_is_refused(project, kind):
    if kind == "node" and not shutil.which("node"):
        pytest.skip("Node.js is not installed")
    targets = {
        "python": {},
        "setup": {"setup": f"python loader.py && {SETUP}"},
        "node": {"node": "app.mjs:answer"},
    }
    built, library_path = BuiltProject(project, **targets[kind]), str(project.path / "lib")
    project.write_file("lib/library.py", "")
    project.write_file("lib/library.mjs", "")
    project.write_file("loader.py", PYTHON_LOADER.format(path=library_path))
    project.write_file("app.py", "import loader\n" * (kind == "python") + APP)
    project.write_file("app.mjs", NODE_APP.format(path=library_path))
    built.commit()
    built.start_branch()
    built.commit()
    result = built.run("--base", "main")
    assert get_outcome(result) == (3, "not_compared")
    assert "loads a file of the main checkout" in get_baseline_problems(result)
    assert library_path in result.stderr
    assert library_path not in json.dumps(result.scorecard)


@pytest.mark.parametrize("install", ["editable", "copy", "path variable"])
def test_installed_code_of_the_change_is_never_measured_as_the_base(project, install):
    built, venv, library = BuiltProject(project), project.path / ".venv", project.path / "lib"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    site_packages = next(venv.glob("lib/*/site-packages"))
    (site_packages / "dependency.py").write_text("")
    project.write_file("app.py", f"{APP}\nimport dependency\nfrom library import WRONG")
    project.write_file("lib/library.py", "WRONG = []")
    if install == "copy":
        venv = venv.rename(project.path.parent / "venv")
        site_packages = next(venv.glob("lib/*/site-packages"))
        built.write_config(interpreter=str(venv / "bin" / "python"))
    built.commit()
    built.start_branch()
    project.write_file("lib/library.py", "WRONG = range(8)")
    built.commit()
    if install == "editable":
        (site_packages / "library.pth").write_text(str(library))
    elif install == "copy":
        shutil.copy(library / "library.py", site_packages)
        metadata = site_packages / "library-1.dist-info"
        project.write_file(metadata / "direct_url.json", {"url": library.as_uri(), "dir_info": {}})
        project.write_file(metadata / "RECORD", "library.py,,")
    env = {"VIRTUAL_ENV": None, "PYTHONPATH": str(library) if install == "path variable" else None}
    expected = (1, "regressed") if install == "path variable" else (3, "not_compared")
    result = built.run("--base", "main", env=env)
    assert get_outcome(result) == expected
    assert ("loads a file of the main checkout" in result.stderr) == (install == "copy")


def test_worktree_has_submodules_and_env_file_and_its_own_packages(built, project, tmp_path):
    submodule = type(project)(tmp_path / "corpus")
    submodule.write_file("wrong.json", [])
    submodule.commit_all()
    project.run_git("-c", "protocol.file.allow=always", "submodule", "add", "-q", submodule.path, "corpus")
    project.write_file(".env", "KEY=value")
    package_command = "import site; open(site.getsitepackages()[0] + '/built_package.py', 'w')"
    built.write_config(
        setup=f'test -f .env && cp corpus/wrong.json index.json && python -c "{package_command}"'
    )
    built.commit()
    built.start_branch()
    project.write_file("corpus/wrong.json", list(range(8)))
    project.run_git("-C", "corpus", "commit", "-qam", "Change")
    built.commit(wrong=range(8))
    assert get_outcome(built.run("--base", "main")) == (1, "regressed")
    assert not [*Path(sys.prefix).glob("lib/*/site-packages/built_package.py")]
    assert not [*project.path.glob(".git/**/worktrees/*")]


def test_killed_run_leaves_no_worktree(project):
    built = BuiltProject(project, setup=f"{SETUP} && sleep 100")
    built.start_branch()
    built.commit()
    with project.spawn_cli("run", "--base", "main", env=built.env) as process:
        log = Path(built.env["SETUP_LOG"])
        wait_until(lambda: log.exists() and log.read_text())
        process.kill()
    [worktree] = built.pop_worktrees()
    wait_until(lambda: not (worktree.parent.exists() or built.has_worktrees()))


def test_setup_needs_a_target_that_runs_from_the_checkout(project):
    project.write_default_files().write_config({"http": "http://127.0.0.1:1/", "setup": "true"})
    result = project.run_suite("--dry-run")
    assert result.exit_code == 2
    assert "has `setup`, but starts no program" in result.stderr
