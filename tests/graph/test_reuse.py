"""What makes a fused function trace or compile again, and what does not."""

import collections
import contextvars
import dataclasses
import functools
import gc
import sys
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
from support.fusion import assert_same, whole

import lanewise as lw
from lanewise import ops
from lanewise.numpy_api.fuse import FusedFunction
from lanewise.runtime import backends

K = 2
X = np.array([10.0])


@pytest.fixture
def traces(monkeypatch):
    seen, trace = [], FusedFunction._record
    monkeypatch.setattr(FusedFunction, "_record", lambda self, *args: (seen.append(self), trace(self, *args))[1])
    return seen


@pytest.fixture
def compiles(monkeypatch, backend):
    kind = type(backends.get(backend))
    seen, compile_ = [], kind.compile
    monkeypatch.setattr(kind, "compile", lambda *args: (seen.append(args), compile_(*args))[1])
    return seen


def test_new_floats_neither_trace_nor_compile(backend, traces, compiles):
    step, x = lw.fuse(lambda x, rate, decay: x - rate * (1 - decay) * x), whole(100)
    for rate, decay in [(0.1, 0.5), (0.2, 0.0), (1.0, 1.0), (np.inf, -0.0)]:
        with np.errstate(all="ignore"):
            assert_same(step(x, rate, decay, backend=backend), x - rate * (1 - decay) * x)
        assert (len(traces), len(compiles)) == (1, 1)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x: x * x.shape[0] + x[0], [(8, 96), (40, 256), (3, 1600)]),
        (lambda x: x - x.max(axis=1, keepdims=True), [(2, 1000), (77, 1000), (5, 1016)]),
        (lambda x: x.sum(axis=0), [(42, 64), (46, 160)]),
    ],
)
def test_new_sizes_reuse_compiled_code(function, shapes, backend, compiles):
    fused = lw.fuse(function)
    for shape in shapes:
        x = lw.asarray(whole(*shape), backend=backend)
        assert_same(fused(x, backend=backend).numpy(), function(whole(*shape)))
        assert len(compiles) == 1


def test_other_arguments_are_compile_time_values(traces):
    @lw.fuse
    def function(x, axis, name, flag, scale: lw.comptime):
        return getattr(x if flag and scale > 1 else -x, name)(axis=axis)

    x = whole(3, 4)
    for _ in range(2):
        assert_same(function(x, 0, "sum", True, 2.0), x.sum(axis=0))
        assert_same(function(x, 1, "sum", True, 2.0), x.sum(axis=1))
        assert_same(function(x, 1, "max", True, 0.5), (-x).max(axis=1))
    assert traces.count(function) == 3


def test_a_pinned_integer_is_a_run_time_value(traces):
    @lw.fuse
    def shifted(x, by: lw.i32):
        return x + by

    assert [shifted(np.array([1], np.int32), by)[0] for by in (1, 5)] == [2, 6]
    assert len(traces) == 1


def test_equal_values_of_other_types_are_other_arguments():
    add, x = lw.fuse(lambda x, k: x + k), np.array([True])
    assert [add(x, k).dtype for k in (True, 1, 1.0, np.int8(1), np.float32(1))] == ["?", "i8", "f8", "i1", "f4"]


def helper(x):
    return x * K


@lw.elementwise
def scalar_helper(x):
    return x * K


fused_helper = lw.fuse(helper)


@pytest.mark.parametrize(
    "function",
    [helper, lambda x: helper(x), lambda x: scalar_helper(x), lambda x: fused_helper(x), functools.partial(helper)],
)
def test_a_changed_global(function, monkeypatch):
    fused = lw.fuse(function)
    assert fused(X) == 20
    monkeypatch.setitem(globals(), "K", 3)
    assert fused(X) == 30


def test_a_changed_closure_or_helper(traces):
    k, act = 2, abs
    fused = lw.fuse(lambda x: act(x * k))
    assert (fused(X), fused(X), len(traces)) == (20, 20, 1)
    k = -3
    assert fused(X) == 30
    act = np.negative
    assert fused(-X) == -30


class Plain:
    scale = 2

    @property
    def twice(self):
        return 2 * self.scale

    def __call__(self, x):
        return x * self.scale

    @lw.fuse
    def method(self, x):
        return x * self.scale


class Slots:
    __slots__ = ("scale",)


class MoreSlots(Slots):
    __slots__ = ()


class Forwarding:
    def __init__(self):
        self.__dict__["held"] = {}

    def __getattr__(self, name):
        try:
            return self.held[name]
        except KeyError:
            raise AttributeError(name) from None

    def __setattr__(self, name, value):
        self.held[name] = value


@dataclasses.dataclass
class Settings:
    scale: int = 0


OWNERS = [Plain, Slots, MoreSlots, Forwarding, Settings, types.SimpleNamespace]


@pytest.mark.parametrize("make", [*OWNERS, lambda: types.ModuleType("settings"), lambda: lambda: 0])
def test_a_changed_attribute(make, traces):
    owner = make()
    owner.scale, name = 2, "scale"
    functions = [lw.fuse(lambda x: x * owner.scale), lw.fuse(lambda x: x * getattr(owner, name))]
    assert [function(X) for function in functions * 2] == [20] * 4
    assert len(traces) == 2
    owner.scale = 3
    assert [function(X) for function in functions] == [30] * 2


@pytest.mark.parametrize(
    "make",
    [
        lambda owner: owner.method,
        lambda owner: lw.fuse(owner),
        lambda owner: lw.fuse(lambda x: x * owner.twice / 2),
        lambda owner: lw.fuse(lambda x, owner=owner: owner(x)),
    ],
)
def test_an_attribute_that_comes_to_hide_its_classs(make, monkeypatch):
    function = make(owner := Plain())
    assert function(X) == 20
    monkeypatch.setattr(Plain, "scale", 3)
    assert function(X) == 30
    owner.scale = 4
    assert function(X) == 40


