import tracemalloc
from math import inf, nan

import mpmath
import numpy as np
import pytest
from support.differences import SUBNORMALS, differs

import lanewise as lw
from lanewise import ops
from lanewise.backends.cuda import compile_cubin
from lanewise.graph.functions.elementwise import Elementwise
from lanewise.ir import OPERATIONS
from lanewise.ir.types import FLOATS
from lanewise.ops.catalog.inputs import random_values
from lanewise.ops.catalog.oracles import identical, round_once
from lanewise.testing.comparison import compare, errors_in_ulps
from lanewise.testing.differences import with_underflow_undone

LIBRARY = sorted(id for id in lw.registry if id.startswith("lanewise."))
ACTIVATIONS = [name for name in ops.__all__ if isinstance(getattr(ops, name), Elementwise)]
UNARY = [(name, {}) for name in ("relu", "leaky_relu", "leaky_relu_sq", "gelu", "silu", "sigmoid", "tanh")]
UNARY += [("softplus", {}), ("gelu", {"approximate": "tanh"}), ("softcap", {"cap": 30.0})]


def entry(name):
    return lw.registry[f"lanewise.nn.{name}"]


def f32(*values):
    return np.array(values, np.float32)


def operands(name, dtype, size):
    x = np.ones(size, dtype.numpy)
    if name == "powi":
        return x, np.ones(size, np.int32)
    return (x,) * (entry(name).signature.count(",") + 1 - entry(name).signature.count("="))


def test_every_exported_op_is_registered():
    registered = {id.rpartition(".")[2]: lw.registry[id].function for id in LIBRARY if ".core." not in id}
    assert registered.keys() == {*ops.__all__}
    del registered["Matcher"]  # A class, whose entry builds one and searches.
    assert registered == {name: getattr(ops, name) for name in registered}


@pytest.mark.parametrize("id", LIBRARY)
@pytest.mark.sample(host=4)
def test_conformance(id, backend):
    report = lw.conform(id, backend)
    assert report.passed, str(report)
    assert report.checks["known answer"] and report.checks["oracle"] > 10


@pytest.mark.parametrize(("name", "kwargs"), UNARY)
@pytest.mark.sample(host=3)
def test_every_16_bit_input(name, kwargs, backend):
    for dtype in (lw.f16, lw.bf16):
        x = np.arange(2**16, dtype=np.uint16).view(dtype.numpy)
        got, expected = getattr(ops, name)(x, **kwargs, backend=backend), entry(name).oracle(x, **kwargs)
        ulps = entry(name).tolerance.ulps_for(dtype)
        assert ulps <= 1
        if differs(backend, SUBNORMALS):
            got = with_underflow_undone(got, expected, [x])
        assert compare(got, expected, [x], ulps).problem is None


@pytest.mark.parametrize(("exp2_error", "rcp_error"), [(1, -1), (-1, 1)])
@pytest.mark.sample(1)
def test_16_bit_results_survive_the_worst_approximations_allowed(exp2_error, rcp_error, monkeypatch):
    def flush(x):
        return np.where(abs(x) < 2.0**-126, np.copysign(0, x), x).astype(np.float32)

    def degrade(name, function, error):
        def evaluate(x):
            return flush(function(flush(x).astype(np.float64)) * (1 + error))

        monkeypatch.setitem(OPERATIONS, name, OPERATIONS[name]._replace(evaluate=evaluate))

    degrade("approx_exp2", np.exp2, exp2_error * 2.0**-16)
    degrade("approx_rcp", np.reciprocal, rcp_error * 2.0**-16)
    degrade("approx_tanh", np.tanh, rcp_error * 2.0**-10)
    for name, kwargs in UNARY[3:]:
        test_every_16_bit_input(name, kwargs, "reference")


def logistic(x):
    return 1 / (1 + mpmath.exp(-x))


@pytest.mark.parametrize(
    ("name", "kwargs", "exact"),
    [
        ("sigmoid", {}, logistic),
        ("silu", {}, lambda x: x * logistic(x)),
        ("softplus", {}, lambda x: mpmath.log1p(mpmath.exp(x))),
        ("gelu", {}, lambda x: x * mpmath.ncdf(x)),
        (
            "gelu",
            {"approximate": "tanh"},
            lambda x: x * logistic(mpmath.sqrt(8 / mpmath.pi) * (x + mpmath.mpf("0.044715") * x**3)),
        ),
    ],
)
def test_f64_oracles_keep_their_digits_in_the_tail(name, kwargs, exact):
    x = np.linspace(-37 if name == "gelu" else -750, 9, 300)
    with mpmath.workdps(40):
        expected = np.array([float(exact(mpmath.mpf(value))) for value in x])
    assert errors_in_ulps(entry(name).oracle(x, **kwargs), expected).max() <= 4


