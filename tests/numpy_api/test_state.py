"""What a fused function reads of Python's state is never stale, and no cache keeps that state alive."""

import collections
import dataclasses
import functools
import gc
import itertools
import os
import random
import threading
import time
import tracemalloc
import types
import weakref

import numpy as np
import pytest
import torch
from support.fusion import assert_same, whole

import lanewise as lw
from lanewise import ops
from lanewise.graph.functions import function as function_module
from lanewise.numpy_api.fuse import FusedFunction

X = np.array([10.0])
TABLE = np.array([3.0])
apply = lw.fuse(lambda x, function: function(x))


@pytest.fixture
def traces(monkeypatch):
    seen, record = [], FusedFunction._record
    monkeypatch.setattr(FusedFunction, "_record", lambda *args: seen.append(1) or record(*args))
    return seen


def _generator(draw):
    rng = np.random.default_rng(0)
    return lambda x: x + draw(rng)


def _counter():
    numbers = itertools.count()
    return lambda x: x + next(numbers)


def _imported(x):
    import random

    return x + random.random()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + random.random(),
        lambda x: x + np.random.rand(1),
        lambda x: x + np.random.default_rng().random(),
        lambda x: x + torch.rand(1).item(),
        lambda x: x + torch.empty(1).uniform_().item(),
        lambda x: x + torch.nn.functional.dropout(torch.arange(1.0, 200.0) ** 2).sum().item(),
        lambda x: x + time.perf_counter_ns(),
        lambda x, draw=random.random: x + draw(),
        lambda x, xp=np: x + xp.random.rand(),
        lambda x: x + getattr(random, "ran" + "dom")(),
        functools.partial(lambda draw, x: x + draw(), random.Random(0).random),
        _generator(lambda rng: rng.normal()),
        _counter(),
        _imported,
    ],
)
def test_what_is_drawn_is_new_at_every_call(function):
    fused = lw.fuse(function)
    assert len({float(fused(X)[0]) for _ in range(4)}) == 4
    assert "It is traced at every call, because" in str(fused.explain(X))


def test_a_generator_is_drawn_from_once_for_each_call():
    fused, weight = lw.fuse(lambda x, rng: x * weight + rng.random()), np.ones(1)
    ours, theirs = np.random.default_rng(0), np.random.default_rng(0)
    assert [fused(X, ours)[0] for _ in range(3)] == [10 + theirs.random() for _ in range(3)]


def test_the_environment_and_print(monkeypatch, capsys):
    fused = lw.fuse(lambda x: print("called") or x * int(os.environ["SCALE"]))
    for scale in "2", "3":
        monkeypatch.setenv("SCALE", scale)
        assert fused(X) == 10 * int(scale)
    assert capsys.readouterr().out == "called\n" * 2


class Base:
    def shifted(self, x):
        return x + TABLE


class Layer(Base):
    offset = np.array([100.0])

    def __init__(self):
        self.weight, self.is_noisy, self.step = np.random.default_rng(0).random(1), False, 0
        self.weight[0] = 2

    def shifted(self, x):
        if self.is_noisy:
            x = x + random.random()
        return super().shifted(x) + Layer.offset

    @property
    def doubled(self):
        return self.weight * 2

    @lw.fuse
    def __call__(self, x):
        assert isinstance(self, Layer) and type(self) is Layer
        return self.shifted(x * self.doubled.T) + np.arange(1)

    @lw.fuse
    def accumulate(self, x):
        self.weight += x
        return self.doubled


def test_captured_and_constant_arrays_cost_no_trace(traces, monkeypatch, backend):
    layer = Layer()
    call = functools.partial(layer, X.astype(np.float32), backend=backend)
    assert [call(), call()] == [143, 143]
    layer.weight[0], layer.step = 3, 7
    assert call() == 163
    layer.weight = np.array([4.0])
    monkeypatch.setitem(globals(), "TABLE", np.array([5.0]))
    monkeypatch.setattr(Layer, "offset", np.array([200.0]))
    assert (call(), len(traces)) == (285, 1)
    layer.weight = np.array([4.0, 1.0])
    assert call().tolist() == [285, 225]


def test_a_branch_that_draws_counts_only_when_it_is_taken(traces):
    layer = Layer()
    assert (layer(X), layer(X), len(traces)) == (143, 143, 1)
    layer.is_noisy = True
    assert layer(X) != layer(X)
    assert "`random.random`" in layer.__call__.explain(X).retraced
    layer.is_noisy, count = False, len(traces)
    assert (layer(X), len(traces)) == (143, count)


