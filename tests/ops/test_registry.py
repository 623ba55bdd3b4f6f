import numpy as np
import pytest

import lanewise as lw
from lanewise import ops
from lanewise.ops.catalog import registration
from lanewise.ops.catalog.oracles import round_once


def test_an_entry_describes_its_op():
    entry = lw.registry["lanewise.nn.residual_add"]
    assert (entry.version, entry.tier, entry.category) == (1, "library", "nn")
    assert (entry.signature, str(entry.tolerance)) == ("(residual, branch)", "exact")
    assert [law.name for law in entry.laws] == ["commutative", "identity(-0.0)"]
    assert lw.registry["lanewise.nn.gelu"].signature == "(x, approximate='none')"
    assert lw.registry["lanewise.core.strided_accumulate"].tier == "primitive"


def test_the_registry_is_read_only():
    with pytest.raises(TypeError):
        lw.registry["example.op"] = None


def test_an_id_is_replaced_only_on_request():
    try:
        first = lw.register("example.math.relu", ops.relu, oracle=abs)
        assert (first.category, first.tier) == ("math", "user")
        with pytest.raises(lw.ArgumentError, match="registered already"):
            lw.register("example.math.relu", ops.relu, oracle=abs)
        assert lw.register("example.math.relu", ops.relu, oracle=abs, replace=True) is not first
    finally:
        del registration._entries["example.math.relu"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"id": "undotted"}, "not an op id"),
        ({"oracle": None}, "cannot be called"),
        ({"tolerance": 4}, r"lw\.Tolerance"),
        ({"laws": ["odd"]}, "list of Law"),
        ({"cases": [lw.Case((1.0,))]}, "no expected value"),
        ({"function": abs}, "nothing to test"),
    ],
)
def test_a_bad_entry_is_refused(changes, message):
    before = dict(lw.registry)
    with pytest.raises(lw.ArgumentError, match=message):
        lw.register(**{"id": "example.op", "function": ops.relu, "oracle": abs, **changes})
    assert dict(lw.registry) == before


def test_an_oracle_rounds_once():
    # In f32 this would become the tie 1 + 2**-8, and then round down to even.
    assert float(round_once(1 + 2**-8 + 2**-40, lw.bf16)) == 1 + 2**-7
    assert round_once([259, 257, 3.4e38, 2**-134, 1.5 * 2**-134], lw.bf16).tolist() == [
        260,
        256,
        np.inf,
        0,
        2**-133,
    ]
    assert lw.f64_oracle(np.add)(np.ones(1, np.float16), round_once([1], lw.bf16)).dtype == np.float32
