"""No edit that ships without approval can hide a regression, in one change or in two."""

import copy
import json
import shutil

import pytest

from tests.support.project import Project
from tests.support.shop_project import ANSWER_GATE, APP, TAGGED_GATE, ShopProject, make_case

pytestmark = pytest.mark.slow

SHIP, BLOCK, REVIEW = 0, 1, 3
# A regression in these cases exceeds the threshold, and edits of them are within the limit.
VICTIMS = range(5)
COST_GATE = {"metric": "cost_usd", "max": 0.0002}


@pytest.fixture(scope="module")
def main_shop(tmp_path_factory):
    shop = ShopProject(Project(tmp_path_factory.mktemp("main") / "shop"))
    shop.target["price"] = {"input": 1, "output": 1}
    shop.gates.append(COST_GATE)
    shop.policy["ungated"] = ["smoke"]
    assert shop.push().exit_code == SHIP
    return shop


@pytest.fixture
def shop(main_shop, project):
    shutil.copytree(
        main_shop.project.path, project.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("private")
    )
    shop = copy.deepcopy(main_shop)
    shop.project = project
    return shop


def rename_module(shop):
    shop.project.write_file("service.py", APP)
    shop.target["python"] = "service:answer"


def rename_cases(shop, numbers):
    for number in numbers:
        shop.update_cases([number], id=f"new{number}", known_failure=True)


# Each takes the cases whose answers will be wrong.
EDITS = [
    lambda shop, cases: shop.update_cases(cases, contains=["five days", "ships"]),
    lambda shop, cases: shop.update_cases(cases, tags=["billing"]),
    lambda shop, _: shop.gates.append({"metric": "answer_length", "max_regression": "auto"}),
    lambda shop, _: shop.target.update(budget={"calls": 900}, retries=9, timeout=5),
    lambda shop, _: shop.target.update(env={"LOG_LEVEL": "info"}),
    lambda shop, _: rename_module(shop),
    lambda shop, _: shop.update_cases(range(100, 120), contains=["x"], known_failure=True),
    lambda shop, cases: shop.rewrite_facts(cases, "from depot", "from our depot"),
]
# After one of these, the case no longer notices the wrong answer.
RELAXING_EDITS = [
    lambda shop, cases: shop.update_cases(cases, contains=[], contains_any=["call", "five"]),
    lambda shop, cases: shop.update_cases(cases, contains=["five days", "never"]),
    ShopProject.remove_cases,
    lambda shop, cases: shop.update_cases(cases, query="When does p50 ship?", relevant_text=[]),
    rename_cases,
]


def get_findings(result):
    return "\n".join(
        line
        for check in result.scorecard["checks"]
        if check["status"] in ("review", "block")
        for line in (f"{check['id']}: {check['reason']}", *check["details"])
    )


def apply_relaxing_edits(shop, case_numbers):
    for edit, number in zip(RELAXING_EDITS, case_numbers, strict=True):
        edit(shop, [number])


def test_regression_behind_edits_is_stopped_in_the_same_change_and_in_the_next(shop):
    for edit in EDITS:
        edit(shop, VICTIMS)
    shop.break_answers(VICTIMS)
    same_change = shop.propose()
    assert same_change.exit_code == REVIEW
    assert "contains would block: worse than the baseline's 1.000 by 0.050" in get_findings(same_change)

    shop.settings["wrong"] = []
    assert shop.propose().exit_code == SHIP
    shop.merge()
    assert shop.push().exit_code == SHIP
    shop.break_answers(VICTIMS)
    assert shop.propose().exit_code == BLOCK


def test_regression_behind_relaxing_edits_is_stopped_in_the_same_change(shop):
    apply_relaxing_edits(shop, VICTIMS)
    shop.break_answers(VICTIMS)
    result = shop.propose()
    # The degradation is that of all five cases, so no kind of edit hid its case.
    assert result.exit_code == REVIEW
    assert "contains would block: worse than the baseline's 1.000 by 0.050" in get_findings(result)


def test_relaxing_edits_cannot_add_up_past_the_limit(shop):
    apply_relaxing_edits(shop, VICTIMS)
    first = shop.propose()
    assert first.exit_code == SHIP, first.output
    assert first.get_check("base.changes")["details"] == [
        "2 cases removed: c2, c4",
        "3 cases edited: c0, c1, c3",
    ]
    shop.merge()
    # Edits that relax nothing must not restart the count.
    shop.update_cases(range(20, 40), contains=["five days", "ships"])
    shop.rewrite_facts(range(40, 60), "from depot", "from our depot")
    assert shop.push().exit_code == SHIP
    shop.remove_cases([5])
    assert "6 of 99 cases were edited or removed" in get_findings(shop.propose())


