"""Arguments, results and `out=` of fused functions."""

import collections
import copy
import pickle

import numpy as np
import pytest
from support.fusion import assert_as_numpy, assert_same, whole

import lanewise as lw
from lanewise import ops

Pair = collections.namedtuple("Pair", "low high")


@lw.fuse
def extremes(x, y):
    """The lesser and the greater."""
    return Pair(np.minimum(x, y), np.maximum(x, y))


def test_it_passes_for_the_function():
    assert (extremes.__name__, extremes.__doc__) == ("extremes", "The lesser and the greater.")
    assert pickle.loads(pickle.dumps(extremes)) is copy.deepcopy(extremes) is extremes


def test_containers_of_arguments_and_results(backend):
    @lw.fuse
    def function(state, pair, *rest, gain=2.0, bias=None):
        assert bias is None
        return {
            "sum": state["w"] + state["more"][0] * state["rate"],
            "parts": [Pair(pair.high, None), (rest[1] * gain,)],
        }

    a, b, c = whole(3, 5)
    got = function({"w": a, "more": [b], "rate": 0.5}, Pair(a, c), a, b, gain=3.0, backend=backend)
    assert list(got) == ["sum", "parts"]
    assert_same((got["sum"], got["parts"][0].low, got["parts"][1]), (a + b / 2, c, (b * 3,)))
    assert (type(got["parts"]), got["parts"][0].high) == (list, None)


def test_a_dict_in_another_order():
    difference = lw.fuse(lambda d: d["a"] - d["b"])
    a, b = whole(2, 5)
    assert_same([difference({"a": a, "b": b}), difference({"b": b, "a": a})], [a - b, a - b])


def test_lists_of_numbers_are_arrays():
    assert_same(extremes([1, 5], [[2.5], [0]]).high, np.array([[2.5, 5], [1, 5]]))


def test_numbers_as_results(backend):
    got = lw.fuse(lambda x, k: (x.shape[0], k * 2, 1.5, True))(whole(3), 0.25, backend=backend)
    assert_same(got, [np.int64(3), np.float64(0.5), np.float64(1.5), np.True_])


def test_nested_functions_make_one_kernel(backend):
    outer = lw.fuse(lambda x, y: extremes(x, y=extremes(y, 2.0).high).low * 2)
    x, y = whole(2, 30)
    assert_same(outer(x, y, backend=backend), np.minimum(x, np.maximum(y, 2)) * 2)
    (kernel,) = outer.explain(x, y, backend=backend).kernels
    assert "extremes" in kernel.operations


def test_a_nested_function_may_close_over_traced_arrays():
    def function(x):
        return lw.fuse(lambda y: x + y)(x * 2)

    assert_as_numpy(function, whole(4), backend="cpu", kernels=1)


def test_methods():
    class Scaler:
        def __init__(self, k):
            self.k = k

        @lw.fuse
        def apply(self, x):
            return x * self.k

    x, out = whole(2, 4)
    assert Scaler(2).apply(x, out=out) is out
    assert_same((out, Scaler(3).apply(x)), (x * 2, x * 3))
    assert len(Scaler(3).apply.explain(x).kernels) == 1


def centred(x):
    return x - x.sum(axis=-1, keepdims=True)


def test_torch_tensors(backend):
    torch = pytest.importorskip("torch")
    device = "cuda" if backend == "cuda" else "cpu"
    x = torch.from_numpy(whole(400, 40)).to(device)
    function = lw.fuse(lambda x: (centred(x.T), x.astype(lw.bf16), x.sum(axis=0)))
    for got, expected in zip(function(x, backend=backend), (centred(x.T), x.bfloat16(), x.sum(0)), strict=True):
        torch.testing.assert_close(got, expected, rtol=0, atol=0)
    expected, version = centred(x), x._version
    assert lw.fuse(centred)(x, out=x, backend=backend) is x
    assert torch.equal(x, expected)
    assert x._version > version


