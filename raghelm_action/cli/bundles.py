"""Commands that verify, report, explain, merge and prune bundles, and print the JSON Schemas."""

import json
from datetime import timedelta
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from raghelm_action.cli.options import (
    BUNDLE,
    MODE,
    PATH,
    VERDICT_FORMATS,
    build_format_option,
    bundle_argument,
    config_option,
    json_option,
    out_option,
)
from raghelm_action.cli.output import get_terminal_width, print_new_bundle, print_warning, write_output

_DEFAULT_RETENTION_DAYS = 14
# Maps a schema name to its module in `contracts` and its model class.
SCHEMAS = {
    "config": ("config", "Config"),
    "policy": ("policy", "Policy"),
    "manifest": ("manifest", "RAGRunManifest"),
    "scorecard": ("scorecard", "ReadinessScorecard"),
    "trace": ("trace", "TraceRecord"),
    "summary": ("scorecard", "EvalSummary"),
    "base": ("base_rules", "BaseRules"),
    "reference": ("reference", "Reference"),
    "approval": ("base_rules", "Approval"),
    "calibration": ("calibration", "CalibrationRecord"),
    "application": ("application", "GenAIApplication"),
}


@click.command()
@click.argument("bundle", type=PATH, default="latest")
@config_option
@click.option("--sha", help="The commit that the evidence must be of; 7 characters or more.")
@click.option("--require-mode", type=MODE, help="The mode that the evidence must have.")
@click.option("--policy", type=PATH, help="The policy that the verdict must have been decided under.")
@click.option("--ignore-age", is_flag=True, help="Accept production evidence past its max_age.")
@json_option
def verify(bundle: Path, config: Path, as_json: bool, **expected: Any) -> None:
    """Check a bundle's hashes and derive its verdict again.

    Exits with the verdict's code, or with 1 and each problem.

    \b
    Example:
      raghelm verify evidence/ --sha "$(git rev-parse HEAD)" --require-mode production
    """
    from raghelm_action.cli.output import print_verdict
    from raghelm_action.contracts.errors import EvidenceError
    from raghelm_action.workflows.verify import resolve_and_verify_bundle

    try:
        verified_bundle = resolve_and_verify_bundle(bundle, config, **expected)
    except EvidenceError as error:
        if as_json:
            click.echo(json.dumps({"verified": False, "decision": None, "problems": error.reasons}, indent=2))
        raise
    digest = verified_bundle.manifest_sha256
    if as_json:
        result: dict[str, object] = {
            "verified": True,
            "decision": verified_bundle.scorecard.decision,
            "problems": [],
        }
        click.echo(json.dumps(result | {"manifest_sha256": digest}, indent=2))
    else:
        print_verdict(verified_bundle.manifest, verified_bundle.scorecard, as_json=False)
        click.echo(f"Verified: the hashes match and the traces give this verdict. Manifest SHA-256: {digest}")
    raise click.exceptions.Exit(verified_bundle.exit_code)


@click.command()
@bundle_argument
@config_option
@build_format_option(*VERDICT_FORMATS, "otlp", "badge", "shields")
@out_option
def report(bundle: Path, config: Path, format_name: str, out: Path | None) -> None:
    """Verify a bundle and write its report.

    Exits 0 whatever the verdict, and 1 if the bundle fails verification.

    \b
    Example:
      raghelm report evidence/ --format html --out report.html
    """
    from raghelm_action.workflows.report import render_bundle_report

    write_output(
        render_bundle_report(bundle, config, format_name, None if out else get_terminal_width()), out
    )


@click.command()
@click.argument("bundle", default="latest")
@click.argument("case", required=False)
@click.option(
    "--limit",
    type=click.IntRange(1),
    default=3,
    show_default=True,
    help="The maximum number of cases to show without CASE.",
)
@click.option("--baseline", type=BUNDLE, help="Compare with this, not its own baseline.")
@click.option("--full", is_flag=True, help="Do not truncate long text.")
@config_option
def explain(
    bundle: str, case: str | None, limit: int, baseline: Path | None, full: bool, config: Path
) -> None:
    """Show a case's query, expected values and answers, beside the baseline's.

    BUNDLE is the latest run unless given. With no CASE, shows those that got worse or scored worst. The text
    comes from .raghelm/private beside the config, so do not publish the output.

    \b
    Examples:
      raghelm explain
      raghelm explain refund-window
    """
    from raghelm_action.reports.explanation import render_explanation
    from raghelm_action.workflows.explain import explain_bundle
    from raghelm_action.workflows.latest import LATEST, resolve_bundle_path

    path = Path(bundle)
    if case is None and path != LATEST and "/" not in bundle and not path.exists():
        path, case = LATEST, bundle
    result = explain_bundle(resolve_bundle_path(path, config), case, limit, config, baseline)
    for explanation in result.cases:
        click.echo(render_explanation(explanation, width=get_terminal_width(), full=full) + "\n")
    for remark in result.remarks:
        print_warning(remark)


@click.command()
@click.argument("shards", type=PATH, nargs=-1, required=True, metavar="SHARD...")
@click.option("--out", type=PATH, metavar="DIR", required=True, help="Where to write the bundle.")
@json_option
def merge(shards: tuple[Path, ...], out: Path, as_json: bool) -> None:
    """Join the shards of one run into a verdict.

    \b
    Example:
      raghelm merge shards/* --out evidence
    """
    from raghelm_action.workflows.merge import merge_shards

    bundle = merge_shards(shards, out)
    print_new_bundle(bundle, as_json)
    raise click.exceptions.Exit(bundle.exit_code)


@click.command()
@config_option
@click.option(
    "--days",
    type=click.FloatRange(0, 36500),
    help=f"Keep this many days. With no option, {_DEFAULT_RETENTION_DAYS}.",
)
@click.option(
    "--max-mb", type=click.IntRange(0), help="Delete the oldest until this many megabytes are left."
)
@click.option("--dry-run", is_flag=True, help="List what would be deleted, and delete nothing.")
def prune(config: Path, days: float | None, max_mb: int | None, dry_run: bool) -> None:
    """Delete old private text and local runs.

    Keeps each branch's baseline, reference and last release, and any bundle that --out put elsewhere.

    \b
    Example:
      raghelm prune --days 7 --max-mb 200
    """
    from raghelm_action.metrics.formatting import format_count
    from raghelm_action.workflows import prune as prune_workflow

    days = _DEFAULT_RETENTION_DAYS if days is None and max_mb is None else days
    max_age, max_size = (
        None if days is None else timedelta(days),
        None if max_mb is None else max_mb * prune_workflow.MB,
    )
    result = prune_workflow.prune_runs(config, max_age, max_size, dry_run=dry_run)
    for removal in result.removed if dry_run else ():
        click.echo(removal.path)
    freed_mb = sum(removal.size for removal in result.removed) / prune_workflow.MB
    verb, items = "Would delete" if dry_run else "Deleted", format_count(len(result.removed), "item")
    click.echo(
        f"{verb} {items} ({freed_mb:,.1f} MB), which leaves "
        f"{result.remaining_size / prune_workflow.MB:,.1f} MB."
    )


@click.command()
@click.argument("name", type=click.Choice(list(SCHEMAS)))
def schema(name: str) -> None:
    """Print the JSON Schema of a file that raghelm reads or writes.

    \b
    Example:
      raghelm schema policy > policy.schema.json
    """
    module_name, model_name = SCHEMAS[name]
    json_schema = getattr(
        import_module(f"raghelm_action.contracts.{module_name}"), model_name
    ).model_json_schema()
    click.echo(
        json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **json_schema}, indent=2)
    )
