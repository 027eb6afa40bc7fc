"""Installs raghelm from hash-pinned requirements into a dedicated virtual environment, for both actions.

Usage: python -I install.py runtime|store VENV_DIRECTORY
"""

import ast
import json
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

SOURCE_DIRECTORY = Path(__file__).resolve().parents[1]
PIP = [sys.executable, "-I", "-m", "pip", "--disable-pip-version-check"]


def build_install_arguments(
    lock_name: str, lock_directory: Path = SOURCE_DIRECTORY / "requirements"
) -> list[str]:
    return ["install", "--quiet", "--no-deps", "--require-hashes", "-r", f"{lock_directory}/{lock_name}.txt"]


def parse_index_options(pip_config: str) -> list[str]:
    """Convert the index settings in `pip_config` (the output of `pip config list`) to options for uv, which
    does not read pip's configuration.
    """
    settings = dict(line.split("=", 1) for line in pip_config.splitlines())
    options = []
    for name in ("index-url", "extra-index-url", "find-links", "no-index"):
        section_values = (settings.get(f"{section}.{name}") for section in (":env:", "install", "global"))
        for value in ast.literal_eval(next(filter(None, section_values), "''")).split():
            if name != "no-index":
                options.append(f"--{name}={value}")
            elif value.lower() not in ("0", "false", "no", "off"):
                options.append("--no-index")
    return options


def install_with_uv(lock_name: str, venv_directory: str, temp_directory: str) -> None:
    """Install the requirements `lock_name` with uv, which is much faster than pip even though pip must
    download uv first.
    """
    with subprocess.Popen([*PIP, "config", "list"], stdout=subprocess.PIPE, text=True) as config_process:
        fetch_command = [
            *PIP,
            *build_install_arguments("uv"),
            "--no-compile",
            "--only-binary=:all:",
            "--root-user-action=ignore",
        ]
        subprocess.run([*fetch_command, "--target", temp_directory], check=True)
        options = parse_index_options(config_process.communicate()[0])
    uv = Path(temp_directory, "bin", "uv.exe" if sys.platform == "win32" else "uv")
    # One index may lack a compatible wheel, so search all of them, as pip does. The pinned hashes make that
    # safe.
    options += ["--no-config", "--no-cache", "--index-strategy=unsafe-best-match", "--python", venv_directory]
    subprocess.run([uv, "pip", *build_install_arguments(lock_name), *options], check=True)


def main(lock_name: str, venv_directory: str) -> None:
    venv.create(venv_directory, clear=True, symlinks=sys.platform != "win32")
    try:
        with tempfile.TemporaryDirectory(dir=venv_directory) as temp_directory:
            install_with_uv(lock_name, venv_directory, temp_directory)
    except OSError, subprocess.CalledProcessError:
        # pip may have a certificate, a proxy setting or platform support that uv lacks.
        print("Installing with pip, since uv could not.", flush=True)
        subprocess.run(
            [*PIP, "--python", venv_directory, *build_install_arguments(lock_name), "--no-compile"],
            check=True,
        )
    # The package is pure Python, so copying it is equivalent to installing a wheel.
    site_packages = sysconfig.get_path("purelib", "venv", {"base": venv_directory})
    shutil.copytree(SOURCE_DIRECTORY / "raghelm_action", Path(site_packages, "raghelm_action"))
    # pyarrow takes 185 MB, so the action runs this command only for a config that names a Parquet file.
    shutil.copy(SOURCE_DIRECTORY / "requirements/parquet.txt", venv_directory)
    parquet_command = [*PIP, *build_install_arguments("parquet", Path(venv_directory)), "--no-compile"]
    Path(venv_directory, "install-parquet.json").write_text(json.dumps(parquet_command))


if __name__ == "__main__":
    main(*sys.argv[1:])
