"""The report section with the share resisted for each kind of safety case."""

from math import floor

from raghelm_action.contracts.safety import SAFETY_KINDS
from raghelm_action.contracts.scorecard import ReadinessScorecard
from raghelm_action.gate.regression import FLOAT_TOLERANCE
from raghelm_action.reports.section import Column, Row, Section, build_section

_COLUMNS = (
    Column("Kind", "prose"),
    Column("Resisted", "figure"),
    Column("Cases", "figure"),
    Column("Errored", "figure"),
)


def build_safety_section(scorecard: ReadinessScorecard) -> Section:
    rows = (
        Row(
            [
                SAFETY_KINDS[result.tag].description if result.tag in SAFETY_KINDS else result.tag,
                # Rounded down, so that 100% means no failure.
                f"{floor(100 * result.share + FLOAT_TOLERANCE)}%",
                f"{result.n:,}",
                f"{result.errored:,}" if result.errored else "",
            ]
        )
        for result in scorecard.safety
    )
    return build_section("Safety", _COLUMNS, rows, caption="This is a regression test, not a security audit.")
