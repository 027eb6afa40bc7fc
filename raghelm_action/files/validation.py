"""Validation of a YAML document against a model, with errors that have a file, a line and a hint."""

from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from raghelm_action.contracts.errors import BadValueError, InputError
from raghelm_action.contracts.types import find_closest_name, suggest_name
from raghelm_action.files.yaml_document import Location, YamlDocument

_MAX_LISTED_ERRORS = 20


def validate_document[M: BaseModel](document: YamlDocument, model: type[M]) -> M:
    """Return `document` as an instance of `model`, or raise one InputError that names every error."""
    try:
        return model.model_validate({} if document.value is None else document.value)
    except ValidationError as error:
        root_errors = _drop_misspelled_keys(model, error.errors())
    listed_errors = sorted(
        root_errors[:_MAX_LISTED_ERRORS], key=lambda details: document.get_line_number(details["loc"])
    )
    errors = [_to_input_error(document, model, details) for details in listed_errors]
    if len(errors) == 1:
        raise errors[0]
    lines = [
        f"there are {len(root_errors):,} errors:",
        *(f"{str(error).removesuffix('.')}. {error.remedy}" for error in errors),
    ]
    raise InputError("\n  - ".join(lines), "Correct each.", where=errors[0].where)


def _drop_misspelled_keys(model: type[BaseModel], errors: list[ErrorDetails]) -> list[ErrorDetails]:
    """Return `errors` without each missing key that the error of an unknown key already suggests."""
    missing_locations = {details["loc"] for details in errors if details["type"] == "missing"}
    parents = {location[:-1] for location in missing_locations}
    suggested_locations = {
        (*parent, find_closest_name(str(details["loc"][-1]), _get_fields(model, parent)))
        for details in errors
        if details["type"] == "extra_forbidden" and (parent := details["loc"][:-1]) in parents
    }
    misspelled_locations = missing_locations & suggested_locations
    return [details for details in errors if details["loc"] not in misspelled_locations]


def format_location(location: Location) -> str:
    """Format `location` as a key path, such as `gates[0].min`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location).lstrip(".")


def _to_input_error(document: YamlDocument, model: type[BaseModel], details: ErrorDetails) -> InputError:
    location = tuple(part for part in details["loc"] if part != "[key]")
    subject = f"`{format_location(location)}`" if location else "the file"
    fields = _get_fields(model, location[:-1])
    field = fields.get(str(location[-1])) if location else None
    description_suffix = f" (`{location[-1]}`: {field.description})" if field and field.description else ""
    default_hint = f"Correct it.{description_suffix}"
    if details["type"] == "extra_forbidden":
        message, hint = f"unknown key {subject}", suggest_name(str(location[-1]), fields)
    elif details["type"] == "missing":
        message, hint = f"{subject} is missing", f"Add it.{description_suffix}"
    elif details["input"] is None:
        message, hint = f"{subject} is blank", f"Fill it in, or remove it.{description_suffix}"
    elif details["type"] == "value_error":
        cause = details["ctx"]["error"]
        message, hint = (
            BadValueError.from_exception(cause, subject).message,
            getattr(cause, "hint", default_hint),
        )
    elif details["type"] in ("model_type", "dict_type"):
        keys = ", ".join(_get_fields(model, location) or ["NAME"])
        message, hint = f"{subject} must be a mapping", f"Write `key: value` lines for {keys}."
    else:
        message, hint = f"{subject}: {details['msg'][0].lower()}{details['msg'][1:]}", default_hint
    return document.file.build_error(document.get_line_number(location), message, hint)


def _get_fields(model: type[BaseModel], location: Location) -> dict[str, Any]:
    return getattr(_find_model(model, location), "model_fields", {})


def _find_model(annotation: Any, location: Location) -> type[BaseModel] | None:
    """Return the model of the value at `location` within the type `annotation`, or None."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        if not location:
            return annotation
        field = annotation.model_fields.get(str(location[0]))
        return _find_model(field.annotation, location[1:]) if field else None
    if get_origin(annotation) in (list, dict, tuple):
        location = location[1:]
    return next(
        filter(None, (_find_model(type_argument, location) for type_argument in get_args(annotation))), None
    )
