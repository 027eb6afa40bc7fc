"""The name of a JavaScript or TypeScript export, as `FILE:EXPORT`."""

import re
from typing import Annotated

from pydantic import AfterValidator

from raghelm_action.contracts.errors import BadValueError


def is_export_name(name: str) -> bool:
    return bool(re.fullmatch(r"[^\x00]+\.[cm]?[jt]sx?:[\w$.]+", name))


def get_export_file(name: str) -> str:
    return name.rpartition(":")[0]


def _validate_export_name(name: str) -> str:
    if not is_export_name(name):
        raise BadValueError("is not FILE:EXPORT", "Write src/rag.ts:answer, or src/rag.ts:default.")
    return name


ExportName = Annotated[str, AfterValidator(_validate_export_name)]
