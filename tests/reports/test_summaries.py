import json
import os
import pty
import random
import re
from typing import get_args

import click
import pytest
from markdown_it import MarkdownIt

from raghelm_action.contracts.scorecard import Cause
from raghelm_action.evidence.reader import open_bundle
from raghelm_action.reports.escaping import escape_markdown, format_code_span, sanitize_line
from raghelm_action.reports.markdown import render_markdown
from raghelm_action.reports.text import render_text
from tests.support.project import make_numbered_cases

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
INJECTION_TEXT = (
    "<img src=x> [a](http://e.test) @team #12 **b** `|` \\| www.e.test :tada:"
    "\n::error::x ##[group] \x1b[2J\u202e"
)
# Text that GitHub converts to a link, a mention, an emoji or maths after it parses the Markdown.
GITHUB_MARKUP = re.compile(r"@\w|#\d|://|www\.|:\w+:|\$[^\d]|(?i:gh-\d)")


def parse_inline_tokens(markdown):
    return [child for token in MARKDOWN.parse(markdown) for child in token.children or ()]


@pytest.fixture
def injection_run(project):
    project.write_default_files().write_app(wrong=[0])
    cases = make_numbered_cases(4)
    cases[0] |= {"id": INJECTION_TEXT, "tags": [INJECTION_TEXT], "expected_answer": INJECTION_TEXT}
    project.write_file("cases.jsonl", cases)
    project.write_config({"python": "app:answer", "name": INJECTION_TEXT})
    waiver = {
        "gate": INJECTION_TEXT,
        "reason": INJECTION_TEXT,
        "owner": INJECTION_TEXT,
        "expires": "2999-01-01",
    }
    gates = (
        {"id": INJECTION_TEXT, "metric": "f1", "min": 1},
        {"metric": "exact_match", "tag": INJECTION_TEXT, "min": 1},
    )
    project.write_policy(*gates, waivers=[waiver])
    result = project.run_suite("--passes", 1, "--release-candidate", INJECTION_TEXT)
    assert result.exit_code == 1, result.output
    return result


@pytest.mark.slow
@pytest.mark.parametrize("report_format", ["text", "markdown", "html"])
def test_report_shows_cause_of_block(project, regression_runs, report_format):
    report = project.run_cli("report", regression_runs[1].bundle, "--format", report_format)
    assert report.exit_code == 0
    body = report.stdout.split("<body>")[-1]
    expected_fragments = [
        "exceeds the threshold of 0.020",
        "local evidence",
        "Gates",
        "0.800 [",
        "-0.200",
        "Got worse",
    ]
    expected_fragments += ["cases.jsonl:2", "1.000 → 0.000", "d1 was at rank 1, now not retrieved"]
    assert "block" in body.partition(expected_fragments[0])[0].lower()
    assert re.search(".*".join(map(re.escape, expected_fragments)), body, re.S), body


@pytest.mark.slow
def test_ship_report_collapses_case_sections(project):
    project.write_default_files(100).write_app(wrong=range(20))
    result = project.run_suite()
    assert result.stdout.startswith("SHIP: ")
    assert len(result.stdout.splitlines()) < 18
    assert "Worst cases: c0, c1, c2 and 17 more" in result.stdout
    assert "cases.jsonl:20" in project.run_cli("report", result.bundle).stdout


@pytest.mark.slow
def test_report_lists_errors_even_if_other_cases_regressed(project, regression_runs):
    project.write_file("app.py", "def answer(query):\n    assert query != 'q9'\n    return 'no'")
    result = project.run_suite("--baseline", regression_runs[0].bundle)
    assert re.search(r"Worst cases\n.*\n  c9 +cases.jsonl:10 .* raised an error", result.stdout)


def test_value_near_threshold_is_formatted_with_distinguishing_digits(project):
    project.write_default_files(3).write_app(wrong=[0])
    project.write_policy({"metric": "exact_match", "min": 0.6667})
    assert re.search(r"exact_match +0\.66667 \[.* min 0\.66670", project.run_suite().stdout)


def test_changed_rules_models_and_costs_are_reported(project):
    project.write_default_files().commit_all()
    project.run_suite()
    project.write_file(
        "app.py", "answer = lambda q: {'answer': 'a' + q[1:], 'usage': {'input_tokens': 5}, 'cost_usd': 1}"
    )
    project.write_config(models={"generation": {"model": "small"}})
    project.write_policy({"metric": "exact_match", "min": 0.1}, max_error_rate=0.5)
    result = project.run_suite("--base", "main")
    assert result.stdout.startswith("REVIEW: ")
    details = result.get_check("base.changes")["details"]
    assert len(details) > 1
    for expected in (*details, "none → small", "50 tokens in, 0 out, $10.0000"):
        assert result.stdout.count(expected) == 1


def test_cause_summary_supports_every_cause(regression_runs):
    bundle = open_bundle(regression_runs[1].bundle)
    degraded_cases = bundle.scorecard.diagnosis.worse
    degraded_cases.cases = [
        degraded_cases.cases[0].model_copy(update={"cause": cause}) for cause in get_args(Cause)
    ]
    degraded_cases.total = 70
    assert "of 70 cases, 1 ended in an error, 1 " in render_text(bundle.manifest, bundle.scorecard)


@pytest.mark.slow
@pytest.mark.parametrize("width", [40, 80, 200])
def test_wrapped_report_fits_width_and_keeps_all_words(regression_runs, width):
    bundle = open_bundle(regression_runs[1].bundle)
    output = click.unstyle(render_text(bundle.manifest, bundle.scorecard, width=width))
    assert max(map(len, output.splitlines())) <= width
    words = [
        set(re.findall(r"[\w.]+", text))
        for text in (regression_runs[1].stdout.split("To see the")[0], output)
    ]
    assert words[0] - words[1] <= {"Cause"}


