"""Invalidation of the kernel cache, and the private Numba API on which it depends."""

import subprocess
import sys

import numba
import pytest
from numba.core.caching import FunctionCache

SOURCES = {
    "tuning.py": "FACTOR = 2\n",
    "callee.py": "from stillwatch.vision.kernel import kernel\n@kernel\ndef increment(x):\n    return x + 1\n",
    "main.py": (
        "import tuning\nfrom callee import increment\nfrom stillwatch.vision.kernel import kernel\n"
        "@kernel\ndef compute_result(x):\n    return increment(x) * tuning.FACTOR\n"
        "print(compute_result(1), sum(compute_result.stats.cache_hits.values()))\n"
    ),
}
UPGRADE_HINT = "Numba's private cache API has changed. Update _DependencyAwareCache in stillwatch/vision/kernel.py."


def run_main(directory):
    """Run `main.py` in a new process, and return the kernel's result and its number of cache hits."""
    output = subprocess.check_output([sys.executable, "main.py"], cwd=directory, text=True)
    result, cache_hit_count = map(int, output.split())
    return result, cache_hit_count


@pytest.mark.parametrize(("filename", "old_text", "new_text"), [("callee.py", "+ 1", "+ 10"), ("tuning.py", "2", "11")])
def test_cached_kernel_is_recompiled_when_a_dependency_in_another_file_changes(tmp_path, filename, old_text, new_text):
    for name, source in SOURCES.items():
        (tmp_path / name).write_text(source)
    assert run_main(tmp_path) == (4, 0)
    (tmp_path / filename).write_text(SOURCES[filename].replace(old_text, new_text))
    assert run_main(tmp_path) == (22, 0)
    assert run_main(tmp_path) == (22, 1)


def test_kernel_is_recompiled_when_the_class_of_its_argument_is_renamed(tmp_path):
    (tmp_path / "main.py").write_text(
        "from callee import get_x, point\nprint(get_x(point), sum(get_x.stats.cache_hits.values()))\n"
    )
    source = (
        "from typing import NamedTuple\nfrom stillwatch.vision.kernel import kernel\n"
        "class {0}(NamedTuple):\n    x: int\npoint = {0}(3)\n@kernel\ndef get_x(point):\n    return point.x\n"
    )
    for class_name in ("Point", "Position"):
        (tmp_path / "callee.py").write_text(source.format(class_name))
        assert [run_main(tmp_path) for _ in range(2)] == [(3, 0), (3, 1)]


def increment(value):
    return value + 1


def test_numba_dispatcher_stores_its_cache_in_the_overridden_attribute():
    dispatcher = numba.njit(cache=True)(increment)
    assert type(getattr(dispatcher, "_cache", None)) is FunctionCache, UPGRADE_HINT


def test_numba_uses_the_overridden_index_key_for_both_loading_and_saving(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def count_cache_hits(key_suffix):
        class SuffixedCache(FunctionCache):
            def _index_key(self, *arguments):
                return super()._index_key(*arguments), key_suffix

        dispatcher = numba.njit(increment)
        dispatcher._cache = SuffixedCache(increment)
        assert dispatcher(1) == 2
        return sum(dispatcher.stats.cache_hits.values())

    assert [count_cache_hits(key_suffix) for key_suffix in ("a", "a", "b")] == [0, 1, 0], UPGRADE_HINT
