"""Tests with the real tools: act, buildah and actionlint. `make test-platform` downloads them and runs this
module.
"""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pandas
import pytest
import yaml

from tests.support.fake_github import REPOSITORY, REPOSITORY_ID
from tests.support.fake_github_runner import check_out, create_runner_variables, read_outputs
from tests.support.fake_github_scenario import get_job_permissions
from tests.support.fake_github_workflows import read_documented_workflows, write_all_workflows
from tests.support.project import APP, ROOT, Project, make_numbered_cases

PLATFORM_DIRECTORY = Path(os.environ.get("RAGHELM_TEST_PLATFORM", ""))
RUNNER_UID = 1001
BUILDAH = (
    "buildah",
    "--root",
    PLATFORM_DIRECTORY / "storage",
    "--runroot",
    PLATFORM_DIRECTORY / "run",
    "--storage-driver",
    "vfs",
)

pytestmark = [
    pytest.mark.skipif(
        not PLATFORM_DIRECTORY.name, reason="needs act, buildah and actionlint: run `make test-platform`"
    ),
    pytest.mark.timeout(900),
]

# act's built-in checkout does not copy .git.
CHECKOUT_ACTION = """
inputs: {persist-credentials: {}}
runs: {using: composite, steps: [{shell: bash, run: 'cp -a "$CHECKED_OUT/." .'}]}
"""
UPLOAD_ACTION = """
inputs: {name: {}, path: {}, include-hidden-files: {}, overwrite: {}, retention-days: {}}
runs: {using: node24, main: upload.js}
"""
UPLOAD_SCRIPT = """
const artifacts = require(`${process.env.TOOLKIT}/node_modules/@actions/artifact`).default;
const folder = require("path").resolve(process.env.INPUT_PATH);
const files = require("fs").readdirSync(folder).map((name) => `${folder}/${name}`);
// The library refuses any server but github.com.
process.env.GITHUB_SERVER_URL = process.env.UPLOAD_SERVER;
artifacts.uploadArtifact(process.env.INPUT_NAME, files, folder);
"""
# Without a Docker engine, this starts the image with the variables that act passes to an action.
RUN_IN_IMAGE_SCRIPT = """
mapfile -t given < <(env | grep -oE '^(INPUT_[^=]*|GITHUB_\\w*|ACTIONS_\\w*)=.*' | sed 's/^/--env=/')
exec $BUILDAH run --isolation chroot --volume "$JOB_FOLDER:$JOB_FOLDER" --workingdir "$PWD" "${given[@]}" \\
  "$BOX" /usr/local/bin/raghelm action
"""
SETUP_PYTHON_ACTION = """
inputs: {python-version: {}, update-environment: {}}
runs: {using: composite, steps: [{shell: bash, run: python --version}]}
"""
ISOLATION_ASSERTIONS = """
import importlib.util, os, Stemmer

assert not importlib.util.find_spec("raghelm_action"), "the target is in raghelm's environment"
assert not [name for name, value in os.environ.items() if value.startswith("ghs_")], "it has the token"
"""


