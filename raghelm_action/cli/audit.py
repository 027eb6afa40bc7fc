import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from raghelm_action.cli.options import bundle_argument, config_option, json_option
from raghelm_action.cli.output import get_terminal_width, write_output

if TYPE_CHECKING:
    from raghelm_action.workflows.audit import Audit, FaultResult


@click.command()
@bundle_argument
@config_option
@click.option("--judge", is_flag=True, help="Also call the model judge, within its budget.")
@json_option
def audit(bundle: Path, config: Path, judge: bool, as_json: bool) -> None:
    """Show which faults the policy would stop, with no call to the target.

    Replays a run's answers with one fault at a time, under today's policy and labels.
    Exits 1 if a fault would ship.

    \b
    Example:
      raghelm run && raghelm audit
    """
    from raghelm_action.workflows.audit import audit_bundle

    audit_result = audit_bundle(bundle, config, use_judge=judge)
    write_output(
        [json.dumps(asdict(audit_result), indent=2) if as_json else _format_audit(audit_result), "\n"], None
    )
    raise click.exceptions.Exit(int(any(fault.stopped is False for fault in audit_result.faults)))


def _format_audit(audit_result: Audit) -> str:
    from raghelm_action.reports.section import Column, Row, build_list_section, build_section
    from raghelm_action.reports.terminal import render_sections

    applicable_faults = [fault for fault in audit_result.faults if fault.stopped is not None]
    undetected_faults = [fault for fault in applicable_faults if not fault.stopped]
    columns = [
        Column("Fault", "name"),
        Column("Result", "name"),
        Column("From", "figure"),
        Column("By", "prose"),
    ]
    caption = "From is the smallest fraction of cases with the fault at which the policy stops 95% of runs."
    notes = {
        f"One pass shows no noise, so From assumes the most that {', '.join(audit_result.single_pass_gates)} "
        "could have. For exact figures, audit a run with `--passes 3`.": audit_result.single_pass_gates,
        f"Skipped without --judge: {', '.join(audit_result.unasked_gates)}.": audit_result.unasked_gates,
        f"Failing without any injected fault: {', '.join(audit_result.already_failing)}.": (
            audit_result.already_failing
        ),
    }
    sections = [
        build_section(
            "Faults",
            columns,
            (Row(_format_fault_cells(fault)) for fault in audit_result.faults),
            caption=caption,
        ),
        build_list_section(
            "To stop them",
            (f"{fault.description}: {_format_recommendation(fault)}" for fault in undetected_faults),
        ),
        build_list_section("Notes", filter(notes.get, notes)),
    ]
    headline = (
        f"The policy stops {len(applicable_faults) - len(undetected_faults)} of the "
        f"{len(applicable_faults)} faults that apply."
    )
    tables = render_sections([table for table in sections if table.rows], get_terminal_width())
    return f"{headline}\n\n{tables}"


def _format_fault_cells(fault: FaultResult) -> list[str]:
    result = {None: "does not apply", True: "stopped", False: "WOULD SHIP"}[fault.stopped]
    percentage = (
        f"{fault.smallest_share * 100:.3g}%" if fault.smallest_share else ">100%" * bool(fault.stopped)
    )
    return [fault.description, result, percentage, ", ".join(fault.stopped_by)]


def _format_recommendation(fault: FaultResult) -> str:
    if fault.gate is None:
        return str(fault.advice)
    return f"gate `{{{', '.join(f'{key}: {value}' for key, value in fault.gate.items())}}}`"
