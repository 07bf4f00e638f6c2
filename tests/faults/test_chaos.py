from tests.faults.chaos import WEIGHTS, run_chaos


def test_chaos_run_with_every_fault_is_exact(tmp_path):
    faults = ["drop message", "delay message", *WEIGHTS]
    assert "exact through 12 faults" in run_chaos(tmp_path, faults, seed=1)
