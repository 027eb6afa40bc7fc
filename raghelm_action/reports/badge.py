"""The badge, as SVG and as JSON for a shields.io endpoint."""

import json
import unicodedata
from dataclasses import dataclass
from datetime import UTC, datetime
from html import escape

from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.contracts.scorecard import ReadinessScorecard
from raghelm_action.gate.badge_eligibility import NOT_INTACT, find_badge_blockers

# Hex values for the shields.io colour names, dark enough for white text to be legible.
_HEX_COLORS = {"brightgreen": "#1f883d", "red": "#cf222e", "orange": "#b35900", "lightgrey": "#6e7781"}
_COLORS = {"ship": "brightgreen", "block": "red", NOT_INTACT: "red", "review": "orange"}
_MAX_LABEL_LENGTH = 48
_PADDING = 6


@dataclass(frozen=True)
class Badge:
    message: str
    release_candidate: str | None = None
    # Set if the badge covers only this suite or config of the target.
    scope: str = ""

    @property
    def label(self) -> str:
        text = f"raghelm {self.release_candidate or ''}".strip()[:_MAX_LABEL_LENGTH]
        return _replace_unprintable(f"{text} ({self.scope[:_MAX_LABEL_LENGTH]})" if self.scope else text)

    @property
    def color(self) -> str:
        return _COLORS.get(self.message, "lightgrey")

    def to_shields_json(self) -> dict[str, object]:
        return {"schemaVersion": 1, "label": self.label, "message": self.message, "color": self.color}

    def to_svg(self) -> str:
        message = _replace_unprintable(self.message)
        label_width, message_width = _estimate_width(self.label), _estimate_width(message)
        title = escape(f"{self.label}: {message}")
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{label_width + message_width}" '
            'height="20" role="img" '
            f'aria-label="{title}"><title>{title}</title>'
            f'<rect width="{label_width + 6}" height="20" rx="3" fill="#444d56"/>'
            f'<path d="M{label_width} 0h{message_width - 3}a3 3 0 0 1 3 3v14a3 3 0 0 1-3 3H{label_width}z" '
            f'fill="{_HEX_COLORS[self.color]}"/>'
            '<g fill="#fff" font-family="Verdana,DejaVu Sans,sans-serif" font-size="11">'
            f"{_render_text_element(self.label, 0)}"
            f"{_render_text_element(message, label_width)}</g></svg>"
        )


def render_badge(manifest: RAGRunManifest, scorecard: ReadinessScorecard) -> str:
    return _build_badge(manifest, scorecard).to_svg()


def render_shields(manifest: RAGRunManifest, scorecard: ReadinessScorecard) -> str:
    return json.dumps(_build_badge(manifest, scorecard).to_shields_json())


def _build_badge(manifest: RAGRunManifest, scorecard: ReadinessScorecard) -> Badge:
    blockers, suite = find_badge_blockers(manifest, scorecard, datetime.now(UTC)), manifest.eval.suite
    return Badge(
        blockers[0].label if blockers else "ship", scope="" if suite == "default" else f"suite {suite}"
    )


def _replace_unprintable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _render_text_element(text: str, x_offset: int) -> str:
    # `textLength` makes the text fit in any font that the viewer substitutes.
    length = _estimate_width(text) - 2 * _PADDING
    return (
        f'<text x="{x_offset + _PADDING}" y="14" textLength="{length}" lengthAdjust="spacingAndGlyphs">'
        f"{escape(text)}</text>"
    )


def _estimate_width(text: str) -> int:
    """Return the approximate width in pixels of `text` in 11 px Verdana, including the padding."""

    def get_character_width(character: str) -> float:
        if character in "mwMW" or unicodedata.east_asian_width(character) in "WF":
            return 10.5
        return 3.9 if character in " fijlrtI.,:-" else 6.8

    return round(sum(map(get_character_width, text))) + 2 * _PADDING
