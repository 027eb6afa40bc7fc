"""The lines of a policy that would accept a run's failing gates."""

from collections.abc import Iterable
from typing import Any

from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.contracts.policy import Waiver
from raghelm_action.contracts.scorecard import ReadinessScorecard
from raghelm_action.files.yaml_editing import format_flow_mapping
from raghelm_action.gate.waiver_proposals import propose_waivers
from raghelm_action.reports.escaping import sanitize_text
from raghelm_action.reports.section import Column, Row, Section


def dump_waiver(waiver: Waiver) -> dict[str, Any]:
    """Return the keys of `waiver` in the order in which they are written."""
    return {"gate": waiver.gate, "value": waiver.value, "reason": waiver.reason, "owner": waiver.owner}


def format_waiver_lines(waivers: Iterable[Waiver]) -> list[str]:
    """Return the sanitized lines of a `waivers` list that has `waivers`."""
    text = "".join(f"\n  - {format_flow_mapping(dump_waiver(waiver))}" for waiver in waivers)
    return sanitize_text(f"waivers:{text}").split("\n")


def build_waiver_section(manifest: RAGRunManifest, scorecard: ReadinessScorecard) -> Section:
    """Return the section with the lines that `raghelm waive` would add. It has no rows if there are none."""
    waivers = propose_waivers(manifest, scorecard, reason="WHY", owner="WHO")
    return Section(
        "To accept this",
        [Column("", "code")],
        [Row([line]) for line in format_waiver_lines(waivers)] if waivers else [],
        caption="Add these lines to the policy, as `raghelm waive --reason WHY` does, and commit it.",
    )