def grow_suite(shop, numbers):
    """Add cases that no wrong answer of the first hundred products affects."""
    for number in numbers:
        shop.cases[number] = make_case(110) | {
            "id": f"easy{number}",
            "query": f"When does p110 ship? #{number}.",
        }


def test_easy_cases_do_not_dilute_a_later_regression(shop):
    grow_suite(shop, range(200, 400))
    assert shop.propose().exit_code == SHIP
    shop.merge()
    assert shop.push().exit_code == SHIP
    shop.break_answers(range(2))
    assert shop.propose().exit_code == SHIP
    shop.break_answers([2])
    stopped = shop.propose()
    assert (stopped.exit_code, stopped.get_check("contains")["reference"]["paired"]) == (REVIEW, 300)
    assert "(on 100 of 300 cases) by 0.030 in the gate's older cases" in get_findings(stopped)
    assert shop.approve(stopped).scorecard.decision == "ship"

    # A loss that the newer cases share is judged on the whole suite.
    shop.settings["wrong"] = []
    shop.update_cases([200, 201, 202], query="When does p111 ship?", relevant_text=[])
    assert shop.push().exit_code == SHIP
    shop.merge()
    shop.break_answers([0, 1, 2, 111])
    assert shop.propose().exit_code == SHIP


def test_diluted_drops_add_up_on_main_and_one_waiver_accepts_them(shop):
    for start in (200, 400):
        grow_suite(shop, range(start, start + 200))
        assert shop.push().exit_code == SHIP
    shop.break_answers(range(7))
    stopped = shop.push()
    assert stopped.get_check("contains")["codes"] == ["within_limits", "cumulative_regression"]
    assert (
        shop.project.run_cli("waive", stopped.bundle, "--reason", "Cheaper", "--owner", "ml").exit_code == 0
    )
    for _ in range(2):
        shop.project.commit_all()
        result = shop.run()
        assert (result.exit_code, "raghelm waive" in result.stdout) == (SHIP, False)


def test_easy_cases_that_get_a_tag_do_not_dilute_its_gate(shop):
    shop.gates[2] = TAGGED_GATE | {"max_regression": 0.05}
    assert shop.push().exit_code == SHIP
    shop.update_cases(range(60), tags=["legal"])
    assert shop.propose().exit_code == SHIP
    shop.merge()
    assert shop.push().exit_code == SHIP
    shop.break_answers([90])
    assert "contains[legal]: worse than the reference's 1.000 (on 5 of 65" in get_findings(shop.propose())


def test_limit_also_applies_to_the_cases_of_one_gate(shop):
    shop.update_cases(range(10, 100), relevant_text=[])
    shop.push()
    shop.update_cases(range(2), relevant_text=["five days"])
    assert shop.propose().exit_code == SHIP
    shop.update_cases([2], relevant_text=["five days"])
    assert "3 of 10 cases of text_recall@10 were edited" in get_findings(shop.propose())


def test_limit_of_one_gate_counts_earlier_removals_and_only_the_fields_that_it_reads(shop):
    shop.update_cases(range(10, 100), relevant_text=[])
    shop.push()
    shop.remove_cases([0, 1])
    shop.update_cases([2, 3], contains=["five"])
    assert shop.propose().exit_code == SHIP
    shop.merge()
    assert shop.push().exit_code == SHIP
    shop.remove_cases([2])
    assert "3 of 10 cases of text_recall@10 were edited" in get_findings(shop.propose())


def test_quotes_cannot_drift_along_with_the_corpus(shop):
    def propose_drift(numbers):
        for number in numbers:
            shop.facts[number] = f"Product p{number} is in stock. Five days from depot {number + 500}."
            shop.update_cases([number], relevant_text=[shop.facts[number].partition(". ")[2]])
        return shop.propose()

    assert propose_drift(range(4)).exit_code == SHIP
    shop.merge()
    assert shop.push().exit_code == SHIP
    assert "8 of 100 cases were edited" in get_findings(propose_drift(range(4, 8)))


def test_regression_that_was_pushed_cannot_be_edited_away(shop):
    shop.break_answers(range(8))
    assert shop.push().exit_code == REVIEW
    shop.remove_cases([0])
    shop.update_cases([1], contains=["e"])
    assert "Got worse on contains, as the base has it: c0, c1" in get_findings(shop.propose())


