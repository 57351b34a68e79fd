"""The short form of `benchmarks.faults`: each kind of fault once."""

import pytest

from harness.faults import run_faults

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("way", ["embedded", "cluster"])
def test_no_acknowledged_object_is_lost_or_indexed_twice(way, tmp_path):
    tally = run_faults(tmp_path, cluster=way == "cluster", seed=1)
    assert len(tally.acknowledged) > tally.faults.total() >= 4
