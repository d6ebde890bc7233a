"""Kernels where Numba's private hooks have gone, and where the cache on disk is stale or damaged."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import calibrant

STEP = "from calibrant._kernels.jit import step\n@step\ndef value():\n    return {}\n"
KERNEL = "from calibrant._kernels.jit import kernel\nfrom moved.steps import value\n@kernel\ndef run(): return value()"


@pytest.fixture
def run_kernel(tmp_path):
    """A kernel in a package of another name, with its step in a file of its own."""
    (package := tmp_path / "moved").mkdir()
    (package / "loops.py").write_text(KERNEL)

    def run(value, prelude=""):
        (package / "steps.py").write_text(STEP.format(value))
        script = f"{prelude}\nfrom moved.loops import run\nprint(run(), sum(run.stats.cache_hits.values()))"
        variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output(
            [sys.executable, "-B", "-c", script], cwd=tmp_path, env=variables, text=True
        ).split()

    return run


def test_a_changed_step_is_never_run_from_the_cache(run_kernel):
    assert [run_kernel(1), run_kernel(1), run_kernel(2)] == [["1", "0"], ["1", "1"], ["2", "0"]]


def test_an_emptied_cache_file_is_made_again(run_kernel, tmp_path):
    run_kernel(1)
    (index,) = tmp_path.rglob("*.nbi")
    index.write_bytes(b"")
    assert [run_kernel(1), run_kernel(1)] == [["1", "0"], ["1", "1"]]


def test_processes_that_compile_at_once_do_not_swap_their_code(tmp_path):
    (tmp_path / "loops.py").write_text("from calibrant._kernels.jit import kernel\n@kernel\ndef half(x): return x / 2")

    def half(number):
        script = f"from loops import half; print(half({number}), sum(half.stats.cache_hits.values()))"
        variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=variables, text=True).split()

    half(3)
    (index,) = tmp_path.rglob("*.nbi")
    first = index.read_bytes()
    index.unlink()  # The second process has not seen the first one's index, and its own is then overwritten.
    half(2j)
    index.write_bytes(first)
    assert half(3) == ["1.5", "1"]


@pytest.mark.parametrize("hook", ["caching.Cache._index_key", "caching.Cache._load_overload"])
def test_without_a_hook_kernels_compile_plainly(hook, run_kernel, tmp_path):
    assert run_kernel(3, f"from numba.core import caching; del {hook}") == ["3", "0"]
    assert not list(tmp_path.rglob("*.nbi"))


def test_an_ece_needs_none_of_the_hooks():
    script = (
        "import numba, pkgutil\n"
        "def gone(name): raise ImportError(name)\n"
        "pkgutil.resolve_name = gone\n"
        "import calibrant as cb; print(round(cb.ece([1, 0], [0.62, 0.88]), 6))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "0.63\n"


def test_one_module_holds_the_private_names():
    sources = Path(calibrant.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if re.search(r"numba\.core|\._cache\b", path.read_text())] == [
        "numba_internals.py"
    ]
