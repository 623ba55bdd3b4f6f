"""A short run of the fuzzer for kernels' gradients, and proof that it sees a wrong one."""

import pytest

from lanewise.autodiff.rules import DERIVATIVES
from lanewise.testing.fuzz import gradients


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
