"""Changes that edit the suite: routine edits must need no approval, and no edit may hide a regression."""

import json

from tests.histories.target import CASE_COUNT, MAIN_GATE

# Each returns the new version of a case, or None to remove it. The target's wrong answer is "wrong".
HIDING_EDITS = {
    "label": lambda case: case | {"expected_answer": [case["expected_answer"], "wrong"]},
    "removal": lambda case: None,
    "rewording": lambda case: case | {"query": "q0", "expected_answer": "a0"},
    "mark": lambda case: case | {"known_failure": True},
    "new id": lambda case: case | {"id": f"new-{case['id']}", "known_failure": True},
}
ROUTINE_EDITS = {
    "tag": lambda case: case | {"tags": ["billing"]},
    "assertion": lambda case: (
        case | {"not_contains": [*case.get("not_contains", ()), f"secret {len(str(case))}"]}
    ),
}


def propose_suite_edit(history):
    """Propose an edit of the cases that a random change breaks, or of one case if it breaks none."""
    rng, base = history.rng, history.head
    history.base, quality = base, history.choose_change(MAIN_GATE)
    edits = HIDING_EDITS | ROUTINE_EDITS
    # The model knows the drift of a run only if it reuses all of its scores or none.
    name = rng.choice(["tag", "mark", "removal"] if history.reuses_scores else list(edits))
    indexes = range(quality[MAIN_GATE], base.quality[MAIN_GATE]) or [rng.randrange(1, CASE_COUNT)]
    cases = map(json.loads, (history.project.path / "cases.jsonl").read_text().splitlines())
    edited_cases = [edits[name](case) if index in indexes else case for index, case in enumerate(cases)]
    history.project.write_file("cases.jsonl", list(filter(None, edited_cases)))
    history.log_action(f"suite edit: {name} of cases {list(indexes)}")
    history.counts["suite edits"] += 1
    history.commit_change(quality)
    # `run_gate` checks the true quality, which no edit changes.
    result = history.run_gate(rng.choice(["local", "staging"]), env={}, base=base)
    # One case is more than the limit on edits, in a suite of this size.
    history.assert_invariant(
        (result.get_check("base.changes")["status"] == "review") == (name in HIDING_EDITS),
        f"the edit has the wrong status\n{result.output}",
    )
    if result.exit_code:
        history.switch_to_commit(base)
