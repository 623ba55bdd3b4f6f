"""What `--cases` picks, in a small suite with this one's conftest."""

import os
import shutil
import subprocess
import sys

from support.repository import ROOT

SUITE = """
import pytest

@pytest.mark.parametrize("dtype", ["a", "b", "c"])
@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (1, 2), (2, 1), (2, 2)])
def test_matrix(backend, dtype, rows, columns): pass

@pytest.mark.parametrize("seed", range(50))
def test_seeds(seed): pass

@pytest.mark.sample(2)
@pytest.mark.parametrize("size", range(9))
def test_slow(size): pass

@pytest.mark.sample(3, host=1)
@pytest.mark.parametrize("size", range(9))
def test_costly(backend, size): pass

@pytest.mark.parametrize("size", [0, pytest.param(1, marks=pytest.mark.sample(host=0))])
def test_uneven(size): pass

def test_plain(): pass
"""


def test_the_sample_has_every_value_and_the_rest_has_every_other_case(tmp_path):
    shutil.copy(ROOT / "tests" / "conftest.py", tmp_path)
    (tmp_path / "test_it.py").write_text(SUITE)

    def collected(cases, hash_seed):
        command = [sys.executable, "-m", "pytest", "-c", ROOT / "pyproject.toml", "--co", "-q", "--cases", cases]
        environment = {**os.environ, "PYTHONHASHSEED": hash_seed, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        lines = subprocess.check_output([*command, tmp_path], text=True, env=environment).splitlines()
        return {line.partition("::test_")[2].rstrip("]") for line in lines if "::test_" in line}

    sample, rest = collected("sample", "1"), collected("rest", "2")
    assert not sample & rest and len(sample | rest) == 4 * 12 + 50 + 9 + 4 * 9 + 2 + 1
    assert {"plain", "seeds[0", "seeds[1", "seeds[2"} <= sample and "seeds[3" in rest
    assert sum(case.startswith("slow") for case in sample) == 2
    costly = [case.partition("[")[2].split("-")[0] for case in sample if case.startswith("costly")]
    assert len(costly) == 4 and costly.count("cuda") == 3 and "webgpu" not in costly
    assert "uneven[0" in sample and "uneven[1" in rest
    matrix = [case.partition("[")[2].split("-") for case in sample if case.startswith("matrix")]
    for backends in {"reference", "cpu"}, {"cuda"}:
        cases = [case for case in matrix if case[0] in backends]
        assert len(cases) == len({tuple(case[1:3]) for case in cases}) == 4
        assert {case[0] for case in cases} == backends and {case[3] for case in cases} == set("abc")
    assert sum(case[0] == "webgpu" for case in matrix) == 1
