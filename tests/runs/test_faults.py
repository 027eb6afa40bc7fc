import pytest

from tests.support.fault_injection import FAULTS, run_fault_scenario


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(len(FAULTS)), ids=FAULTS)
def test_fault_injection_run_violates_no_invariant(tmp_path, seed):
    _, _, violations = run_fault_scenario(tmp_path, seed)
    assert violations == []
