"""Checks that the manual is consistent with the code."""

import re
import shlex

import click
import pytest

from raghelm_action.cli.main import main
from raghelm_action.contracts.config import Config
from raghelm_action.contracts.policy import Policy
from raghelm_action.files.source import SourceFile
from raghelm_action.files.validation import validate_document
from raghelm_action.files.yaml_document import read_yaml
from raghelm_action.metrics.catalog import EXAMPLE_NAMES, is_valid_metric
from tests.docs import reference
from tests.support.manual import read_code_blocks
from tests.support.project import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*/README.md")])
MANUAL = "\n".join(page.read_text() for page in PAGES)
parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def test_generated_reference_is_up_to_date():
    assert reference.PAGE_PATH.read_text() == reference.render_reference(), (
        "run `python -m tests.docs.reference`"
    )


def test_documented_configs_and_policies_are_valid(tmp_path):
    models = {"# raghelm.yaml": Config, "# raghelm.policy.yaml": Policy}
    yaml_blocks = [
        (page, block)
        for page in PAGES
        for block in read_code_blocks(page, "yaml")
        if block.split("\n")[0] in models
    ]
    assert len(yaml_blocks) > 10
    for page, block in yaml_blocks:
        (tmp_path / "block").write_text(block)
        loaded = validate_document(
            read_yaml(SourceFile(tmp_path / "block", page.name)), models[block.split("\n")[0]]
        )
        assert all(map(is_valid_metric, getattr(loaded, "metrics", [])))


def test_documented_command_lines_parse():
    text = "".join(block for page in PAGES for block in read_code_blocks(page, "sh")).replace("\\\n", " ")
    lines = re.findall(
        r"(?:^|&& |; )(?:\w+=\S+ )*raghelm (.+?)(?= +#| &&|;| [>|] | &$|$)", text, re.MULTILINE
    )
    assert len(lines) > 20
    for line in lines:
        command, args = main, shlex.split(line)
        while isinstance(command, click.Group) and not args[0].startswith("-"):
            command = command.get_command(None, args.pop(0))
            assert command, line
        command.make_parser(click.Context(command)).parse_args(args)


@parametrize_pages
def test_relative_links_and_anchors_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_manual_lists_every_page_command_and_metric():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in ROOT.glob("docs/**/*.md") if f"({page.relative_to(ROOT)})" not in readme] == []
    assert [name for name in main.list_commands(None) if f"raghelm {name}" not in MANUAL] == []
    generic_metric_names = [re.sub(r"(?<=[@^])\d+", "k", name) for name in EXAMPLE_NAMES]
    assert [name for name in generic_metric_names if f"`{name}`" not in MANUAL] == []
