"""The free memory heeds the limits of containers and jobs."""

from types import SimpleNamespace

import pytest

from helpers import python
from plain_offline_rl import memory

SECOND_VERSION = {
    "job/step/memory.max": "max",
    "job/step/memory.current": "10",
    "job/memory.max": "1000",
    "job/memory.current": "900",
    "job/memory.stat": "anon 600\nactive_file 100\ninactive_file 200\n",
}
FIRST_VERSION = {"memory/memory.limit_in_bytes": "1000", "memory/memory.usage_in_bytes": "700"}


@pytest.mark.parametrize(
    ("membership", "files", "free"),
    [
        ("0::/job/step\n", SECOND_VERSION, 400),
        ("4:memory:/unseen\n1:cpu:/\n", FIRST_VERSION, 300),
        ("0::/\n", {}, 5000),
        (None, {}, 5000),
    ],
)
def test_the_tightest_limit_counts(membership, files, free, tmp_path, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=5000))
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "membership")
    if membership:
        memory.MEMBERSHIP.write_text(membership)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory.free_bytes() == free


def test_a_limit_on_the_address_space_counts():
    code = """
import resource, psutil
from plain_offline_rl.memory import free_bytes
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**8, -1))
print(free_bytes())
"""
    assert int(python("-c", code)) == pytest.approx(10**8, rel=0.1)