@pytest.mark.slow
@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_terminal_report_is_coloured_unless_no_color_is_set(project, regression_runs, no_color, coloured):
    reader, writer = pty.openpty()
    project.spawn_cli(
        "report", regression_runs[1].bundle, stdout=writer, env={"NO_COLOR": no_color, "TERM": "xterm"}
    ).communicate()
    output = os.read(reader, 1000)
    for descriptor in (reader, writer):
        os.close(descriptor)
    assert b"BLOCK" in output
    assert (b"\x1b[31m" in output) == coloured


@pytest.mark.slow
def test_markdown_fits_max_bytes_and_reports_truncation(project):
    project.write_default_files(60).write_app(wrong=range(40))
    waiver = {"gate": "f1", "reason": "é" * 5000, "owner": "search", "expires": "2999-01-01"}
    passing_gates = [{"id": f"easy-{n}", "metric": "f1", "min": 0} for n in range(40)]
    project.write_policy(
        *passing_gates, {"metric": "f1", "min": 1}, {"metric": "mrr", "min": 1}, waivers=[waiver]
    )
    bundle = open_bundle(project.run_suite("--passes", 1).bundle)
    full_report = render_markdown(bundle.manifest, bundle.scorecard)
    assert "eft out" not in full_report
    for size in [*range(0, 6000, 97), len(full_report.encode()) - 1]:
        summary = render_markdown(bundle.manifest, bundle.scorecard, max_bytes=size)
        assert len(summary.encode()) <= size
        assert summary.count("<details>") == summary.count("</details>")
        if size > 150:
            assert summary.startswith("## ❌ raghelm: block")
            assert "eft out to fit" in summary
        if size > 4000:
            assert "| ❌ block | `mrr` |" in summary
            assert "cases.jsonl:1" in summary


def test_user_text_is_escaped_in_markdown(project, injection_run):
    summary = project.run_cli("report", injection_run.bundle, "--format", "markdown").stdout
    tokens = parse_inline_tokens(summary)
    assert {token.type for token in tokens} == {"text", "code_inline", "html_inline"}
    assert {token.content for token in tokens if token.type == "html_inline"} == {"<sub>", "</sub>"}
    assert not [
        token.content for token in tokens if token.type == "text" and GITHUB_MARKUP.search(token.content)
    ]
    assert sanitize_line(INJECTION_TEXT) in [token.content for token in tokens if token.type == "code_inline"]
    assert "<img" not in MARKDOWN.render(summary)


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [["explain"], *(["report", "--format", name] for name in ("text", "markdown", "html", "junit"))],
    ids=lambda command: command[-1],
)
def test_user_text_cannot_inject_terminal_or_runner_commands(project, injection_run, command):
    output = injection_run.stdout + project.run_cli(*command, injection_run.bundle).stdout
    assert output.count("@team") > injection_run.stdout.count("@team") > 0
    assert not re.search(r"[\x1b\u202e]|##\[|^\s*::", output, re.M)


def test_escaped_random_text_renders_literally():
    fragments = [
        *"`*_~[]()<>&|#@!$\\-+=:.,'\" ",
        "  ",
        "``",
        "1",
        "a",
        "é",
        "1.",
        "www.",
        "http://",
        "&lt;",
        "GH-1",
    ]
    rng = random.Random(0)
    for _ in range(1500):
        if not (text := sanitize_line("".join(rng.choices(fragments, k=rng.randint(1, 9))))):
            continue
        assert [token.content for token in parse_inline_tokens(f"x {format_code_span(text)}")] == ["x ", text]
        blocks = MARKDOWN.parse(escape_markdown(text))
        assert [token.type for token in blocks] == ["paragraph_open", "inline", "paragraph_close"], text
        tokens = blocks[1].children
        assert {token.type for token in tokens} <= {"text", "code_inline"}, text
        assert not any(GITHUB_MARKUP.search(token.content) for token in tokens if token.type == "text"), text
        rendered_text = "".join(token.content for token in tokens)
        assert re.sub("[` ]", "", rendered_text) == re.sub("[` ]", "", text), json.dumps(text)


def test_html_report_plots_changes_without_external_requests(project, regression_runs, open_browser):
    project.write_config({"python": "app:answer", "name": "<script>document.title = 1</script>"})
    project.write_policy(
        {"metric": "exact_match", "min": 0, "max_regression": 0.1},
        {"metric": "f1", "max_regression": 0.5},
        {"metric": "error_rate", "max_regression": 0.1},
    )
    bundle = project.run_suite("--baseline", regression_runs[0].bundle).bundle
    project.run_cli("report", bundle, "--format", "html", "--out", "out/report.html")
    url, requests, backgrounds = (project.path / "out/report.html").as_uri(), [], set()
    with open_browser() as browser:
        page = browser.new_page(viewport={"width": 400, "height": 800})
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url)
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert page.locator("h1").inner_text() == "Block"
        assert page.locator("script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        blocked, passed, unchanged = (
            [plot.locator(selector).bounding_box()["x"] for selector in ("circle", ".threshold", ".zero")]
            for plot in page.locator("svg").all()
        )
    assert blocked[0] < blocked[1] < blocked[2]
    assert passed[1] < passed[0] < passed[2]
    assert unchanged[1] < unchanged[0] == pytest.approx(unchanged[2], abs=7)
    assert requests == [url]
    assert len(backgrounds) == 2
