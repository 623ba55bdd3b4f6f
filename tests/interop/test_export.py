"""An exported program has the calls and their gradients, and runs the right functions in any process, or raises."""

import gc
import io
import math
import os
import subprocess
import sys
from collections import namedtuple

import numpy as np
import pytest
import torch
from support.tensors import CALLS, assert_same_gradients, leaves_like
from torch.export import Dim, export
from torch.testing import assert_close

import lanewise as lw
from lanewise import ops
from lanewise.interop import custom_op
from lanewise.interop.content import digest_of

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
Pair = namedtuple("Pair", "x gain")


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args) + 1


def reloaded(program):
    """As in another process, its functions are found anew."""
    torch.export.save(program, file := io.BytesIO())
    for node in program.graph.nodes:
        if node.target is torch.ops.lanewise.function.default:
            custom_op._CALLS.pop(node.args[0], None)
    file.seek(0)
    return torch.export.load(file).module()


@pytest.mark.parametrize("name", ["one tensor twice", "math", "fused", "custom_vjp"])
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.sample(1)
def test_results_and_gradients(name, strict):
    ours, theirs, shapes = CALLS[name]
    examples = tuple(torch.ones(shape, dtype=torch.float64, requires_grad=strict) for shape in shapes)
    ours(*examples), ours(*examples)
    program = export(Model(ours), examples, strict=strict)
    for module in program.module(), reloaded(program):
        assert_same_gradients(module, Model(theirs), shapes)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.sample(0)
def test_dynamic_sizes(strict):
    joined = lw.fuse(lambda x, y, n: np.concatenate([x, y, x[: n - 1]]) * 2)
    model, sizes = Model(lambda x, y: joined(x, y, x.shape[0])), (({0: Dim("n")}, {0: Dim("m")}),)
    module = reloaded(export(model, tuple(leaves_like([(4,), (4,)])), dynamic_shapes=sizes, strict=strict))
    for n, m in (3, 9), (2000, 2):
        assert_same_gradients(module, lambda x, y: torch.cat([x, y, x[:-1]]) * 2 + 1, [(n,), (m,)])


@pytest.mark.parametrize("name", ["math", "custom_vjp"])
def test_functions_are_found_after_gc_freeze(name):
    """Servers call it once they have imported their code."""
    ours, theirs, shapes = CALLS[name]
    program = export(Model(ours), tuple(leaves_like(shapes)), strict=False)
    gc.freeze()
    assert_same_gradients(reloaded(program), Model(theirs), shapes)


AFTERWARDS = {
    "decomposed": lambda program: reloaded(program.run_decompositions()),
    "compiled": lambda program: torch.compile(program.module(), backend="aot_eager", fullgraph=True),
    "vmap": lambda program: lambda *args: torch.vmap(program.module())(*(x[None] for x in args))[0],
    "exported again": lambda program: export(program.module(), program.example_inputs[0]).module(),
}


@pytest.mark.parametrize("name", AFTERWARDS)
@pytest.mark.sample(0)
def test_what_is_done_with_a_program(name):
    ours, theirs, shapes = CALLS["fused"]
    program = export(Model(ours), tuple(leaves_like(shapes)), strict=False)
    assert_same_gradients(AFTERWARDS[name](program), Model(theirs), shapes)


@pytest.mark.sample(0)
def test_vmap_and_autocast_inside_a_program():
    def layer(product):
        def run(x, w):
            with torch.autocast("cpu", torch.bfloat16):
                y = product(x, w)
            return y + torch.vmap(product, (0, None))(x, w)

        return Model(run)

    x, w = (each.detach().round() for each in leaves_like([(3, 4), (4, 5)], torch.float32))
    module = export(layer(ops.matmul), (x * 0, w * 0), strict=False).module()
    assert_close(module(x, w), layer(torch.matmul)(x, w))


@pytest.mark.sample(0)
def test_a_method_with_objects_for_arguments_and_a_write(monkeypatch):
    monkeypatch.setattr(math, "namesake", type("Pair", (), {}), raising=False)

    @lw.func
    def larger(a, b):
        return lw.maximum(a, b)

    class Layer(torch.nn.Module):
        def __init__(self, offset):
            super().__init__()
            self.offset, self.weight = offset, torch.nn.Parameter(torch.full((3,), 2.0))
            self.register_buffer("total", torch.zeros(3))

        @lw.fuse
        def step(self, pair, total, fn, dtype):
            total += 1
            return ops.reduce(fn, pair.x * pair.gain + self.offset, -1e9).astype(dtype)

        def forward(self, x):
            return self.step(Pair(x * self.weight, 0.5), self.total, larger, np.float64)

    layers = [Layer(offset) for offset in (1.0, 10.0, 100.0)]
    module, x = reloaded(export(layers[1], (torch.ones(3),), strict=False)), torch.arange(3.0)
    assert module(x).item() == module(x).item() == 12 and module.total.tolist() == [2] * 3
    layers[1].offset = 20.0
    with pytest.raises(lw.ArgumentError, match="has changed"):
        module(x)