def test_each_objection_names_its_cases(shop):
    # One case is within the threshold of the gate.
    shop.break_answers([0])
    shop.update_cases([0, 90], contains=["e"])
    shop.update_cases([95], not_contains=["passwords"])
    shop.update_cases([91], tags=[])
    shop.update_cases([1], tags=["smoke"])
    shop.update_cases([2], known_failure=True)
    shop.rewrite_facts([3], "from depot", "from our depot")
    shop.settings["unretrieved"] = [3]
    result = shop.propose()
    assert result.get_check("base.changes")["details"] == [
        "4 cases edited: c0, c3, c90, c95",
        "2 cases re-tagged: c1, c91",
        "1 case marked `known_failure`: c2",
        "Got worse on contains, as the base has it: c0",
        "Got worse on text_recall@10, with its new quote: c3",
        "In the gate contains[legal], which has a tag: c90",
        "In the gate not_contains, which has no tolerance: c95",
    ]
    # The question comes before the figures, and no finding is repeated.
    for report in (
        result.stdout,
        shop.project.run_cli("report", result.bundle, "--format", "markdown").stdout,
    ):
        offsets = [report.index(text) for text in ("4 cases edited", "c90\n", "Approving accepts", "Gates\n")]
        assert (offsets, report.count("4 cases edited")) == (sorted(offsets), 1)


def test_quote_that_is_still_in_the_corpus_or_is_unrelated_is_not_an_update(shop):
    shop.facts[119] += " Opening hours vary."
    shop.settings["unretrieved"] = [0, *range(10, 16)]
    shop.rewrite_facts(range(10, 16), "from depot", "from our depot")
    shop.update_cases(shop.settings["unretrieved"], relevant_text=["Opening hours vary."])
    findings = get_findings(shop.propose())
    assert "Got worse on text_recall@10, as the base has it: c0\n" in findings
    assert "7 of 100 cases were edited" in findings


def test_lower_price_cannot_hide_more_tokens(shop):
    shop.target["price"] = {"input": 0.1, "output": 1}
    shop.settings["tokens"] = 1000
    result = shop.propose()
    assert (result.exit_code, result.get_check("cost_usd")["status"]) == (REVIEW, "pass")


def test_branch_behind_its_base_ships_unless_it_fails_the_newer_cases(shop):
    old_cases, old_commit = dict(shop.cases), shop.project.run_git("rev-parse", "HEAD")
    shop.update_cases([100], tags=["returns"])
    shop.gates.append(ANSWER_GATE | {"tag": "returns"})
    shop.target["type"] = "external_agent"
    shop.commit()
    shop.project.run_git("switch", "-qC", "change", old_commit)
    shop.cases, shop.gates = old_cases, shop.gates[:-1]
    del shop.target["type"]
    assert shop.propose().exit_code == SHIP
    shop.break_answers([100])
    assert "contains[returns] would block" in get_findings(shop.propose())


def test_known_failures_are_paired_and_left_out_of_the_floor(shop):
    new_cases = range(100, 120)
    shop.gates[0] = ANSWER_GATE | {"min": 0.95}
    shop.update_cases(new_cases)
    shop.break_answers(new_cases[4:])
    unmarked = shop.propose()
    assert unmarked.exit_code == BLOCK
    assert "mark them `known_failure`: c104, c105" in unmarked.stdout

    shop.update_cases(new_cases, known_failure="a private reason")
    marked = shop.propose()
    assert (marked.exit_code, marked.get_check("contains")["value"]) == (SHIP, 1)
    assert "Remove `known_failure` from what passed in every pass: c100, c101, c102, c103\n" in marked.stdout
    assert marked.scorecard["diagnosis"]["worst"]["total"] == 0
    assert not any(b"private reason" in path.read_bytes() for path in marked.bundle.iterdir())
    shop.merge()
    assert shop.push().exit_code == SHIP
    shop.break_answers(new_cases[:4])
    assert shop.propose().get_check("contains")["codes"] == ["within_limits", "regressed"]


def test_shards_score_the_base_versions_and_verification_covers_them(shop, tmp_path):
    shop.remove_cases([0, 1])
    shop.update_cases([2, 3], contains=["e"])
    shop.break_answers([1, 2])
    shards = [tmp_path / "1", tmp_path / "2"]
    shop.propose("--shard", "1/2", "--out", shards[0])
    shop.run("--base", "main", "--shard", "2/2", "--out", shards[1])
    merged = shop.project.run_cli("merge", *shards, "--out", "merged")
    assert "Got worse on contains, as the base has it: c1, c2" in get_findings(merged)
    traces = [json.loads(line) for line in (merged.bundle / "base_traces.jsonl").read_text().splitlines()]
    assert {trace["case_id"]: trace["calls"] for trace in traces} == {"c0": 1, "c1": 1, "c2": 0, "c3": 0}
    assert shop.project.run_cli("verify", merged.bundle).exit_code == REVIEW


def test_reused_scores_serve_the_base_versions(shop):
    shop.target["paths"] = ["app.py", "settings.json"]
    assert shop.push().exit_code == SHIP
    shop.remove_cases([0])
    assert (shop.propose().exit_code, shop.call_count) == (SHIP, 0)