def test_an_attribute_of_a_torch_submodule():
    torch = pytest.importorskip("torch")

    class Model(torch.nn.Module):
        def forward(self, x):
            return x + self.norm.eps

    model = Model()
    model.norm = torch.nn.LayerNorm(1, eps=1.0, elementwise_affine=False)
    fused = lw.fuse(lambda x: model(x))
    assert fused(X) == 11
    model.norm.eps = 2.0
    assert fused(X) == 12


def test_a_module_that_is_imported_inside_the_function(monkeypatch):
    @lw.fuse
    def function(x):
        from fusion_settings import scale

        return x * scale

    monkeypatch.setitem(sys.modules, "fusion_settings", module := types.ModuleType("fusion_settings"))
    for module.scale in (2, 3):
        assert function(X) == 10 * module.scale


class Layer(NamedTuple):
    bias: int

    def apply(self, x):
        return x * K + self.bias


def test_containers_with_methods_or_attributes(monkeypatch):
    layer, table = Layer(0), type("Table", (dict,), {})()
    table.scale = 2
    calls = [
        functools.partial(lw.fuse(lambda x: layer.apply(x)), X),
        functools.partial(lw.fuse(lambda x, layer: layer.apply(x)), X, layer),
        functools.partial(lw.fuse(lambda x, steps: steps[0](x)), X, [helper]),
        functools.partial(lw.fuse(lambda x: x * table.scale), X),
    ]
    assert [call() for call in calls] == [20] * 4
    monkeypatch.setitem(globals(), "K", 3)
    table.scale = 3
    assert [call() for call in calls] == [30] * 4


def test_changed_containers():
    table = {"scales": [2]}
    fused = lw.fuse(lambda x: x * sum(table["scales"]))
    assert fused(X) == 20
    table["scales"].append(1)
    assert fused(X) == 30
    table["scales"] = list(range(1000))
    assert fused(X) == 4995000
    table["scales"][0] = 1
    assert fused(X) == 4995010


def test_a_captured_array_is_read_at_every_call(backend):
    weights = np.array([2.0])
    fused = lw.fuse(lambda x: x * weights + float(weights[0]))
    assert fused(X, backend=backend) == 22
    weights[0] = 3
    assert fused(X, backend=backend) == 33
    weights = np.array([4.0, 5.0])
    assert fused(X, backend=backend).tolist() == [44, 54]


def test_no_array_is_kept_alive():
    fused, x = lw.fuse(lambda x: ops.softmax(x) + x.sum()), whole(3, 40)
    references = weakref.ref(x), weakref.ref(fused(x))
    del x
    gc.collect()
    assert [reference() for reference in references] == [None, None]


@pytest.mark.sample(host=1)
def test_threads_make_the_first_call_together(backend):
    fused, gate = lw.fuse(lambda x, k: x * k - (x + 17).sum(axis=1, keepdims=True)), threading.Barrier(8)

    def call(k):
        x = whole(6, 50 + k % 2, seed=k)
        gate.wait()
        assert_same(fused(x, float(k), backend=backend), x * k - (x + 17).sum(axis=1, keepdims=True))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, range(8)))


def _wrapping(function):
    def make(state):
        @functools.wraps(function)
        def wrapper(x):
            return function(x) * state["k"]

        return wrapper

    return make


class Wrapper:
    def __init__(self, state):
        functools.update_wrapper(self, ops.relu)
        self.state = state

    def __call__(self, x):
        return self.__wrapped__(x) * self.state["k"]


def _through(reach, read):
    def make(state):
        reached = reach(state)
        return lambda x: x * read(reached)

    return make


def _user_dict(state):
    table = collections.UserDict()
    table.data = state
    return table


@pytest.mark.parametrize(
    "make",
    [
        _wrapping(ops.relu),
        _wrapping(np.copy),
        Wrapper,
        _through(lambda state: state.get, lambda get: get("k")),
        _through(lambda state: state.__getitem__, lambda get: get("k")),
        _through(dict.values, sum),
        _through(dict.items, lambda items: dict(items)["k"]),
        _through(types.MappingProxyType, lambda table: table["k"]),
        _through(collections.ChainMap, lambda table: table["k"]),
        _through(_user_dict, lambda table: table.get("k")),
        _through(lambda state: functools.singledispatch(lambda _: state["k"]), lambda get: get(0)),
    ],
)
def test_state_behind_a_wrapper_or_a_view(make, traces):
    state = {"k": 2}
    function = make(state)
    fused = lw.fuse(lambda x: function(x))
    assert ([fused(X) for _ in range(3)], traces.count(fused)) == ([20] * 3, 1)
    state["k"] = 3
    assert fused(X) == 30


def test_a_context_variable():
    scale = contextvars.ContextVar("scale", default=2)
    fused = lw.fuse(lambda x: x * scale.get())
    assert fused(X) == 20
    scale.set(3)
    assert fused(X) == 30


def test_state_that_pytorchs_own_methods_read():
    torch = pytest.importorskip("torch")
    layers = torch.nn.ModuleList([torch.nn.LayerNorm(1, eps=1.0)])
    optimizer = torch.optim.SGD(layers.parameters(), lr=4.0)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.5)
    fused = lw.fuse(lambda x: x * schedule.get_last_lr()[0] + layers[0].eps)
    assert (fused(X), fused(X)) == (41, 41)
    layers[0].eps = 2.0
    assert fused(X) == 42
    optimizer.step()
    schedule.step()
    assert fused(X) == 22
