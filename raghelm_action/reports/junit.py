"""JUnit XML, with a test for each check. It has a failure exactly when the decision is not `ship`."""

from collections import Counter
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.contracts.scorecard import Check, ReadinessScorecard
from raghelm_action.reports.diagnosis import format_case_cells, get_case_metric
from raghelm_action.reports.escaping import sanitize_line
from raghelm_action.reports.text import render_text

_ELEMENT_BY_STATUS = {"block": "failure", "review": "failure", "waived": "skipped", "skipped": "skipped"}


def render_junit(manifest: RAGRunManifest, scorecard: ReadinessScorecard) -> str:
    result_counts = Counter(_ELEMENT_BY_STATUS.get(check.status) for check in scorecard.checks)
    seconds = ((manifest.completed_at or manifest.created_at) - manifest.created_at).total_seconds()
    totals = {
        "tests": result_counts.total(),
        "failures": result_counts["failure"],
        "errors": 0,
        "skipped": result_counts["skipped"],
        "time": f"{seconds:.3f}",
    }
    root = Element("testsuites", _sanitize_attributes(name="raghelm", **totals))
    timestamp = manifest.created_at.isoformat(timespec="seconds")
    suite = SubElement(
        root, "testsuite", _sanitize_attributes(name=manifest.target.name, timestamp=timestamp, **totals)
    )
    properties = SubElement(suite, "properties")
    property_values = {
        "decision": scorecard.decision,
        "mode": manifest.mode,
        "labels": "; ".join(scorecard.labels),
        "git_sha": manifest.source_control.git_sha,
        "run_id": manifest.run_id,
    }
    for name, value in property_values.items():
        if value:
            SubElement(properties, "property", _sanitize_attributes(name=name, value=value))
    suite.extend([_build_test_case(check, manifest, scorecard) for check in scorecard.checks])
    SubElement(suite, "system-out").text = render_text(manifest, scorecard)
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _build_test_case(check: Check, manifest: RAGRunManifest, scorecard: ReadinessScorecard) -> Element:
    class_name = f"raghelm.{manifest.target.id}.{'gates' if check.metric else 'rules'}"
    test_case = Element("testcase", _sanitize_attributes(classname=class_name, name=check.id, time=0))
    message, result = f"{check.status}: {check.reason}", _ELEMENT_BY_STATUS.get(check.status)
    body = (
        SubElement(test_case, result, _sanitize_attributes(message=message))
        if result
        else SubElement(test_case, "system-out")
    )
    lines = [message, *check.details]
    if result == "failure":
        body.set("type", check.status)
        metric = get_case_metric(check)
        degraded_lines, worst_lines = (
            [" ".join(format_case_cells(note)) for note in case_list.cases if note.metric == metric]
            for case_list in (scorecard.diagnosis.worse, scorecard.diagnosis.worst)
        )
        lines += degraded_lines or worst_lines
    body.text = "\n".join(map(sanitize_line, lines))
    return test_case


def _sanitize_attributes(**values: object) -> dict[str, str]:
    return {name: sanitize_line(str(value)) for name, value in values.items()}
