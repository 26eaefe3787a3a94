import math
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfagegender.core.parallel import ParallelMap, read_cpu_quota


@pytest.mark.parametrize(
    ("limits", "cores"),
    [
        ({"cpu.max": "150000 100000"}, 1.5),
        ({"cpu.max": "max 100000"}, math.inf),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
    ],
)
def test_read_cpu_quota_supports_both_cgroup_versions(tmp_path, limits, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in limits.items():
        (tmp_path / name).write_text(text)
    assert read_cpu_quota(tmp_path) == cores


@given(st.integers(1, 4), st.lists(st.lists(st.integers(), max_size=5), max_size=8))
def test_parallel_map_equals_map_when_nested(workers, rows):
    parallel_map = ParallelMap(workers)
    assert parallel_map(lambda row: parallel_map(str, row), iter(rows)) == [list(map(str, row)) for row in rows]


def test_parallel_map_uses_exactly_its_workers():
    barrier = threading.Barrier(3)

    def get_thread_id(_):
        barrier.wait(timeout=60)
        return threading.get_ident()

    assert len(set(ParallelMap(3)(get_thread_id, range(9)))) == 3


def test_parallel_map_raises_error_of_pooled_thread():
    barrier, calling_thread = threading.Barrier(2), threading.current_thread()

    def fail_in_pool(_):
        barrier.wait(timeout=60)
        if threading.current_thread() is not calling_thread:
            raise ValueError("from the pool")

    with pytest.raises(ValueError, match="from the pool"):
        ParallelMap(2)(fail_in_pool, range(2))
