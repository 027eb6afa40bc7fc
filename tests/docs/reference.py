"""Writes docs/reference/keys.md from the models and action.yml: `python -m tests.docs.reference`."""

import json
from typing import Literal, get_args, get_origin

import yaml
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from raghelm_action.contracts.config import Config
from raghelm_action.contracts.policy import Policy
from tests.support.project import ROOT

PAGE_PATH = ROOT / "docs/reference/keys.md"

INTRODUCTION = """# Reference

This page is generated from the code by `python -m tests.docs.reference`. `raghelm schema config` and
`raghelm schema policy` print the same as JSON Schema, for an editor. An unknown or repeated key is an error.
"""


def find_nested_model(annotation, suffix=""):
    """Return the model nested in `annotation` and the suffix for its parent key (`[]` or `.NAME`),
    or None.
    """
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation, suffix
    suffix += {list: "[]", dict: ".NAME"}.get(get_origin(annotation), "")
    return next(
        filter(None, (find_nested_model(argument, suffix) for argument in get_args(annotation))), None
    )


def list_choices(annotation):
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for argument in get_args(annotation) for choice in list_choices(argument)]


def format_code(value):
    return (
        "" if value in (None, "", [], {}) else f"`{value if isinstance(value, str) else json.dumps(value)}`"
    )


def iter_key_rows(model, prefix="", keys_by_model=None):
    """Yield a row for each key of `model`. A nested model's keys are listed only at its first use."""
    keys_by_model = {} if keys_by_model is None else keys_by_model
    for name, field in model.model_fields.items():
        assert field.description, f"{prefix}{name} has no description"
        has_static_default = not (field.is_required() or field.default_factory)
        default = (
            format_code(to_jsonable_python(field.default))
            if has_static_default
            else "required" * field.is_required()
        )
        options = ", ".join(map(format_code, list_choices(field.annotation)))
        meaning = field.description + (f" Values: {options}." if options else "")
        nested_model, suffix = find_nested_model(field.annotation) or (None, "")
        if nested_model in keys_by_model:
            yield format_code(prefix + name), default, f"{meaning} See `{keys_by_model[nested_model]}`."
            continue
        yield format_code(prefix + name), default, meaning
        if nested_model:
            keys_by_model[nested_model] = prefix + name
            yield from iter_key_rows(nested_model, f"{prefix}{name}{suffix}.", keys_by_model)


def render_table(title, header, rows):
    lines = [
        "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in row) + " |" for row in rows
    ]
    return "\n".join([f"\n## {title}\n", f"| {' | '.join(header)} |", "|---" * len(header) + "|", *lines, ""])


def render_reference():
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    inputs = [
        (format_code(name), format_code(spec.get("default")), spec["description"])
        for name, spec in action["inputs"].items()
    ]
    outputs = [(format_code(name), spec["description"]) for name, spec in action["outputs"].items()]
    return "".join(
        [
            INTRODUCTION,
            render_table("raghelm.yaml", ("Key", "Default", "Meaning"), iter_key_rows(Config)),
            render_table("raghelm.policy.yaml", ("Key", "Default", "Meaning"), iter_key_rows(Policy)),
            render_table("Action inputs", ("Input", "Default", "Meaning"), inputs),
            render_table("Action outputs", ("Output", "Meaning"), outputs),
        ]
    )


if __name__ == "__main__":
    PAGE_PATH.write_text(render_reference())
