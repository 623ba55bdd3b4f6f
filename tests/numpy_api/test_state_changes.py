"""What a fused function changes in Python's state is real, happens once, and leaves no stand-in behind."""

import dataclasses
import types

import numpy as np
import pytest
import torch
from support.fusion import assert_same

import lanewise as lw

X = np.array([10.0])
COUNT = 0


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    w: object


class Layer:
    def __init__(self):
        self.weight, self.step = np.array([2.0]), 0

    @lw.fuse
    def count(self, x):
        self.step += 1
        return x * self.step

    @lw.fuse
    def advance(self, x, rate):
        self.previous, self.rate = self.weight, rate * 2
        self.weight = self.weight + x
        return self.weight


def test_numbers_that_change():
    def bump(x):
        global COUNT
        nonlocal total
        COUNT, total = COUNT + 1, total + 2
        log.append(total)
        return x * COUNT

    layer, total, log, fused, first = Layer(), 0, [], lw.fuse(bump), COUNT
    assert "it changes `self.step`" in str(layer.count.explain(X))
    assert [layer.count(X)[0] for _ in range(3)] == [10, 20, 30]
    assert [fused(X)[0] for _ in range(2)] == [10 * first + 10, 10 * first + 20]
    assert (layer.step, total, log) == (3, 4, [2, 4])


def test_stored_values_become_real():
    layer = Layer()
    for expected in 12, 22:
        before, result = layer.weight, layer.advance(X, 0.25)
        assert result is layer.weight and layer.previous is before
        assert (type(result), result[0], before[0]) == (np.ndarray, expected, expected - 10)
        assert (type(layer.rate), layer.rate) == (float, 0.5)


def test_containers_of_arguments_are_changed():
    @lw.fuse
    def descend(p, g, log):
        p["w"] = p["w"] - g
        p["inner"][0] = p.pop("b")
        log["all"].append(Frozen((p["w"].sum(), g)))

    w, b, g = np.ones(2), np.zeros(1), np.full(2, 0.25)
    inner, log = [b + 1], {"all": [None]}
    p = {"w": w, "inner": inner, "b": b, "rate": 0.5}
    descend(p, g, log)
    assert_same((p["w"], w), (np.full(2, 0.75), np.ones(2)))
    assert list(p) == ["w", "inner", "rate"] and p["inner"] is inner and inner[0] is b and type(p["rate"]) is float
    assert type(log["all"][1].w[0]) is np.float64 and log["all"][1].w == (1.5, g)


def test_no_stand_in_is_left_behind():
    state = types.SimpleNamespace(u=X)

    def closure(x):
        state.u = lambda: x

    def failing(x):
        state.u = x * 2
        raise KeyError

    with pytest.raises(lw.ArgumentError, match=r"stores a traced array in `state\.u`"):
        lw.fuse(closure)(X)
    with pytest.raises(KeyError):
        lw.fuse(failing)(X)
    assert state.u is X


def test_a_run_that_is_tried_again_changes_things_once():
    calls, weight = [], np.ones(1)

    def function(x):
        calls.append(1)
        weight[0] += 1
        return x * float(weight[0])

    assert [lw.fuse(function)(X)[0], len(calls), weight[0]] == [20, 1, 2]


def test_a_change_that_another_name_would_miss_is_refused():
    shared = {"w": X}

    def function(a, b):
        a["w"] = a["w"] + 1
        return b["w"] + shared["w"]

    for args in [({"w": X},) * 2, (shared, {"w": X})]:
        with pytest.raises(lw.ArgumentError, match="under another name"):
            lw.fuse(function)(*args)
    assert shared["w"] is X


def test_a_stored_view_shares_its_memory():
    state, x = types.SimpleNamespace(flat=np.zeros(4)), np.arange(4.0)

    def function(x):
        state.flat = state.flat + x
        state.column, state.tail = state.flat.reshape(2, 2).T[1], x[::-1][:2]

    lw.fuse(function)(x)
    state.column += 100
    state.tail *= 2
    assert (state.flat.tolist(), x.tolist()) == ([0, 101, 2, 103], [0, 1, 4, 6])


def test_a_traced_value_in_a_stored_string_is_refused():
    log = []
    with pytest.raises(lw.ArgumentError, match="A string"):
        lw.fuse(lambda x: log.append(f"loss={x.sum()}"))(X)
    assert not log


def test_a_refused_write_to_a_captured_array_names_its_cause():
    state = types.SimpleNamespace(u=np.zeros(1), dx=np.ones(1))

    def function(x):
        state.u += x * len({state.dx[0]})

    with pytest.raises(lw.ArgumentError, match=r"are real, because .*cannot be hashed"):
        lw.fuse(function)(X)


def test_a_modules_parameter_is_written_in_place():
    layer = torch.nn.Linear(1, 1)
    weight, start = layer.weight, layer.weight.item()

    @lw.fuse
    def descend(step):
        layer.weight -= step

    with torch.no_grad():
        descend(torch.ones(1, 1)), descend(torch.ones(1, 1))
    assert layer.weight is weight and weight.item() == pytest.approx(start - 2)