def run_command(*command, **options):
    path_env = {"PATH": f"{PLATFORM_DIRECTORY / 'tools' / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    env = os.environ | path_env | options.pop("env", {})
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(list(map(str, command)), env=env, text=True, **streams, **options)


def test_workflows_and_scripts_pass_actionlint_and_shellcheck(tmp_path):
    # Only for a local action does actionlint check the inputs and outputs.
    workflows = write_all_workflows(
        tmp_path, lambda text: re.sub(r"greynewell/raghelm-action/?(\w*)@v1", r"./\1", text)
    )
    Project(tmp_path).run_git("init", "-q")
    for command in (["actionlint", *workflows], ["shellcheck", *ROOT.glob("runner/*.sh")]):
        result = run_command(*command, cwd=tmp_path)
        assert result.returncode == 0, result.stdout


class ActRunner:
    def __init__(self, scenario):
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "act needs a network of loopback alone"
        self.scenario, self.actions = scenario, Project(scenario.directory / "actions")
        self.actions.write_file("checkout/action.yml", CHECKOUT_ACTION)
        self.actions.write_file("upload-artifact/action.yml", UPLOAD_ACTION)
        self.actions.write_file("upload-artifact/upload.js", UPLOAD_SCRIPT)
        self.actions.write_file("setup-python/action.yml", SETUP_PYTHON_ACTION)
        for name in Project(ROOT).run_git("ls-files", "-co", "--exclude-standard").splitlines():
            if (ROOT / name).is_file():
                self.actions.write_file(f"raghelm-action/{name}", (ROOT / name).read_bytes())

        container = yaml.safe_load((ROOT / "action.yml").read_text())
        container["runs"] = {"using": "composite", "steps": [{"shell": "bash", "run": RUN_IN_IMAGE_SCRIPT}]}
        self.actions.write_file("raghelm-action/action.yml", yaml.safe_dump(container))

    def run_workflow(self, trigger, **extra):
        github, directory = (
            self.scenario.github,
            self.scenario.directory / f"act-{trigger.workflow_run['id']}",
        )
        workspace, upload_directory = Project(directory / "workspace"), Project(directory / "uploads").path
        check_out(github, workspace, trigger.sha)
        (directory / "event.json").write_text(json.dumps(trigger.payload))
        workflow = (workspace.path / ".github/workflows/raghelm.yml").read_text()
        workflow += (ROOT / "runner/action.yml").read_text()
        action_references = set(re.findall(r"uses: (\w+)/([\w-]+)[\w/]*@(\w+)", workflow))
        local_repositories = [
            f"{owner}/{name}@{ref}={self.actions.path / name}" for owner, name, ref in action_references
        ]
        variables = {
            "GITHUB_API_URL": github.api_url,
            "GITHUB_SERVER_URL": github.server.url,
            "GITHUB_REPOSITORY": REPOSITORY,
            "GITHUB_REPOSITORY_ID": REPOSITORY_ID,
            "GITHUB_RUN_ID": trigger.workflow_run["id"],
            "PIP_NO_INDEX": 1,
            "PIP_FIND_LINKS": PLATFORM_DIRECTORY / "wheels",
            "CHECKED_OUT": workspace.path,
            "TOOLKIT": PLATFORM_DIRECTORY / "toolkit",
            "UPLOAD_SERVER": "https://github.com",
            "BUILDAH": shlex.join(map(str, BUILDAH)),
            "JOB_FOLDER": directory,
            **extra,
        }
        token = github.create_token(get_job_permissions("raghelm") | get_job_permissions("rerun"))
        result = run_command(
            *("act", trigger.name, "-e", directory / "event.json", "-P", "ubuntu-latest=-self-hosted"),
            *("--action-offline-mode", "--no-cache-server", "--container-daemon-socket", "-"),
            *("--artifact-server-addr", "127.0.0.1", "--cache-server-addr", "127.0.0.1"),
            *("--artifact-server-path", upload_directory),
            *("--no-skip-checkout", "-s", f"GITHUB_TOKEN={token}"),
            *(f"--local-repository={mapping}" for mapping in local_repositories),
            *(f"--env={name}={value}" for name, value in variables.items()),
            cwd=workspace.path,
            env={
                "ACT_DISABLE_VERSION_CHECK": "1",
                "XDG_CACHE_HOME": str(directory),
                "XDG_CONFIG_HOME": str(directory),
            },
        )
        # act has no REST API for its artifacts, so the fake serves them.
        for archive in upload_directory.glob("*/*/*.zip"):
            github.add_artifact(trigger.workflow_run, archive.stem, archive.read_bytes())
        trigger.workflow_run.update(
            status="completed", conclusion="failure" if result.returncode else "success"
        )
        return result


def test_act_runs_workflow_generated_by_init(empty_scenario):
    scenario, project, act = empty_scenario, empty_scenario.project, ActRunner(empty_scenario)
    project.write_file("requirements.txt", "PyStemmer\n")
    project.commit_all()
    assert project.run_cli("init").exit_code == 0
    (target,) = project.path.glob("**/*.py")
    target.write_text(target.read_text() + ISOLATION_ASSERTIONS)
    # raghelm must not import from the workspace.
    project.write_file("click.py", "raise SystemExit(0)")
    project.commit_all()

    result = act.run_workflow(scenario.create_push_trigger(), UPLOAD_SERVER="https://enterprise.example")
    assert (result.returncode, scenario.github.artifacts) == (0, []), result.stdout
    assert "Could not upload the evidence" in result.stdout
    result = act.run_workflow(scenario.create_push_trigger())
    assert (result.returncode, len(scenario.github.artifacts)) == (0, 1), result.stdout
    assert "Installing with pip" not in result.stdout

    pull = scenario.create_pull(lambda project: project.write_file("README.md", "Hello"))
    result = act.run_workflow(scenario.create_pull_trigger(pull))
    assert result.returncode == 0, result.stdout
    assert "raghelm: ship" in pull.comment

    scenario.commit_to_pull(pull, lambda _: target.write_text("def answer(query):\n    return 'No idea.'\n"))
    result = act.run_workflow(scenario.create_pull_trigger(pull, "pull_request synchronize"))
    assert result.returncode == 1, result.stdout
    assert "raghelm: block" in pull.comment
    assert "worse than the baseline" in pull.comment
    assert scenario.github.artifacts[0]["name"].endswith(pull.head)

    # The `rerun` job requests a re-run of the previous run.
    pull = scenario.create_pull(lambda project: project.write_policy({"metric": "error_rate", "max": 0.5}))
    opened_trigger = scenario.create_pull_trigger(pull)
    assert act.run_workflow(opened_trigger).returncode == 1
    scenario.add_review(pull, "maintainer")
    result = act.run_workflow(
        scenario.create_pull_trigger(pull, "pull_request_review submitted", "maintainer")
    )
    assert (result.returncode, scenario.github.reruns) == (0, [opened_trigger.workflow_run["id"]]), (
        result.stdout
    )
    assert "approved by maintainer" in pull.comment


@pytest.fixture
def container_name():
    name = run_command(*BUILDAH, "from", "--pull-never", "raghelm").stdout.strip()
    yield name
    run_command(*BUILDAH, "rm", name)


def test_act_runs_readme_workflow_in_image(empty_scenario, container_name):
    scenario, project, act = empty_scenario, empty_scenario.project, ActRunner(empty_scenario)
    project.write_default_files().write_file("app.py", APP.format(wrong=[]))
    project.write_file(".github/workflows/raghelm.yml", read_documented_workflows()["README-0"])
    project.commit_all()
    result = act.run_workflow(scenario.create_push_trigger(), BOX=container_name)
    assert (result.returncode, len(scenario.github.artifacts)) == (0, 1), result.stdout

    pull = scenario.create_pull(lambda project: project.write_file("app.py", APP.format(wrong=[1, 2])))
    result = act.run_workflow(scenario.create_pull_trigger(pull), BOX=container_name)
    assert (result.returncode, len(scenario.github.artifacts)) == (1, 2), result.stdout
    assert "worse than the baseline" in pull.comment


def test_action_installs_pyarrow_only_for_config_that_names_parquet_file(project, tmp_path):
    env = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": PLATFORM_DIRECTORY / "wheels"}
    python = tmp_path / "venv/bin/python"
    result = run_command(
        sys.executable, "-I", ROOT / "runner/install.py", "runtime", tmp_path / "venv", env=env
    )
    assert result.returncode == 0, result.stdout
    assert run_command(python, "-I", "-c", "import pyarrow").returncode == 1

    def run_action(**variables):
        project.commit_all()
        return run_command(
            python, "-I", "-m", "raghelm_action", "action", cwd=project.path, env=env | variables
        )

    project.write_default_files().write_policy({"metric": "exact_match", "min": 1})
    assert run_action(PIP_FIND_LINKS=tmp_path).returncode == 0
    pandas.DataFrame(make_numbered_cases(10)).to_parquet(project.path / "cases.parquet")
    project.write_config(suite={"cases": "cases.parquet"})
    assert "pyarrow cannot be installed" in run_action(PIP_FIND_LINKS=tmp_path).stdout
    assert (result := run_action()).returncode == 0, result.stdout


def test_setup_script_sets_library_path_for_downloaded_python(tmp_path):
    """Outside a hosted runner's tool cache, the library path compiled into setup-python's Python is wrong."""
    prefix, relocated = Path(sys.base_prefix), Project(tmp_path / "python")
    libraries = list(prefix.glob("lib/libpython3.*.so.1.0"))
    executable_bytes = Path(sys.executable).read_bytes()
    if not libraries or "libpython3" not in run_command("ldd", sys.executable).stdout:
        pytest.skip("needs a Python that loads its shared library")
    python = relocated.write_file("bin/python", executable_bytes.replace(b".so.1.0\0", b".so.9.9\0"))
    python.chmod(0o755)
    relocated.write_file(f"lib/{libraries[0].name.replace('.1.0', '.9.9')}", libraries[0].read_bytes())
    (stdlib_directory,) = prefix.glob("lib/python3.*")
    (relocated.path / "lib" / stdlib_directory.name).symlink_to(stdlib_directory)
    assert run_command(python, "--version").returncode != 0

    output = tmp_path / "output"
    env = {"FOUND_PYTHON": "", "FETCHED_PYTHON": python, "RUNNER_OS": "Linux", "RUNNER_TEMP": tmp_path}
    env |= {"GITHUB_ACTION_PATH": ROOT / "runner", "GITHUB_OUTPUT": output}
    env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": PLATFORM_DIRECTORY / "wheels"}
    result = run_command("bash", ROOT / "runner" / "set-up.sh", env=env)
    assert result.returncode == 0, result.stdout
    outputs = dict(line.split("=", 1) for line in output.read_text().splitlines())
    library_path = {"LD_LIBRARY_PATH": outputs["library-path"]}
    assert (
        run_command(outputs["python"], "-I", "-m", "raghelm_action", "--version", env=library_path).returncode
        == 0
    )


@pytest.fixture
def run_in_image(container_name):
    image_metadata = json.loads(run_command(*BUILDAH, "inspect", "--type", "image", "raghelm").stdout)

    def run_entrypoint(arguments, mounts, variables):
        return run_command(
            *(*BUILDAH, "run", "--isolation", "chroot", "--workingdir", "/github/workspace"),
            *(
                f"--volume={path}:{mount_point}"
                for path, mount_point in {**mounts, PLATFORM_DIRECTORY / "wheels": "/wheels"}.items()
            ),
            *(f"--env={name}={value}" for name, value in variables.items()),
            *(container_name, *image_metadata["OCIv1"]["config"]["Entrypoint"], *arguments),
        )

    return run_entrypoint


def test_image_gates_example_with_runner_mounts_and_variables(empty_scenario, run_in_image):
    scenario, github = empty_scenario, empty_scenario.github
    ignored = shutil.ignore_patterns(".raghelm", "__pycache__")
    shutil.copytree(ROOT / "examples" / "handbook", scenario.project.path / "handbook", ignore=ignored)
    scenario.project.write_file("click.py", "raise SystemExit(0)")
    scenario.project.commit_all()

    def run_container_job(trigger, **extra):
        directory = scenario.directory / f"container-{trigger.workflow_run['id']}"
        workspace, file_commands_directory = (
            Project(directory / "workspace"),
            Project(directory / "file_commands").path,
        )
        check_out(github, workspace, trigger.sha)
        variables = create_runner_variables(github, trigger, file_commands_directory, "raghelm")
        variables = {
            k: v.replace(str(file_commands_directory), "/github/file_commands") for k, v in variables.items()
        }
        variables |= {"GITHUB_WORKSPACE": "/github/workspace", "HOME": "/github/home"}
        variables |= {"PYTHONPATH": "/github/workspace", "INPUT_CONFIG": "handbook/raghelm.yaml"}
        variables |= {
            "INPUT_TOKEN": github.create_token(get_job_permissions("raghelm")),
            "INPUT_RELEASE-CANDIDATE": "rc1",
        }
        mounts = {
            path: f"/github/{path.name}"
            for path in (workspace.path, file_commands_directory, Project(directory / "home").path)
        }
        run_command("chown", "-R", f"{RUNNER_UID}:{RUNNER_UID}", directory, check=True)
        result = run_in_image(
            ["action"], mounts, variables | github.results.create_job_variables(trigger.workflow_run) | extra
        )
        assert {path.lstat().st_uid for path in directory.rglob("*")} == {RUNNER_UID}
        outputs = read_outputs(file_commands_directory / "output")
        if "bundle" in outputs:
            bundle = workspace.path / outputs["bundle"]
            assert json.loads((bundle / "manifest.json").read_bytes())["release_candidate"] == "rc1"
        return result

    install_variables = {"INPUT_INSTALL": "pip install -r handbook/requirements.txt"}
    result = run_container_job(scenario.create_push_trigger(), **install_variables)
    assert result.returncode == 0, result.stdout

    pull = scenario.create_pull()
    result = run_container_job(scenario.create_pull_trigger(pull), HANDBOOK_DEGRADED="1", **install_variables)
    assert result.returncode == 1, result.stdout
    assert "worse than the baseline" in pull.comment

    # raghelm's virtual environment has the example's packages, and the target must not import them from
    # there.
    result = run_container_job(scenario.create_pull_trigger(pull))
    assert result.returncode == 2, result.stdout
    assert "the `install` input" in pull.comment


def test_image_runs_cli_with_store_outside_github(empty_scenario, run_in_image):
    """Run the commands of the GitLab example in a checkout that another user owns."""
    project, store_directory = (
        empty_scenario.project.write_default_files(),
        Project(empty_scenario.directory / "kept").path,
    )
    base = project.commit_all()
    mounts = {project.path: "/github/workspace", store_directory: "/kept"}

    def run_gate(*arguments):
        run_command("chown", "-R", RUNNER_UID, project.path, check=True)
        variables = {"RAGHELM_OBSERVABILITY_DB": "/kept/store.sqlite3", "CALL_LOG": "/kept/calls"}
        result = run_in_image(["run", "--mode", "staging", *arguments], mounts, variables)
        run_command("chown", "-R", os.getuid(), project.path, check=True)
        shutil.rmtree(project.path / ".raghelm")
        return result

    result = run_gate("--passes", "3")
    assert result.returncode == 0, result.stdout
    project.write_app(wrong=[1, 2])
    project.commit_all()
    result = run_gate("--base", base)
    assert result.returncode == 1, result.stdout
    assert "worse than the baseline" in " ".join(result.stdout.split())