def _holder(kind):
    def make(weight):
        holder = kind()
        holder.w = weight
        return lambda: holder.w

    return make


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    w: object


Pair = collections.namedtuple("Pair", "w other")


@pytest.mark.parametrize(
    "reach",
    [
        lambda w: lambda: w,
        lambda w: lambda w=w: w,
        lambda w: lambda *, w=w: w,
        lambda w: functools.partial(lambda w: w, w),
        lambda w: functools.partial(lambda w: w, w=w),
        lambda w: lambda all={"a": [(1, w)]}: sum(each for _, each in all["a"]),
        lambda w: lambda all=collections.OrderedDict(a=w): np.stack(list(all.values()))[0],
        lambda w: lambda all=collections.defaultdict(list, a=w): all["a"],
        lambda w: lambda all=collections.deque([w], 3): all[-1],
        lambda w: functools.partial(lambda pair: pair.w, Pair(w, 1)),
        lambda w: lambda frozen=Frozen(w): frozen.w,
        lambda w: lw.fuse(lambda: w * 1),
        lambda w: lambda: ops.relu(w),
        _holder(types.SimpleNamespace),
        _holder(lambda: types.ModuleType("weights")),
    ],
)
def test_wherever_an_array_is_kept(reach, traces):
    weight = np.array([2.0])
    get = reach(weight)
    fused = lw.fuse(lambda x: x * (get() + 1))
    assert fused(X) == 30
    weight[0] = 3
    assert (fused(X), fused(X), len(traces)) == (40, 40, 1)


def test_an_array_that_python_looks_into_is_watched_by_value(traces):
    matrix = np.array([[2.0]])
    fused = lw.fuse(lambda x: x @ np.linalg.inv(matrix) if matrix.any() else x)
    assert (fused(X), fused(X), len(traces)) == (5, 5, 1)
    matrix[0, 0] = 4
    assert fused(X) == 2.5
    matrix[0, 0] = 0
    assert fused(X) == 10


def test_a_module_of_pytorch(traces):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers, self.drop = torch.nn.ModuleList([torch.nn.Linear(3, 3) for _ in range(2)]), torch.nn.Dropout()
            self.register_buffer("scale", torch.full((3,), 2.0))

        def plain(self, x):
            for layer in self.layers:
                x = x @ layer.weight.T + layer.bias
            return x * self.scale

        forward = lw.fuse(plain)

    model, x = Model(), torch.randn(2, 3)
    with torch.no_grad():
        for _ in range(3):
            torch.testing.assert_close(model(x), model.plain(x))
            model.layers[1].weight.mul_(2)
            model.scale = model.scale + 1
    assert len(traces) == 1
    with pytest.raises(lw.ArgumentError, match="needs a gradient"):
        model(x)


def test_a_captured_array_is_written_in_place(traces):
    layer = Layer()
    weight = layer.weight
    assert [layer.accumulate(X)[0] for _ in range(3)] == [24, 44, 64]
    assert layer.weight is weight and (weight[0], len(traces)) == (32, 1)


def test_an_argument_that_is_captured_too():
    shared = np.ones(2)

    def function(x):
        x *= 2
        return shared * 1

    fused = lw.fuse(function)
    assert fused(np.ones(2)).tolist() == fused(np.ones(2)).tolist() == [1, 1]
    with pytest.raises(lw.ArgumentError, match=r"its argument `x`, which shares .* that it captures as `shared`"):
        fused(shared)
    assert shared.tolist() == [1, 1]


def test_an_overlap_tells_two_arrays_of_one_name_apart():
    w = np.ones(2)
    weighted = lw.custom_vjp(lambda x: x * w, lambda gradient, x: gradient * w)

    def of_argument(w):
        w += 1
        return weighted(w)

    def of_captured(x):
        np.add(w, x, out=w)
        return weighted(x)

    for function, x, written in (of_argument, w, "its argument"), (of_captured, np.zeros(2), "the captured"):
        with pytest.raises(lw.ArgumentError, match=f"{written} `w`, .* a function of `lw.custom_vjp` captures as `w`"):
            lw.fuse(function)(x)


