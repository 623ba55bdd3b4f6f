"""Spellings from other libraries get an error that names the one to use."""

import random
import re

import numpy as np
import pytest
from support.sources import define

import lanewise as lw
from lanewise import ops
from lanewise.lang.counterparts import _COUNTERPARTS


def error_of(body):
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    k = define(f"@lw.kernel\ndef k(x, g, s):\n{lines}", rng=np.random.default_rng(0), random=random, ops=ops)["k"]
    with pytest.raises(lw.CompileError) as caught:
        k.program(np.zeros(3, np.float32), np.array(2), 0.5)
    return caught.value


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("for k in range(2):\n    x[k] = ((1, 2), (3,))[k][0]", "`lw.unroll(range(n))`"),
        ("np.empty(3, np.float32)", "`lw.local("),
        ("lw.zeros(3, lw.f32)", "`lw.local("),
        ("np.array([s, s])", "`lw.vector("),
        ("np.sum(x)", "`lw.group_sum(v)`"),
        ("np.linalg.norm(x)", "`lw.norm(v)`"),
        ("np.random.rand()", "`lw.random_uniform("),
        ("np.random.normal(0, 1)", "`lw.random_normal("),
        ("rng.random()", "`lw.random_uniform("),
        ("random.random()", "`lw.random_uniform("),
        ("random.randint(0, 5)", "`lw.random_bits("),
        ("np.linalg.eig(x)", "before the launch"),
        ("ops.softmax(x)", "whole arrays"),
        ("lw.where(s > 0, s, 1)", "`lw.select("),
        ("lw.program_id(0)", "`lw.group_id("),
        ("i, j = lw.global_id()", "`column, row = lw.global_id(0), lw.global_id(1)`"),
        ("lw.syncthreads()", "`lw.barrier()`"),
        ("lw.float32(s)", "`lw.f32`"),
        ("g += 2", "`g[()]`"),
        ("x[:] = (0, 0, 1) * s", "`lw.vector(*t)`"),
        ("x[0] = g[0]", "`g[()]`"),
        ("t = lw.shared(32, lw.f32)", "`lw.shared(lw.f32, 32)`"),
        ("t = lw.local((3, 3), np.int32)", "`lw.local(lw.i32, (3, 3))`"),
        ("t = [0.0] * 9\nt[0] = s", "`lw.local(lw.f32, 9)`"),
    ],
)
def test_the_fix_in_a_kernel(body, words):
    assert words in error_of(body).fix


def test_a_users_function_is_not_taken_for_the_librarys():
    k = define("def clip(v):\n    return v\n@lw.kernel\ndef k(x):\n    x[0] = clip(1)")["k"]
    with pytest.raises(lw.CompileError, match="decorate `clip`"):
        k.program(np.zeros(1))


@pytest.mark.parametrize("body", ["x[s] = 1", "g[()] = s", "x[0] = s & 1", "x[0] = lw.powi(x[0], s)"])
def test_the_weak_type_is_called_a_python_float(body):
    assert "Python float" in error_of(body).message


@pytest.mark.parametrize(
    ("name", "words"), [("cdiv", "(a + b - 1) // b"), ("jit", "@lw.kernel"), ("softmax", "ops.softmax")]
)
def test_a_name_that_the_package_lacks(name, words):
    assert not hasattr(lw, name)
    with pytest.raises(AttributeError, match=f"Fix: .*{re.escape(words)}"):
        getattr(lw, name)


def test_every_counterpart_exists():
    named = re.findall(r"\b(lw|ops)\.(\w+)", " ".join(_COUNTERPARTS.values()))
    assert named and all(hasattr({"lw": lw, "ops": ops}[owner], name) for owner, name in named)
