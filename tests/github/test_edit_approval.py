import pytest

from tests.support.project import make_numbered_cases


def redefine_answers(project):
    project.write_app(wrong=[0, 1])
    cases = make_numbered_cases(10)
    project.write_file(
        "cases.jsonl", [case | {"expected_answer": "wrong"} for case in cases[:2]] + cases[2:9]
    )


@pytest.mark.slow
def test_one_approval_clears_new_right_answers_and_their_merge(regression_scenario):
    scenario = regression_scenario
    scenario.push_branch()
    scenario.pop_call_count()
    pull, job = scenario.open_pull(redefine_answers)
    assert job.exit_code == 3
    # The two edited cases share their calls with the base's versions, and the removed case has its own.
    assert scenario.pop_call_count() == 10 * job.scorecard["passes"]
    assert (
        pull.comment.index("Got worse on")
        < pull.comment.index("Approving accepts")
        < pull.comment.index("Gates")
    )
    assert (scenario.submit_review(pull, "maintainer").exit_code, scenario.pop_call_count()) == (0, 0)
    assert scenario.merge_pull(pull).exit_code == 0


@pytest.mark.slow
def test_concurrent_edits_past_the_limit_restart_its_count_only_with_an_approval(
    regression_scenario, monkeypatch
):
    def create_removal(number):
        def remove_case(project):
            lines = (project.path / "cases.jsonl").read_text().splitlines(keepends=True)
            project.write_file("cases.jsonl", "".join(line for line in lines if f'"c{number}"' not in line))

        return remove_case

    scenario = regression_scenario
    scenario.project.write_file("cases.jsonl", make_numbered_cases(30))
    scenario.project.commit_all()
    scenario.push_branch()
    for pull, job in [scenario.open_pull(create_removal(number)) for number in (0, 10)]:
        assert (job.exit_code, scenario.merge_pull(pull).exit_code) == (0, 0)
    pull, job = scenario.open_pull(create_removal(20))
    assert (job.exit_code, "3 of 28 cases were edited" in pull.comment) == (3, True)
    scenario.submit_review(pull, "maintainer")
    # The next push cancels the run of the merge.
    with monkeypatch.context() as patch:
        patch.setattr(scenario, "push_branch", lambda: None)
        scenario.merge_pull(pull)
    scenario.project.write_file("README.md", "Shop")
    scenario.project.commit_all()
    assert scenario.push_branch().exit_code == 0
    assert scenario.open_pull(create_removal(25))[1].exit_code == 0


@pytest.mark.slow
def test_approved_drop_in_older_cases_moves_the_reference_though_its_merge_passes(regression_scenario):
    scenario = regression_scenario
    scenario.project.write_policy({"metric": "exact_match", "min": 0.5, "max_regression": 0.05})
    for case_count in (20, 60):
        scenario.project.write_file("cases.jsonl", make_numbered_cases(case_count))
        scenario.project.commit_all()
        scenario.push_branch()
    pull, job = scenario.open_pull(lambda project: project.write_app(wrong=[0, 1]))
    assert (job.exit_code, "Older cases that got worse" in pull.comment) == (3, True)
    scenario.submit_review(pull, "maintainer")
    assert scenario.merge_pull(pull).exit_code == 0
    assert scenario.open_pull(lambda project: project.write_app(wrong=[0, 1, 2, 3]))[1].exit_code == 0
