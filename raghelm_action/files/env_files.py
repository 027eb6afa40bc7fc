"""Reads `.env` files."""

from io import StringIO

from raghelm_action.files.directory import ProjectDirectory
from raghelm_action.files.limits import MIB
from raghelm_action.files.source import SourceFile


def read_env_files(directory: ProjectDirectory) -> dict[str, str | None]:
    """Return the variables of `.env` in the repository's root, overridden by those beside the config."""
    from dotenv import dotenv_values

    variables: dict[str, str | None] = {}
    for parent in dict.fromkeys((directory.root, directory.path)):
        if (path := parent / ".env").is_file():
            variables |= dotenv_values(stream=StringIO(SourceFile.from_path(path).read_text(MIB)))
    return variables
