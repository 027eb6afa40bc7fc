"""Validates the fake GitHub's requests and replies against GitHub's OpenAPI description."""

import json
import re
from functools import cache

from jsonschema import Draft4Validator

from tests.support.project import ROOT


@cache
def load_octokit_fixture(name):
    return json.loads((ROOT / "tests" / "github" / "octokit" / f"{name}.json").read_bytes())


def find_operation(method, path):
    """Return the operation ID for `method` and `path`,
    and the path parameters other than `owner` and `repo`.
    """
    for name, operation in load_octokit_fixture("operations").items():
        pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", operation["path"])
        if operation["method"] == method and (match := re.fullmatch(pattern, path)):
            values = {k: v for k, v in match.groupdict().items() if k not in ("owner", "repo")}
            return name, [int(v) if k.endswith(("_id", "number")) else v for k, v in values.items()]
    raise AssertionError(f"GitHub's description has no {method} {path}")


def check_request(name, query, body):
    """Validate `query` and `body` for the operation `name`. Unlike the OpenAPI description, reject unknown
    fields.
    """
    operation = load_octokit_fixture("operations")[name]
    for key, text in query.items():
        assert key in operation["query"], f"{name} has no parameter {key}"
        schema = operation["query"][key]
        Draft4Validator(schema).validate(int(text) if schema.get("type") == "integer" else text)
    if operation["body"] and body is not None:
        Draft4Validator(operation["body"] | {"additionalProperties": False}).validate(body)


def check_reply(name, reply):
    """Assert that `reply` has only fields that the operation `name` defines. Fields may be omitted."""
    _check_shape(load_octokit_fixture("operations")[name]["reply"], reply, name)


def _check_shape(shape, value, path):
    while isinstance(shape, str):
        shape = load_octokit_fixture("shapes")[shape]
    for item in value if isinstance(value, list) else [value]:
        for key, field_value in item.items() if isinstance(item, dict) else ():
            assert key in (shape or {}), f"GitHub sends no {path}.{key}"
            _check_shape(shape[key], field_value, f"{path}.{key}")
