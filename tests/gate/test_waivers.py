"""A waiver covers the drop that it was written for, and `raghelm waive` writes one."""

from datetime import UTC, datetime, timedelta

import pytest
import yaml

from raghelm_action.files.yaml_editing import append_list_items
from tests.support.main_branch import GATE, get_level, get_outcome

WAIVER = {"gate": "exact_match", "reason": "A cheaper model", "owner": "ml"}
EXPIRING_WAIVER = WAIVER | {"expires": datetime.now(UTC).date() + timedelta(days=30)}
ITEM = "{gate: g, value: 1}"


@pytest.mark.slow
@pytest.mark.parametrize("gate", [GATE, {"metric": "exact_match", "min": 0.98}], ids=["regression", "min"])
def test_waiver_without_value_covers_only_its_first_drop(branch, gate):
    branch.project.write_policy(gate)
    branch.commit()
    branch.run("--passes", 2)
    branch.project.write_policy(gate, waivers=[EXPIRING_WAIVER])
    branch.commit(range(5))
    before_recording = branch.propose(range(100))
    assert (before_recording.exit_code, "has no `value`" in before_recording.stdout) == (3, True)
    assert branch.run("--passes", 2).exit_code == 0
    assert branch.propose().exit_code == 0
    assert get_outcome(branch.propose(range(100))) == (1, "regressed")
    assert get_outcome(branch.propose(range(8))) == (1, "regressed")
    assert branch.push(range(20)).exit_code != 0


@pytest.mark.slow
def test_waiver_covers_down_to_its_value_until_recovery(branch):
    branch.run("--passes", 2)
    branch.project.write_policy(GATE, waivers=[WAIVER | {"value": 0.9}])
    proposal = branch.propose(range(10))
    assert (proposal.exit_code, proposal.get_check("base.changes")["changes"][0]["after"]) == (3, "0.9")
    branch.project.write_policy(GATE, waivers=[WAIVER | {"value": 0.9}])
    assert branch.push().exit_code == 0
    too_low = branch.propose(range(11))
    assert (too_low.exit_code, "accepts no worse than 0.900" in too_low.stdout) == (1, True)
    release = branch.push(range(10), mode="production")
    assert (release.exit_code, release.get_check("exact_match")["waived_value"]) == (0, 0.9)
    assert branch.project.run_cli("verify", release.bundle, "--require-mode", "production").exit_code == 0
    assert get_level(branch.push([])) == 0.9
    relapse = branch.propose(range(10))
    assert (relapse.exit_code, "was for an earlier drop" in relapse.stdout) == (1, True)
    assert "already has this waiver" in branch.waive().stderr


@pytest.mark.slow
def test_waive_keeps_comments_encoding_and_line_endings(branch):
    project = branch.project
    original = (
        "\ufeff# Our gates\r\ngates:\r\n  - {metric: exact_match, min: 0.9}  # why\r\n"
        "  - {id: 'few: right', metric: f1, max: 0.5}\r\n# The end"
    )
    path = project.write_file("raghelm.policy.yaml", original.encode())
    project.write_file(
        "cases.jsonl", "".join((project.path / "cases.jsonl").read_text().splitlines(True)[:3])
    )
    blocked = branch.push([0])
    assert blocked.exit_code == 1
    assert project.run_cli("waive", "--reason", " ").exit_code == 2
    assert branch.waive('Café: "no" #1\nand more').exit_code == 0
    lines = [
        "waivers:",
        "  - {gate: exact_match, value: 0.6666, reason: 'Café: \"no\" #1 and more', owner: ml}",
        "  - {gate: 'few: right', value: 0.6667, reason: 'Café: \"no\" #1 and more', owner: ml}",
    ]
    assert path.read_bytes().decode() == original.replace("# The end", "\r\n".join([*lines, "# The end"]))
    assert branch.push().exit_code == 0
    assert "no failing gate" in branch.waive().stderr

    markdown = project.run_cli("report", blocked.bundle, "--format", "markdown").stdout
    path.write_text(original + "\n" + markdown.split("```\n")[1], encoding="utf-8")
    assert branch.push().exit_code == 0


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a: 1", f"a: 1\nwaivers:\n  - {ITEM}\n"),
        ("---\n  a: [1]\n...\n", f"---\n  a: [1]\n  waivers:\n    - {ITEM}\n...\n"),
        ("a: |\n  text\n# end\n", f"a: |\n  text\nwaivers:\n  - {ITEM}\n# end\n"),
        ("waivers: []  # none\na: 1\n", f"waivers: [{ITEM}]  # none\na: 1\n"),
        ("waivers: [\n  {a: 1},  # one\n]\n", f"waivers: [\n  {{a: 1}}, {ITEM},  # one\n]\n"),
        ("waivers:\n- a: 1  # one\n\n# b\nb: 2\n", f"waivers:\n- a: 1  # one\n- {ITEM}\n\n# b\nb: 2\n"),
        (
            "waivers:\n  # a-b\n    -\n      a: >\n        x\n",
            f"waivers:\n  # a-b\n    -\n      a: >\n        x\n    - {ITEM}\n",
        ),
        ("a: &x {b: 1}\nwaivers:\n  - *x\n", f"a: &x {{b: 1}}\nwaivers:\n  - *x\n  - {ITEM}\n"),
        ("a: {waivers: [1]}\nb: waivers\n", f"a: {{waivers: [1]}}\nb: waivers\nwaivers:\n  - {ITEM}\n"),
        ('{"é": "😀"}\n', f'{{"é": "😀", waivers: [{ITEM}]}}\n'),
    ],
)
def test_append_list_items_changes_nothing_else(text, expected):
    assert append_list_items(text, "waivers", [yaml.safe_load(ITEM)]) == expected


def test_waiver_needs_value_or_expiry(project):
    project.write_default_files().write_policy(GATE, waivers=[WAIVER])
    assert "Add `value` or `expires`" in project.run_suite().stderr


@pytest.mark.slow
@pytest.mark.parametrize("waiver", [EXPIRING_WAIVER, WAIVER | {"value": 0.5}], ids=["expires", "value"])
def test_waiver_of_base_does_not_replace_a_baseline(branch, waiver):
    branch.project.write_policy(GATE, waivers=[waiver])
    branch.commit()
    assert get_outcome(branch.propose(range(40))) == (3, "not_compared")
