"""The commits that a `cumulative_regression` lists."""

import pytest

from tests.support.main_branch import MainBranch, get_outcome


@pytest.mark.slow
def test_cumulative_regression_lists_the_commits_that_cost_something(project):
    branch = MainBranch(project)
    branch.run()
    commits = []
    # The second drop is repaired before the third.
    for wrong_count in (1, 2, 1, 3, 7):
        commits.append(branch.commit(wrong=range(wrong_count))[:9])
        result = branch.run()
    assert get_outcome(result) == (3, "cumulative_regression")
    *steps, command = result.get_check("exact_match")["details"]
    assert [step.split(",")[0] for step in steps] == [
        f"{commits[0]} cost 0.010",
        f"{commits[3]} cost 0.020",
        f"{commits[4]} cost 0.040",
    ]
    assert f"raghelm bisect --good {project.run_git('rev-parse', 'HEAD~5')[:9]} --gate exact_match" in command
    assert steps[0] in result.stdout
