"""A short run of the fuzzer for kernels' gradients, and proof that it sees a wrong one."""

import pytest

from lanewise.autodiff.rules import DERIVATIVES
from lanewise.testing.fuzz import Dialect, Recipe, gradients


def test_a_few_kernels():
    assert gradients.search(3, 0, ["reference"], shrinks=0).finding is None


@pytest.mark.sample(0)
def test_more_kernels(backend):
    if backend == "webgpu":
        pytest.skip("it has no f64")
    finding = gradients.search(40 if backend == "reference" else 6, 1, [backend], shrinks=10).finding
    assert finding is None, finding


@pytest.mark.sample(0)
def test_a_wrong_rule_is_found(monkeypatch):
    monkeypatch.setitem(DERIVATIVES, "sin", lambda result, x: [result])
    assert "differences give" in gradients.search(10, 0, ["reference"], shrinks=0).finding.problem


def test_a_few_gradients_need_no_array_that_all_of_them_do_without():
    """Both arms of this kernel's branch have one value, so its condition is not saved."""
    case = gradients.build(Recipe.parse("34cdca5069310525"), Dialect.of(["reference"]))
    assert "own[i] if p[0] >" in case.source and gradients.disagreement(case, ["reference"]) is None
