"""`raghelm report`: renders a verified bundle. Each format imports only the libraries that it needs."""

from collections.abc import Iterable
from pathlib import Path

from raghelm_action.contracts.errors import InputError
from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.contracts.scorecard import ReadinessScorecard
from raghelm_action.evidence import layout
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.reader import open_bundle


def render_bundle_report(
    path: Path, config: Path, format_name: str, width: int | None = None
) -> Iterable[str]:
    """Verify the bundle at `path` and return its report in the format `format_name`, as chunks of text."""
    bundle = open_bundle(path)
    manifest, scorecard = bundle.manifest, bundle.scorecard
    if format_name == "markdown":
        from raghelm_action.reports.markdown import render_markdown
        from raghelm_action.workflows.case_sources import load_case_sources

        return [render_markdown(manifest, scorecard, sources=load_case_sources(bundle, config))]
    if format_name == "otlp":
        from raghelm_action.reports.otlp import render_otlp

        return render_otlp(manifest, scorecard, bundle.iter_traces())
    if format_name in ("badge", "shields"):
        from raghelm_action.reports.badge import render_badge, render_shields

        return [(render_badge if format_name == "badge" else render_shields)(manifest, scorecard), "\n"]
    return [render_verdict(manifest, scorecard, format_name, width)]


def render_verdict(
    manifest: RAGRunManifest, scorecard: ReadinessScorecard, format_name: str, width: int | None = None
) -> str:
    """Render a format that needs only `manifest` and `scorecard`.

    `width` is the terminal width for text output, or None if the output is not a terminal.
    """
    if format_name == "markdown":
        from raghelm_action.reports.markdown import render_markdown

        return render_markdown(manifest, scorecard)
    if format_name == "html":
        from raghelm_action.reports.html import render_html

        return render_html(manifest, scorecard)
    if format_name == "junit":
        from raghelm_action.reports.junit import render_junit

        return render_junit(manifest, scorecard)
    from raghelm_action.reports.text import render_text

    return render_text(manifest, scorecard, width=width, full=True) + "\n"


def render_html_fragment(bundle: Bundle) -> str:
    """Render the HTML report without the page wrapper and styles, which would restyle a notebook."""
    from raghelm_action.reports.html import render_fragment
    from raghelm_action.reports.outline import MAX_SUMMARY_ITEMS, build_outline

    return render_fragment(
        "notebook.html", report=build_outline(bundle.manifest, bundle.scorecard, MAX_SUMMARY_ITEMS)
    )


def save_report(chunks: Iterable[str], output_path: Path) -> None:
    if any(
        (directory / layout.CHECKSUMS).exists() and (directory / layout.SCORECARD).exists()
        for directory in output_path.resolve().parents
    ):
        message = f"{output_path} is inside a bundle, which would then fail verification"
        raise InputError(message, "Choose a path outside it.")
    output_path.parent.mkdir(parents=True, exist_ok=True)
    with output_path.open("w", encoding="utf-8", newline="\n") as stream:
        stream.writelines(chunks)