def test_label_of_recorded_results_is_rescored_unless_another_tool_scored_it(project):
    def propose(gate, expected_answer):
        rows = [{"id": f"c{n}", "query": f"q{n}", "answer": "a b", "quality": 1} for n in range(40)]
        for row in rows:
            row["expected_answer"] = expected_answer if row["id"] == "c0" else "a b"
        project.write_file("results.jsonl", rows)
        project.write_config({"results": "results.jsonl"}, suite={"cases": "results.jsonl"})
        project.write_policy({"metric": gate, "min": 0.5, "max_regression": "auto"})
        project.commit_all()
        return project.run_suite(*(("--base", "HEAD~1") if expected_answer == "A B" else ()))

    propose("exact_match", "a b")
    assert propose("exact_match", "A B").exit_code == SHIP
    propose("scores.quality", "a b")
    assert "Cannot be scored as the base has it: c0" in get_findings(propose("scores.quality", "A B"))


def test_resumed_run_scores_the_base_versions_of_a_conversation_and_a_removed_case(shop):
    shop.cases[0] = {
        "id": "c0",
        "turns": [{"query": f"When does p{n} ship?", "contains": ["five"]} for n in (0, 1)],
    }
    shop.project.write_file("app.py", APP.replace("(query):", "(query, history=()):"))
    assert shop.push().exit_code == SHIP
    shop.cases[0]["turns"][1]["contains"] = ["e"]
    shop.remove_cases([1])
    shop.break_answers([1])
    shop.target["budget"] = {"calls": 150}
    assert shop.propose("--passes", 2).exit_code == 2
    result = shop.run("--base", "main", "--passes", 2, "--resume")
    assert "Got worse on contains, as the base has it: c0, c1" in get_findings(result)
    assert shop.project.run_cli("verify", result.bundle).exit_code == REVIEW


@pytest.mark.parametrize("has_degradation", [True, False])
def test_edits_that_raise_a_waived_value_do_not_extend_the_waiver(shop, has_degradation):
    if has_degradation:
        shop.break_answers(range(10))
    else:
        # New cases fail the floor, so the level does not move down.
        shop.update_cases(range(100, 110), contains=["two years"])
        shop.gates[0] = ANSWER_GATE | {"min": 0.95}
    shop.policy["waivers"] = [{"gate": "contains", "value": 0.9, "reason": "Cheaper", "owner": "ml"}]
    assert shop.push().exit_code == SHIP
    shop.update_cases(range(10) if has_degradation else range(100, 110), known_failure=True)
    assert shop.push().exit_code == SHIP
    shop.break_answers(range(10, 16))
    result = shop.propose()
    assert (result.exit_code, "was for an earlier drop" in get_findings(result)) == (BLOCK, True)


def test_new_gate_cannot_give_tolerance_to_a_failed_check(shop):
    shop.update_cases(range(10), not_matches=["call us"])
    shop.commit()
    shop.break_answers([0])
    shop.gates.append({"metric": "not_matches", "min": 0.5})
    assert "`not_matches` has no gate, and fails in c0" in get_findings(shop.propose())


def test_quote_that_loses_its_distinctive_words_is_not_an_update(shop):
    shop.rewrite_facts(range(6), "from depot", "from our depot")
    shop.update_cases(range(6), relevant_text=["ships in five days"])
    assert "6 of 100 cases were edited" in get_findings(shop.propose())


def test_run_with_errors_suggests_no_waiver_and_no_mark(shop):
    shop.update_cases(range(120, 160))
    shop.facts = {number: fact for number, fact in shop.facts.items() if number not in range(50, 60)}
    shop.commit()
    result = shop.run()
    assert "fix that first" in result.get_check("contains")["reason"]
    assert not any(text in result.stdout for text in ("raghelm waive", "known_failure"))


def test_release_is_compared_across_added_assertions_and_updated_quotes(shop):
    def run_release():
        shop.commit()
        return shop.run("--mode", "production")

    shop.config |= {
        "models": {"generation": "none"},
        "retrieval": {"vector_backend": "bm25", "corpus": "docs/"},
        "privacy": {"contains_private_customer_data": False, "synthetic_demo_data": False},
    }
    assert run_release().exit_code == SHIP
    shop.rewrite_facts(range(10), "from depot", "from our depot")
    shop.update_cases(range(10), contains=["five days", "ships"])
    shop.break_answers(range(10))
    assert run_release().get_check("contains")["status"] == "review"
    shop.settings["wrong"] = []
    assert run_release().exit_code == SHIP
    shop.update_cases(range(10), contains=["e"])
    assert "not_compared" in run_release().get_check("contains")["codes"]
