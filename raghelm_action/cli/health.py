import json
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

import click

from raghelm_action.cli.options import config_option, json_option
from raghelm_action.cli.output import get_terminal_width, print_warning, write_output

if TYPE_CHECKING:
    from raghelm_action.workflows.health.findings import Finding, SuiteHealth

_MAX_LISTED_FINDINGS = 10
_TITLES_AND_HINTS = {
    "unsatisfiable": ("Unsatisfiable", "No response can pass. Correct the case."),
    "contradictory": ("Contradictory", "Remove or correct the wrong case."),
    "stale_quote": ("Stale quotes", "Update `relevant_text`, or restore the text."),
    "always_failing": ("Always failing", "Fix the application or the case, or mark it `known_failure`."),
    "flaky": ("Flaky", "`raghelm explain ID` shows the answers."),
    "known_failure_passes": ("Known failures that pass", "Remove `known_failure`."),
    "duplicate": ("Duplicates", "Each counts more than once. Merge them."),
    "uncovered_document": ("Documents that no case covers", "`raghelm generate` writes cases for them."),
}


@click.command()
@config_option
@json_option
def cases(config: Path, as_json: bool) -> None:
    """List flaky, failing, duplicate and broken cases, and documents that no case covers.

    Reads the suite, the corpus and recent runs, and makes no call. Exits 0 whatever it finds.

    \b
    Example:
      raghelm run --passes 3 && raghelm cases
    """
    from raghelm_action.workflows.health.main import check_suite_health

    health = check_suite_health(config, print_warning)
    write_output(
        [json.dumps(health, default=vars, indent=2) if as_json else _format_health(health), "\n"], None
    )


def _format_health(health: SuiteHealth) -> str:
    from copy import replace

    from raghelm_action.metrics.formatting import format_count
    from raghelm_action.reports.section import build_list_section
    from raghelm_action.reports.terminal import render_sections

    sections = []
    for kind, group in groupby(health.findings, attrgetter("kind")):
        findings, (title, hint) = list(group), _TITLES_AND_HINTS[kind]
        section = build_list_section(title, map(_format_finding, findings[:_MAX_LISTED_FINDINGS]))
        sections.append(replace(section, omitted_count=len(findings[_MAX_LISTED_FINDINGS:]), caption=hint))
    if health.not_checked:
        sections.append(build_list_section("Not checked", health.not_checked))
    headline = (
        f"{format_count(len(health.findings), 'finding')} in {format_count(health.case_count, 'case')} "
        f"and {format_count(len(health.run_ids), 'run')}."
    )
    if any(section.omitted_count for section in sections):
        headline += " --json lists all."
    return f"{headline}\n\n{render_sections(sections, get_terminal_width())}".rstrip()


def _format_finding(finding: Finding) -> str:
    from raghelm_action.metrics.formatting import format_truncated_list

    if not finding.case_ids:
        return finding.locations[0]
    names = list(map("{} ({})".format, finding.case_ids, finding.locations, strict=True))
    return f"{format_truncated_list(names)}: {finding.reason}"