def test_what_a_program_cannot_hold_is_refused():
    weight = torch.ones(3)
    for function, match in (lambda x: x * weight, "as an argument"), (lambda x: x + np.random.rand(), "every call"):
        with pytest.raises(lw.ArgumentError, match=match):
            export(Model(lw.fuse(function)), (torch.ones(3),), strict=False)


SOURCE = """
import numpy as np
import lanewise as lw
from lanewise import ops
GAIN, TABLE = 2, np.arange(3, dtype=np.float32)
@lw.elementwise
def curve(x):
    return x * x + 3
def helper(x, shift=4):
    return ops.relu(x) + shift
@lw.fuse
def layer(x):
    return curve(helper(x)) * GAIN + TABLE
"""
EDITS = ("GAIN, TABLE = 2", "GAIN, TABLE = 5"), ("arange", "ones"), ("+ 3", "- 3"), ("=4", "=6"), ("relu", "silu")


def test_a_digest_covers_all_that_a_function_reads_and_not_where_it_is(tmp_path):
    def digest(source, name):
        (path := tmp_path / f"{name}.py").write_text(source)
        exec(compile(source, path, "exec"), space := {"__name__": name})
        return digest_of(space["layer"])

    assert digest(SOURCE, "first") == digest(f"\n\n# Moved.\n{SOURCE}", "second")
    assert len({digest(SOURCE.replace(*edit), f"edit{k}") for k, edit in enumerate([("", ""), *EDITS])}) == 6


_LOAD = """
import lanewise as lw, runpy, sys, torch
module, x = torch.export.load(sys.argv[1] + "/program.pt2").module(), torch.tensor([-1.0, 0, 1], requires_grad=True)
for name in None, "edited", "same":
    defined = name and runpy.run_path(f"{sys.argv[1]}/{name}.py")
    try:
        y = module(x)
        print(y.tolist(), torch.autograd.grad(y.sum(), x)[0].tolist())
    except lw.ArgumentError as error:
        print(error.message.partition("this process ")[2][:14])
"""


@pytest.mark.sample(0)
def test_another_process_runs_the_right_function_or_raises(tmp_path):
    (tmp_path / "edited.py").write_text(SOURCE.replace(*EDITS[2]))
    (path := tmp_path / "same.py").write_text(SOURCE)
    exec(compile(SOURCE, path, "exec"), space := {"__name__": "model"})
    model = Model(lambda x: space["layer"](ops.cumsum(lw.maximum(x, -x)) - 1))
    torch.export.save(export(model, (torch.ones(3),), strict=False), tmp_path / "program.pt2")
    environment = {**os.environ, "PYTHONHASHSEED": "7"}
    said = subprocess.check_output([sys.executable, "-c", _LOAD, tmp_path], env=environment, text=True)
    assert said.splitlines() == ["has no `layer`", "has none with ", "[39.0, 40.0, 59.0] [-20.0, 0.0, 20.0]"]


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.sample(0)
def test_a_float_that_comes_from_a_size(strict):
    scaled = lw.fuse(lambda x, count, scale: x[1:] * scale + count)
    model, sizes = Model(lambda x: scaled(x, x.shape[0], 1 / x.shape[0])), (({0: torch.export.Dim("n", min=3)},),)
    program = torch.export.export(model, (torch.ones(5).double(),), dynamic_shapes=sizes, strict=strict)
    assert_same_gradients(reloaded(program), lambda x: x[1:] / 8 + 9, [(8,)])


def test_functions_that_differ_in_what_a_library_object_holds():
    class Gain(float):
        pass

    def using(thing):
        return lw.fuse(lambda x: thing(x))

    things = [np.add.reduce, np.maximum.reduce, {"a": 1}.get, {"a": 2}.get, Gain(2), Gain(3), (2.0).__mul__]
    things += [(3.0).__mul__, np.vectorize(lambda x: x + 1), np.vectorize(lambda x: x + 2)]
    assert len({digest_of(using(each)) for each in things}) == len(things)
    total, most, x = using(np.add.reduce), using(np.maximum.reduce), torch.arange(4.0)
    assert torch.export.export(Model(lambda x: total(x) - most(x)), (x,)).module()(x) == 6 - 3 + 1
