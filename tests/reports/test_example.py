import re
import shlex
import shutil

import pytest
import yaml

from tests.support.manual import read_code_blocks
from tests.support.project import ROOT

EXAMPLE_DIRECTORY = ROOT / "examples" / "handbook"


@pytest.fixture
def handbook(project):
    shutil.copytree(
        EXAMPLE_DIRECTORY, project.path, ignore=shutil.ignore_patterns(".raghelm"), dirs_exist_ok=True
    )
    return project


def run_page_commands(project, page):
    """Run each raghelm command in the Markdown file `page`, and return the results."""
    results = []
    for variable, value, command in re.findall(r"^(?:(\w+)=(\w+) )?raghelm (.*)", page.read_text(), re.M):
        environment = {variable: value} if variable else None
        results.append(project.run_cli(*shlex.split(command, comments=True), env=environment))
    return results


@pytest.mark.slow
def test_example_ships_by_default_and_blocks_when_degraded(handbook):
    baseline_result, degraded_result, explain_result, report_result = run_page_commands(
        handbook, EXAMPLE_DIRECTORY / "README.md"
    )
    assert [
        result.exit_code for result in (baseline_result, degraded_result, explain_result, report_result)
    ] == [0, 1, 0, 0]
    assert baseline_result.scorecard["cases"]["total"] >= 40
    assert "demo evidence" in baseline_result.stdout
    assert "synthetic demo data" in baseline_result.stdout
    # The min threshold must block by itself, because `make demo` has no baseline.
    assert "below the minimum" in degraded_result.get_check("ndcg@3")["reason"]
    assert degraded_result.scorecard["diagnosis"]["worse"]["cases"][0]["cause"] == "lost_evidence"
    assert "two weeks" in explain_result.stdout


@pytest.mark.slow
def test_report_reference_commands_exit_as_documented(handbook):
    handbook.run_suite("--out", "last-release")
    handbook.run_suite("--baseline", "last-release", "--out", "evidence", env={"HANDBOOK_DEGRADED": "1"})
    results = run_page_commands(handbook, ROOT / "docs/reference/reports.md")
    assert [result.exit_code for result in results] == [0, 0, 0, 1, 0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("guide", ["audit", "daily"])
def test_guide_output_matches_actual_output(handbook, guide):
    page = ROOT / "docs" / "guides" / f"{guide}.md"
    for block in read_code_blocks(page, "yaml"):
        variants = yaml.safe_dump({"variants": yaml.safe_load(block)["variants"]}, sort_keys=False)
        handbook.write_file("raghelm.yaml", (EXAMPLE_DIRECTORY / "raghelm.yaml").read_text() + variants)
    actual_output = " ".join("".join(result.stdout for result in run_page_commands(handbook, page)).split())
    documented_lines = [
        " ".join(line.split()) for block in read_code_blocks(page, "text") for line in block.splitlines()
    ]
    assert [line for line in documented_lines if line not in actual_output and line != "..."] == []
