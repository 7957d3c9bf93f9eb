import os
import subprocess
import sys

import pytest

KERNELS = """
from helper import WEIGHT, doubled
from streamdetect.compiled import kernel

@kernel
def weighed(x):
    return doubled(x) * WEIGHT

print(weighed(1.0), sum(weighed.stats.cache_hits.values()))
"""
HELPER = """
import numpy as np
from streamdetect.compiled import kernel

WEIGHT, FACTORS = {weight}, np.array([{factor}])

@kernel
def doubled(x):
    return x * FACTORS[0]
"""


@pytest.fixture
def run(tmp_path):
    """The kernel's result in a new process, and whether it came from the cache."""

    def run(weight=3.0, factor=2.0, cache=tmp_path / "cache"):
        (tmp_path / "helper.py").write_text(HELPER.format(weight=weight, factor=factor))
        (tmp_path / "kernels.py").write_text(KERNELS)
        env = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
        done = subprocess.run([sys.executable, "-B", tmp_path / "kernels.py"], env=env, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        result, hits = done.stdout.split()
        return float(result), bool(int(hits))

    return run


def test_an_edited_constant_takes_effect_in_whichever_module_it_is(run):
    assert run() == (6.0, False)
    assert run() == (6.0, True)
    assert run(weight=5.0) == (10.0, False)
    assert run(factor=4.0) == (12.0, False)


def test_damaged_files_are_compiled_again_and_replaced(run, tmp_path):
    run()
    (file,) = (tmp_path / "cache").iterdir()
    file.write_bytes(file.read_bytes()[:-100])
    assert run() == (6.0, False)
    assert run() == (6.0, True)


def test_it_compiles_and_goes_on_where_no_cache_can_be_written(run, tmp_path):
    (tmp_path / "a file").touch()
    assert run(cache=tmp_path / "a file" / "cache") == (6.0, False)
