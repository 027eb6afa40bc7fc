"""Installs raghelm in a new virtual environment, as a user does."""

import os
import subprocess
import sys
import sysconfig

import pytest

from tests.support.project import ROOT


def run_command(*command, cwd, env=None):
    result = subprocess.run(
        list(map(str, command)), cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install_package(package, directory):
    """Install `package` in a virtual environment in `directory`, and return the environment's path."""
    venv = directory / "venv"
    run_command(sys.executable, "-m", "venv", "--without-pip", venv, cwd=directory)
    # Reuse this environment's dependencies, so that the test needs no network.
    (site_packages,) = venv.glob("lib/*/site-packages")
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    offline_flags = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed", "--no-compile"]
    run_command(venv / "bin/python", "-m", "pip", "install", *offline_flags, package, cwd=directory)
    module_path = run_command(
        venv / "bin/python", "-c", "import raghelm_action as r; print(r.__file__)", cwd=directory
    )
    assert module_path.startswith(str(venv))
    return venv


@pytest.fixture(scope="session")
def installed_wheel(tmp_path_factory):
    """The path of a virtual environment in which a newly built wheel is installed."""
    directory = tmp_path_factory.mktemp("wheel")
    run_command(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", directory, cwd=ROOT)
    return install_package(next(directory.glob("*.whl")), directory)
