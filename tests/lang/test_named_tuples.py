"""A named tuple keeps its fields in a kernel."""

from collections import namedtuple
from typing import Any, NamedTuple

import numpy as np
import pytest
from support.sources import define

import lanewise as lw

Step = namedtuple("Step", "dt gravity")
Swapped = namedtuple("Swapped", "gravity dt")


class World(NamedTuple):
    shape: Any
    step: Step
    LIMIT = 9

    @property
    def fall(self):
        return self.step.dt * self.step.gravity


@lw.kernel
def advance(world):
    i = lw.global_id()
    world.shape[i] = world.shape[i] * world.step.dt + world.step.gravity


def test_fields_in_full_calls_and_replays(backend):
    for step in (Step(2.0, 3.0), Step(4.0, 5.0), Swapped(4.0, 5.0), Step(6.0, 7.0), Swapped(1.0, 2.0)):
        x = np.arange(4, dtype=np.float32)
        advance(World(x, step), grid=4, backend=backend)
        assert x.tolist() == [k * step.dt + step.gravity for k in range(4)]


def test_a_replay_tells_classes_apart(monkeypatch):
    x = np.ones(1)
    advance(World(x, Step(1.0, 0.0)), grid=1, backend="cpu")
    with monkeypatch.context() as patch:
        patch.setattr(advance, "_specialize", None)
        for _ in range(10):
            advance(World(x, Step(1.0, 2.0)), grid=1, backend="cpu")
    assert x[0] == 1 + 2 * 10
    advance(World(x, Swapped(7.0, 0.0)), grid=1, backend="cpu")
    assert x[0] == 7


def test_fields_survive_branches_loops_and_helpers(backend):
    @lw.func
    def faster(a, b):
        if a.dt > b.dt:
            return a
        return b

    @lw.autotune({"workgroup_size": [32]})
    def choose(a, b, out):
        i = lw.global_id()
        chosen = a
        for _ in range(i):
            chosen = faster(chosen, b)
        dt, _ = chosen
        out[i] = chosen.gravity + dt + chosen[0]

    out = np.zeros(2, np.float32)
    choose(Step(np.float32(1), np.float32(10)), Step(np.float32(2), np.float32(20)), out, grid=2, backend=backend)
    assert out.tolist() == [12, 24]


def test_other_attributes_of_a_compile_time_one_are_watched():
    class Scaled(Step):
        scale = 2

    @lw.kernel
    def read(step: lw.comptime, out):
        out[0] = step.dt * step.scale

    def check(step):
        out = np.zeros(1)
        for _ in range(2):
            read(step, out, grid=1)
            assert out[0] == step.dt * step.scale

    first, second = Scaled(10, 0), Scaled(10, 0)
    check(first)
    Scaled.scale = 3
    check(first)
    second.scale = 4
    check(second)
    second.scale = 5
    check(second)


def test_fields_in_an_elementwise_function_and_its_gradient(backend):
    @lw.elementwise
    def moved(x, step):
        return x * step.dt + step.gravity

    x = np.arange(4, dtype=np.float32)
    for step in (Step(2.0, 3.0), Swapped(2.0, 3.0), Step(x, 1.0), Swapped(x, 1.0)):
        assert moved(x, step, backend=backend).tolist() == (x * step.dt + step.gravity).tolist()
    _, slopes = lw.vjp(moved, x, Swapped(x, x), backend=backend)[1](np.ones_like(x))
    assert slopes.dt.tolist() == x.tolist() and slopes.gravity.tolist() == [1] * 4


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y = w.step.mass", "its fields are dt, gravity"),
        ("y = w.step._replace(mass=1)", "its fields are dt, gravity"),
        ("w.step.dt = 1", "_replace"),
        ("y = Step(1)", "missing a required argument: 'gravity'"),
        ("p = w.step\n    for _ in range(len(w.shape)):\n        y = p.dt\n        p = other", "every path"),
    ],
)
def test_refusals(body, words):
    k = define(f"@lw.kernel\ndef k(w, other):\n    {body}\n", Step=Step)["k"]
    with pytest.raises(lw.CompileError, match=words):
        k.program(World(np.zeros(1), Step(1.0, 2.0)), Swapped(1.0, 2.0))
