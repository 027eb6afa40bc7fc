"""Builds and loads traces in the formats of OpenTelemetry and Langfuse."""

import json

from raghelm_action.datasets.traces.interactions import SkippedRecords, read_interactions
from raghelm_action.files.source import SourceFile


def build_span(
    trace_number,
    kind="CHAIN",
    *,
    name="root",
    parent="",
    start_offset=0,
    duration=1,
    error=False,
    extra_attributes=(),
    **attributes,
):
    """Build an OpenInference span. In `attributes`, `input_value` sets the attribute `input.value`."""
    values = {"openinference.span.kind": kind} if kind else {}
    values |= {key.replace("_", "."): value for key, value in attributes.items()} | dict(extra_attributes)
    return {
        "traceId": f"{trace_number:032x}",
        "spanId": name,
        "parentSpanId": parent,
        "name": name,
        "startTimeUnixNano": str(int((1.7e9 + start_offset) * 1e9)),
        "endTimeUnixNano": int((1.7e9 + start_offset + duration) * 1e9),
        "status": {"code": 2, "message": "broken"} if error else {},
        "attributes": [
            {"key": key, "value": {"stringValue": value if isinstance(value, str) else json.dumps(value)}}
            for key, value in values.items()
        ],
    }


def build_otlp(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def build_annotation(name, value):
    return {"annotations.0.annotation.name": name, "annotations.0.annotation.score": value}


def load_interactions(*paths):
    return list(read_interactions(map(SourceFile.from_path, paths), SkippedRecords()))


def load_single_interaction(project, *spans):
    (interaction,) = load_interactions(project.write_file("traces.json", build_otlp(*spans)))
    return interaction


def run_harvest(project, *args):
    result = project.run_cli("harvest", *args, "--out", "harvested.jsonl")
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in (project.path / "harvested.jsonl").read_bytes().splitlines()]


def build_observation(name, kind, **fields):
    times = {"start_time": "2026-03-01 10:00:00.000000", "end_time": "2026-03-01 10:00:02.000000"}
    return {"id": name, "trace_id": "t1", "type": kind, "parent_observation_id": "", **times, **fields}


ROOT_OBSERVATION = build_observation(
    "a", "SPAN", input='{"args": ["Why?"], "kwargs": {}}', output='"Because."'
)
MODEL_OBSERVATION = build_observation(
    "b", "GENERATION", parent_observation_id="a", input="Prompt", usage_details={"input": 9}
)


def to_camel_case(record):
    return {key[0] + key.title().replace("_", "")[1:]: value for key, value in record.items()}
