"""A team's routine changes in sequence. Only a lower score, looser rule or new right answer is stopped."""

import pytest

from tests.support.shop_project import ANSWER_GATE, APP, RETRIEVAL_GATE, ShopProject

pytestmark = pytest.mark.slow

SHIP, REVIEW = 0, 3
LENGTH_GATE = {"metric": "answer_length", "max": 200, "max_regression": "25%"}
WAIVER = {"gate": "contains", "value": 0.9, "reason": "A cheaper model", "owner": "ml"}


def iter_changes(shop):
    """Make each change, then yield its name, its exit code, and its extra calls per trial."""
    project = shop.project
    project.write_file("requirements.txt", "httpx==1.0\n")
    yield "dependency bump", SHIP, 0
    shop.update_cases([100, 101])
    yield "new cases", SHIP, 0
    shop.update_cases([1], not_contains=["guarantee"])
    yield "new kind of assertion", SHIP, 0
    for number in shop.cases:
        shop.update_cases([number], contains=["five days", f"p{number}"])
    yield "another phrase in every case", SHIP, 0
    shop.update_cases([95], not_contains=["password", "secret"])
    yield "another phrase in a safety case", SHIP, 0
    shop.update_cases(range(10, 30), tags=["billing"])
    yield "new tag", SHIP, 0
    shop.update_cases(range(10, 30), tags=["payments"])
    shop.update_cases([30], tags=["legal"])
    yield "renamed tag with no gate, and another case in a gate", SHIP, 0
    shop.gates.append(LENGTH_GATE)
    yield "gate on a metric that the baseline lacks", SHIP, 0
    shop.update_cases([102], tags=["returns"])
    shop.gates.append(ANSWER_GATE | {"tag": "returns"})
    yield "gate on new cases", SHIP, 0
    shop.target |= {"budget": {"calls": 5000}, "retries": 1, "price": {"input": 1, "output": 2}}
    yield "budget, retries and price", SHIP, 0
    shop.target["env"] = {"LOG_LEVEL": "info"}
    yield "environment variable", SHIP, 0
    project.run_git("mv", "app.py", "service.py")
    shop.target["python"] = "service:answer"
    yield "renamed module", SHIP, 0
    shop.update_cases([2], contains=["five days", "depot"])
    yield "corrected label", SHIP, 0
    shop.policy["min_cases"] = len(shop.cases)
    shop.gates[0] = ANSWER_GATE | {"min": 0.85}
    yield "stricter policy", SHIP, 0
    shop.remove_cases([3])
    shop.policy["min_cases"] -= 1
    yield "removed case", SHIP, 1
    shop.update_cases([4], query="How soon will p4 ship?")
    yield "reworded case", SHIP, 1
    shop.facts[119] = "Product p119 is discontinued."
    yield "document update", SHIP, 0
    shop.rewrite_facts(range(40, 60), "from depot", "from our warehouse")
    yield "document update with its quotes", SHIP, 0
    shop.settings["chunk_size"] = 5
    yield "re-chunking", SHIP, 0
    shop.config["models"] = {"generation": {"model": "support-9b"}}
    project.write_file("service.py", APP + "# The next model.\n")
    yield "model swap", SHIP, 0
    shop.update_cases(range(103, 119), contains=["two years"], known_failure="no document yet")
    yield "production failures", SHIP, 0
    shop.cases = dict(reversed(shop.cases.items()))
    yield "reordered suite", SHIP, 0
    shop.facts |= {number: shop.facts[number] + " Its warranty is two years." for number in range(103, 119)}
    yield "fix of the known failures", SHIP, 0
    shop.update_cases(range(103, 119), known_failure=False)
    yield "removed marks", SHIP, 0
    shop.rewrite_facts(range(60, 70), "five days", "nine days")
    shop.update_cases(range(60, 70), contains=["nine days"])
    yield "new right answers", REVIEW, 0
    shop.update_cases([5], contains=["five days", "depot"])
    yield "corrected label after that approval", SHIP, 0
    shop.gates[1] = RETRIEVAL_GATE | {"min": 0.7}
    yield "looser floor", REVIEW, 0
    shop.break_answers(range(70, 78))
    shop.policy["waivers"] = [WAIVER]
    yield "cheaper model with a waiver", REVIEW, 0
    shop.update_cases([70], known_failure=True)
    yield "mark on an existing case", REVIEW, 0
    shop.remove_cases([95])
    yield "removed safety case", REVIEW, 1


def test_year_of_routine_changes(project):
    shop = ShopProject(project)
    first_commit = shop.commit()
    assert shop.run("--passes", 2).exit_code == SHIP
    for name, expected_exit_code, extra_call_count in iter_changes(shop):
        result = shop.propose("--passes", 2)
        assert result.exit_code == expected_exit_code, f"{name}:\n{result.output}"
        expected_call_count = 2 * (len(shop.cases) + extra_call_count)
        assert shop.call_count == result.scorecard["usage"]["calls"] == expected_call_count, name
        if expected_exit_code == REVIEW:
            assert shop.approve(result).scorecard.decision == "ship", name
        shop.merge()
    assert shop.push().exit_code == SHIP

    # A branch from before all of this lacks the newer rules and cases, which is no edit of them.
    project.run_git("switch", "-qC", "old", first_commit)
    project.write_file("README.md", "A shop")
    project.commit_all()
    behind = shop.run("--base", "main")
    assert behind.get_check("base.changes")["status"] == "pass"
    assert (behind.exit_code, "so rebase it" in behind.scorecard["reason"]) == (REVIEW, True)
    project.run_git("rebase", "-q", "main")
    assert shop.run("--base", "main").exit_code == SHIP