def test_residual_add_bit_for_bit(backend):
    got = ops.residual_add(f32(1, -2, 3.5, 0), f32(0.5, 4, -1.5, -0.0), backend=backend)
    assert got.tobytes() == f32(1.5, 2, 2, 0).tobytes()


def test_saturation_and_tails(backend):
    assert ops.tanh(f32(50), backend=backend).tobytes() == f32(1).tobytes()
    assert ops.gelu(f32(12, -15), backend=backend).tobytes() == f32(12, -0.0).tobytes()
    assert ops.sigmoid(f32(100), backend=backend).tobytes() == f32(1).tobytes()
    np.testing.assert_allclose(ops.softplus(f32(200, -30), backend=backend), [200, 9.3576e-14], rtol=1e-5)
    assert identical(ops.relu(f32(nan, -0.0), backend=backend), f32(nan, 0)).all()
    assert identical(ops.silu(f32(inf, -inf), backend=backend), f32(inf, nan)).all()


def test_python_numbers_take_the_array_type(backend):
    x = round_once([-60, 1, 45], lw.bf16)
    got = ops.softcap(x, 30, backend=backend)
    assert compare(got, round_once(30 * np.tanh(np.array([-60, 1, 45]) / 30), lw.bf16), [x], 1).problem is None


def test_ops_work_inside_a_kernel(backend):
    @lw.kernel
    def gated(gate, up, out):
        i = lw.global_id()
        out[i] = ops.swiglu(gate[i], up[i])

    rng = np.random.default_rng(0)
    for dtype in (lw.bf16, lw.f32):
        gate, up = (random_values(rng, dtype, (100,)) for _ in range(2))
        out = np.zeros_like(gate)
        gated(gate, up, out, grid=100, backend=backend)
        assert identical(out, ops.swiglu(gate, up, backend=backend)).all()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda out: ops.residual_add(np.arange(3), np.arange(3), out=out), ["f16, bf16, f32 or f64", "i64"]),
        (lambda out: ops.residual_add(f32(1, 2, 3), np.ones(3, bool), out=out), ["`branch` is bool"]),
        (lambda out: ops.residual_add(f32(1, 2, 3), f32(1, 2, 3, 4), out=out), ["(3,)", "(4,)"]),
        (lambda out: ops.powi(f32(1, 2, 3), 0.5, out=out), ["exponent", "integer"]),
        (lambda out: ops.powi(2, np.arange(3), out=out), ["`base` is an int"]),
        (lambda out: ops.gelu(f32(1, 2, 3), approximate="fast", out=out), ["'fast'", "'none' or 'tanh'"]),
    ],
)
def test_bad_arguments_are_refused_before_any_write(call, words):
    out = f32(7, 7, 7)
    with pytest.raises(lw.ArgumentError) as raised:
        call(out)
    assert all(word in str(raised.value) for word in [*words, "Fix:"]), raised.value
    assert out.tolist() == [7, 7, 7]


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.sample(1)
def test_cuda_code_compiles_without_a_gpu(name):
    pytest.importorskip("cuda.bindings.nvrtc", reason="needs the cuda extra")
    for dtype in FLOATS:
        for kwargs in [{}, {"approximate": "tanh"}] if name == "gelu" else [{}]:
            source = lw.emit(getattr(ops, name).program(*operands(name, dtype, 4096), **kwargs), "cuda")
            assert f"lanewise.nn.{name}" in source
            assert compile_cubin(source, 90).startswith(b"\x7fELF")


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.sample(9)
def test_no_temporary_the_size_of_an_input(name):
    size = 2**18
    dense = operands(name, lw.f16, size)
    awkward = [dense[0].reshape(512, 512).T, *(np.broadcast_to(x[:512], (512, 512)) for x in dense[1:])]
    for args in (dense, awkward):
        out = getattr(ops, name)(*args, backend="cpu")
        getattr(ops, name)(*args, out=out, backend="cpu")
        tracemalloc.start()
        try:
            getattr(ops, name)(*args, out=out, backend="cpu")
            with_out = tracemalloc.get_traced_memory()[1]
            getattr(ops, name)(*args, backend="cpu")
            without = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert with_out < out.nbytes / 4
        assert out.nbytes <= without < out.nbytes * 1.25
