"""Measures the time and memory of `raghelm harvest` on a million spans.

Usage: python -m benchmarks.harvest [SPANS]

The spans are a recorded LangChain request, repeated with new ids and questions. Exits with 1 if peak memory
exceeds 500 MB.
"""

import json
import resource
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import RAGHELM, measure_command_once, print_header, print_row
from tests.support.project import ROOT

QUESTION = "How long do refunds take?"


def write_traces(path, min_span_count):
    """Write at least `min_span_count` spans to `path` as one JSON document, and return the span count.

    Each trace's root span is far from its other spans, which is the worst-case order.
    """
    lines = (ROOT / "tests/traffic/recorded/openinference-langchain.jsonl").read_text().splitlines()
    spans = [json.loads(line)["resourceSpans"][0]["scopeSpans"][0]["spans"][0] for line in lines]
    trace_id = spans[0]["traceId"]
    span_templates = [
        json.dumps(span, separators=(",", ":")) for span in spans if span["traceId"] == trace_id
    ]
    request_count = -(-min_span_count // len(span_templates))
    with path.open("w") as stream:
        stream.write('{"resourceSpans":[{"scopeSpans":[{"spans":[')
        for span_index, span_template in enumerate(span_templates):
            for request_index in range(request_count):
                span = span_template.replace(trace_id, f"{request_index * 2654435761 % 2**32:032x}")
                span = span.replace(QUESTION, f"Where is order {request_index}?").replace(
                    '"s1"', f'"s{request_index // 2}"'
                )
                stream.write(f",{span}" if span_index or request_index else span)
        stream.write("]}]}]}")
    return request_count * len(span_templates)


def main(min_span_count=1_000_000):
    with tempfile.TemporaryDirectory() as temp_directory:
        path = Path(temp_directory, "traces.json")
        span_count = write_traces(path, int(min_span_count))
        measurement = measure_command_once([RAGHELM, "harvest", path, "--out", "cases.jsonl"], temp_directory)
        print(measurement.output)
        cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        print_header("Spans", "File, MB", "CPU, s", "Peak memory, MB")
        print_row(
            f"{span_count:,}",
            f"{path.stat().st_size / 1e6:,.0f}",
            f"{cpu_seconds:.0f}",
            f"{measurement.peak_mb:.0f}",
        )
    if measurement.peak_mb > 500:
        sys.exit("Peak memory exceeds 500 MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
