"""Kernels and functions travel to other processes, which compile them for themselves."""

import linecache
import pickle
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import lanewise as lw

cloudpickle = pytest.importorskip("cloudpickle")

DEFINITIONS = """
from __future__ import annotations
import typing
import numpy as np
import lanewise as lw
from lanewise import comptime, i32, ops, sqrt

SECRET = "not for the workers"
SCALE = 3

@lw.func
def power(x, n: comptime):
    return x if n == 1 else x * power(x, n - 1)

@lw.kernel(workgroup_size=32)
def cubes(x, out, mode: comptime = "cube"):
    i: i32 = lw.global_id()
    out[i] = SCALE * power(x[i], 3 if mode == "cube" else 2) + lw.workgroup_size()

@lw.indexed_map
def reverse(i, x):
    return len(x) - 1 - i, x[i]

@lw.elementwise(math="portable")
def root(x, *, offset=1):
    return sqrt(x) + offset

@lw.fuse
def share(x, limit: comptime = 0.5):
    return root(x) / ops.sum(root(x)) if limit > 0 else x

def halved(x):
    def is_large(y):
        return True if np.max(y) > 2 else False
    while is_large(x):
        x = x / 2
    return x

def clipper(limit):
    return lambda x: x * 0 if x.max() > limit else x

clipped = clipper(5)

@lw.fuse
def settled(x):
    if x.sum() > 0:
        x = clipped(halved(x))
    return x

class Solver:
    def flipped(self, x):
        return -x if x[0] > 0 else x

    @lw.fuse
    def solve(self, x):
        return self.flipped(x)

class Spring(typing.NamedTuple):
    stiffness: float

    def pull(self, offset):
        return self.stiffness * offset

@lw.kernel
def pulled(x, spring, out):
    out[lw.global_id()] = spring.pull(x[lw.global_id()])

class Unrelated:
    def password(self):
        return "not for the workers"

def doubled(x):
    return 2 * x

def scaled(factor):
    return lw.elementwise(lambda x: x * factor)

builder = lw.Builder("ones")
builder.store(builder.buffer("out", lw.f64, "write"), builder.global_id(), builder.const(1, lw.f64))
ones, fivefold = lw.kernel(builder.finish()), scaled(5)
custom = lw.custom_vjp(doubled, lambda gradient, x: 7 * gradient)
"""

USES = """
import numpy as np, lanewise as lw
x, out = np.array([1.0, 4.0, 9.0]), np.zeros(3)
cubes(x, out, grid=3)
assert out.tolist() == [35, 224, 2219]
cubes(x, out, "square", grid=3)
assert out.tolist() == [35, 80, 275]
reverse(x, out, grid=3)
assert out.tolist() == [9, 4, 1]
pulled(x, Spring(2.0), out, grid=3)
assert out.tolist() == [2, 8, 18]
ones(out, grid=3)
assert out.tolist() == [1, 1, 1]
assert root(x).tolist() == [2, 3, 4] and fivefold(x).tolist() == [5, 20, 45]
assert share(x).tolist() == [2 / 9, 3 / 9, 4 / 9] and share.__qualname__ == "share"
assert settled(x).tolist() == [1 / 8, 4 / 8, 9 / 8] and Solver().solve(x).tolist() == [-1, -4, -9]
assert lw.vjp(custom, x)[1](x)[0].tolist() == [7, 28, 63]
"""
NAMES = ("cubes", "reverse", "root", "share", "ones", "fivefold", "custom", "settled", "Solver", "pulled", "Spring")


def run_elsewhere(payload):
    worker = f"import pickle, sys\nglobals().update(pickle.load(sys.stdin.buffer))\n{USES}\nprint('right')"
    assert subprocess.check_output([sys.executable, "-c", worker], input=payload).strip() == b"right"


@pytest.mark.sample(0)
def test_a_script_that_the_worker_cannot_read(tmp_path):
    script = tmp_path / "script.py"
    sending = f"import cloudpickle, sys\ncloudpickle.dump({{k: globals()[k] for k in {NAMES}}}, sys.stdout.buffer)"
    script.write_text(f"{DEFINITIONS}\n{USES}\n{sending}")
    payload = subprocess.check_output([sys.executable, script])
    script.unlink()
    assert b"not for the workers" not in payload
    run_elsewhere(payload)


def test_a_notebook_cell(monkeypatch):
    name, namespace = "<cell 7>", {"__name__": "__main__"}
    monkeypatch.setitem(linecache.cache, name, (len(DEFINITIONS), None, DEFINITIONS.splitlines(True), name))
    exec(compile(DEFINITIONS, name, "exec"), namespace)
    once = cloudpickle.loads(cloudpickle.dumps({key: namespace[key] for key in NAMES}))
    monkeypatch.delitem(linecache.cache, name)
    run_elsewhere(cloudpickle.dumps(once))  # A scheduler may pass it on.


@pytest.mark.sample(0)
def test_plain_pickle_serves_a_pool_of_spawned_processes(tmp_path):
    script = tmp_path / "script.py"
    pool = """
        if __name__ == "__main__":
            import multiprocessing
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                x = np.array([1.0, 4.0])
                pool.apply(cubes, (x, x), {"grid": 2})
                import cloudpickle  # It drops the file's name, and a plain function takes no text along.
                assert lw.fuse(cloudpickle.loads(cloudpickle.dumps(clipped)))(x).tolist() == [1, 4]
                print(pool.apply(root, (x,)), pool.apply(share, (x,)))
    """
    script.write_text(DEFINITIONS + textwrap.dedent(pool))
    assert subprocess.check_output([sys.executable, script], text=True).strip() == "[2. 3.] [0.4 0.6]"


@pytest.mark.parametrize("value", [lw.exp, lw.global_id, lw.ops.softmax, lw.ops.relu, lw.random_bits, lw.stop_gradient])
def test_what_can_be_imported_travels_by_name(value):
    assert pickle.loads(pickle.dumps(value)) is cloudpickle.loads(cloudpickle.dumps(value)) is value


def test_a_changed_capture_travels():
    factor = 2

    @lw.elementwise
    def scaled(x):
        return x * factor

    first = cloudpickle.loads(cloudpickle.dumps(scaled))
    factor = 3
    second = cloudpickle.loads(cloudpickle.dumps(scaled))
    assert (first(np.ones(1))[0], second(np.ones(1))[0]) == (2, 3)