def test_defaults_code_and_computed_names():
    def helper(x, k=2, *, j=1):
        return x * k * j

    state = types.SimpleNamespace(k0=1)
    fused = lw.fuse(lambda x: helper(x) * getattr(state, f"k{len(x) - 1}") * sum(vars(state).values()))
    assert fused(X) == 20
    helper.__defaults__ = (3,)
    assert fused(X) == 30
    helper.__kwdefaults__["j"] = 2
    assert fused(X) == 60
    state.k0 = 2
    assert fused(X) == 240
    state.other = 1
    assert fused(X) == 360
    helper.__code__ = (lambda x, k=0, *, j=0: x).__code__
    assert fused(X) == 60


def test_other_threads_see_the_real_arrays():
    layer, seen, stop = Layer(), set(), threading.Event()

    def look():
        while not stop.is_set():
            seen.update({type(layer.weight), type(TABLE), type(Layer.offset)})

    thread = threading.Thread(target=look)
    thread.start()
    for size in range(1, 6):
        layer(np.ones(size), backend="reference")
    stop.set()
    thread.join()
    assert seen == {np.ndarray}


@pytest.mark.parametrize(
    "use",
    [
        lambda model: model(X),
        lambda model: model.accumulate(X),
        lambda model: lw.vjp(model.shifted, X)[1](X),
        lambda model: lw.vjp(model.__call__, X)[1](X),
        lambda model: apply(X, model.shifted),
    ],
)
def test_no_cache_keeps_a_model_alive(use):
    model = Layer()
    use(model), use(model)
    references = weakref.ref(model), weakref.ref(model.weight)
    del model
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_a_wrapper_with_other_parameters():
    def scaled(x, scale):
        return x * scale

    @functools.wraps(scaled)
    def wrapper(x):
        return scaled(x, 2)

    assert_same(lw.fuse(wrapper)(whole(3)), whole(3) * 2)


def test_hooks_of_a_module():
    class Double(torch.nn.Module):
        def forward(self, x):
            return x * 2

    module, seen, scale = Double(), {}, np.array([10.0])
    fused = lw.fuse(lambda x: module(x) + 1)
    assert fused(X) == 21
    module.register_forward_pre_hook(lambda module, given: given[0] * scale)
    assert fused(X) == 201
    scale[0] = 5
    module.register_forward_hook(lambda module, given, result: seen.update(result=result))
    assert fused(X) == 101
    assert_same(seen["result"], np.array([100.0]))
    with torch.nn.modules.module.register_module_forward_hook(lambda module, given, result: -result):
        assert fused(X) == -99


def test_what_a_cache_gives_may_change():
    table = functools.cache(np.ones)
    fused = lw.fuse(lambda x: x * table(1))
    assert fused(X) == 10
    table(1)[0] = 3
    assert fused(X) == 30


class Attributes(dict):
    __getattr__ = dict.__getitem__


def test_a_dict_keeps_its_class():
    config = Attributes(k=2)
    assert lw.fuse(lambda x, p: x * p.w * config.k)(X, Attributes(w=X)) == 200
    counts = collections.defaultdict(int, w=X)
    assert lw.fuse(lambda p: p["w"] + p["missing"])(counts) == 10 and counts["missing"] == 0 and len(counts) == 2
    assert type(lw.fuse(lambda p: p)(collections.OrderedDict(w=X))) is collections.OrderedDict


def test_hand_written_halves_do_not_keep_their_model_alive():
    class Model:
        def __init__(self):
            self.op = lw.custom_vjp(self.forward, self.backward)

        def forward(self, x):
            return x * 2

        def backward(self, gradient, x):
            return gradient * 2

    model = Model()
    reference, pullback = weakref.ref(model), lw.vjp(model.op, X)[1]
    assert apply(X, model.op) == 20
    del model
    gc.collect()
    assert pullback(X) == (20,)
    del pullback
    gc.collect()
    assert reference() is None


@pytest.mark.sample(0)
def test_the_constants_of_old_traces_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(function_module, "_MOST_CONSTANT_BYTES", 1 << 20)
    fused = lw.fuse(lambda x: x + np.arange(1 << 16)[:, None])
    fused(np.ones(1), backend="cpu")
    tracemalloc.start()
    for size in range(2, 22):
        fused(np.ones(size), backend="cpu")
    gc.collect()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 6 << 20


def test_numpys_functions_in_c_are_pure():
    fused = lw.fuse(lambda x: np.concatenate([np.where(x > 0, x, 0), x]))
    assert fused.explain(np.ones(3)).retraced is None