def test_torchs_functions_are_refused_and_its_operators_give_way():
    torch = pytest.importorskip("torch")
    w = torch.tensor([2.0, 3.0])
    got = lw.fuse(lambda x: (w * x, w - x, w / x, w**x, w < x, w // x))(torch.tensor([1.0, 4.0]))
    assert [each.tolist() for each in got] == [[2, 12], [1, -1], [2, 0.75], [2, 81], [False, True], [2, 0]]
    with pytest.raises(lw.ArgumentError, match="PyTorch's `exp` cannot be traced"):
        lw.fuse(lambda x: torch.exp(x))(w)


def test_lesser_habits_of_numpy_code():
    def function(x):
        return *divmod(25, x), *divmod(x, 2), x.astype(np.int8, copy=False), copy.deepcopy(x) + copy.copy(x), +x

    assert_as_numpy(function, np.array([3, -4]), backend="reference")


def test_lanewise_arrays(backend):
    x = lw.asarray(whole(400, 40), backend=backend)
    got = lw.fuse(lambda x: centred(x) + x.max(axis=0))(x, backend=backend)
    assert isinstance(got, lw.Array)
    assert_same(got.numpy(), centred(whole(400, 40)) + whole(400, 40).max(axis=0))


OVERLAPS = {
    "in place": (lambda x: x * 2, lambda m: m, lambda m: m),
    "shifted on": (lambda x: x * 2, lambda m: m[:-1], lambda m: m[1:]),
    "shifted back": (centred, lambda m: m[:, 1:], lambda m: m[:, :-1]),
    "reversed inside": (lambda x: x[::-1] + x, lambda m: m, lambda m: m),
    "reversed outside": (lambda x: x + 1, lambda m: m, lambda m: m[:, ::-1]),
    "transposed": (lambda x: x.T, lambda m: m, lambda m: m),
    "a row is broadcast": (lambda x: x - x[0], lambda m: m, lambda m: m),
    "a column is broadcast": (lambda x: centred(x) - x[:, :1], lambda m: m, lambda m: m),
    "sums into a column": (lambda x: x.sum(axis=1), lambda m: m, lambda m: m[:, 0]),
    "sums into a row": (lambda x: x.sum(axis=1), lambda m: m, lambda m: m[-1]),
    "two kernels": (lambda x: centred(x) + x.sum(axis=0), lambda m: m, lambda m: m),
    "interleaved": (centred, lambda m: m[:, ::2], lambda m: m[:, 1::2]),
    "another dtype": (lambda x: x.astype(np.int16), lambda m: m, lambda m: m.view(np.int16)[:, :70]),
}


@pytest.mark.parametrize("name", OVERLAPS)
@pytest.mark.sample(host=8)
def test_an_out_that_overlaps_an_input(name, backend):
    function, source, target = OVERLAPS[name]
    for where in {backend, "debug" if backend == "reference" else backend}:
        memory, expected = whole(70, 70), whole(70, 70)
        target(expected)[...] = function(source(expected).copy())
        lw.fuse(function)(source(memory), out=target(memory), backend=where)
        assert memory.tobytes() == expected.tobytes()


def test_outputs_that_swap_their_inputs(backend):
    x, y = whole(2, 300)
    assert lw.fuse(lambda x, y: (y, x))(x, y, out=(x, y), backend=backend)[1] is y
    assert_same((y, x), tuple(whole(2, 300)))


def test_an_input_is_read_by_a_kernel_after_the_one_that_replaces_it(backend):
    x, first = whole(20, 40), np.empty(40, np.float32)
    lw.fuse(lambda x: (centred(x), x[3] + 1))(x, out=(x, first), backend=backend)
    assert_same((x, first), (centred(whole(20, 40)), whole(20, 40)[3] + 1))


def test_an_out_that_is_captured_too(backend):
    memory = whole(300)
    lw.fuse(lambda x: x + memory[::-1])(np.ones(300, np.float32), out=memory, backend=backend)
    assert_same(memory, whole(300)[::-1] + 1)


def test_a_strided_out_keeps_its_gaps(backend):
    x, memory = whole(6, 40), np.zeros((80, 13), np.float32)
    expected = memory.copy()
    expected[::-2, 1::2] = centred(x).T
    lw.fuse(centred)(x, out=memory[::-2, 1::2].T, backend=backend)
    assert_same(memory, expected)


def test_a_byte_swapped_out(backend):
    x = whole(6, 40).astype(">f4")
    assert lw.fuse(centred)(x, out=x, backend=backend) is x
    np.testing.assert_array_equal(x, centred(whole(6, 40)))


def test_out_takes_the_structure_of_the_result():
    x, y, low, high = whole(4, 5)
    got = extremes(x, y, out=(low, high))
    assert got.low is low
    assert got.high is high


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (lambda first: (np.zeros(5),), "dtype f64"),
        (lambda first: (np.zeros(6, np.float32),), r"shape \(6,\)"),
        (lambda first: (np.zeros((2, 5), np.float32),), r"shape \(2, 5\)"),
        (lambda first: (read_only(np.zeros(5, np.float32)),), "read-only"),
        (lambda first: (np.lib.stride_tricks.as_strided(np.zeros(1, np.float32), (5,), (0,)),), "share memory"),
        (lambda first: (first[::-1],), "share memory"),
        (lambda first: (), "has 1 array, but `extremes` gives 2"),
        (lambda first: (None,), "NoneType"),
    ],
)
def test_a_refused_call_writes_nothing(second, message):
    first = np.full(5, 99, np.float32)
    with pytest.raises(lw.ArgumentError, match=message):
        extremes(*whole(2, 5), out=(first, *second(first)))
    assert (first == 99).all()


def test_the_library_example_of_overlap(backend):
    x = np.arange(1, 6, dtype=np.float32)
    lw.fuse(lambda a, b: ops.residual_add(a, b))(x[:-1], x[1:], out=x[1:], backend=backend)
    assert x.tolist() == [1, 3, 5, 7, 9]
