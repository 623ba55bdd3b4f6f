"""What a launch says about habits from Triton, Numba and NumPy."""

import warnings
from collections.abc import Iterable

import numpy as np
import pytest
from support.sources import define

import lanewise as lw


def kernel_of(body):
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    return define(f"@lw.kernel\ndef k(x, out, n):\n{lines}")["k"]


def warnings_of(body, shape=8, n=8, **launch):
    """Of three launches, the last two of which are replays."""
    k, x, out = kernel_of(body), np.ones(shape, np.float32), np.zeros(shape, np.float32)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(3):
            k(x, out, n, backend="reference", **launch)
    return [str(each.message) for each in caught]


def refusal(body, shape=8, n=8, **launch):
    """The diagnostic that refuses each of three launches before it has written, or None if all three run."""
    k, x, out = kernel_of(body), np.ones(shape, np.float32), np.zeros(shape, np.float32)
    found = []
    for _ in range(3):
        try:
            k(x, out, n, backend="reference", **launch)
        except lw.CompileError as error:
            found += error.diagnostics
            assert not out.any()
    assert not found or found == found[:1] * 3
    return found[0] if found else None


def finding(body, shape=8, n=8, **launch):
    try:
        kernel_of(body)(np.ones(shape, np.float32), np.zeros(shape, np.float32), n, backend="debug", **launch)
    except lw.SanitizerError as error:
        return error
    return None


ID = "i = lw.global_id()\n"
ADD, ADD_AT_K = "out[0] = out[0] + x[i]", "out[k] = out[k] + x[i]"
BY_GROUP = "out[lw.group_id()] = out[lw.group_id()] + 1"
SHARED = "s = lw.shared(lw.f32, 8)\ns[{0}] = s[{0}] + x[i]\nlw.barrier()\nout[i] = s[0]"
PLUS = "`out[index] += value`"
RACING = [
    (ID + ADD, PLUS),
    ("out[0] = out[0] + 1", PLUS),
    (ID + "out[n - 1] = out[n - 1] - x[i] * x[i]", "`out[index] -= value`"),
    (ID + "out.flat[0] = max(out.flat[0], x[i])", "`lw.atomic_max`"),
    (ID + f"for k in range(n):\n    {ADD_AT_K}", PLUS),
    (ID + "total = out[0]\nfor k in range(n):\n    total += x[i]\nout[0] = total", PLUS),
    (ID + f"if i < n:\n    {ADD}", PLUS),
    (ID + f"if i >= len(x):\n    return\n{ADD}", PLUS),
    (ID + "out[lw.group_id()] = out[lw.group_id()] + x[i]", PLUS),
    (ID + "out[i // 2] = out[i // 2] + 1", PLUS),
    (ID + "out[i % 2] = out[i % 2] * x[i]", "`out[index] *= value`"),
    (ID + SHARED.format(0), "`s[index] += value`"),
    (ID + SHARED.format("lw.local_id() // 2"), "`s[index] += value`"),
]


@pytest.mark.parametrize(("body", "fix"), RACING)
def test_a_plain_update_of_one_element_is_refused_and_the_debug_backend_agrees(body, fix):
    refused = refusal(body, grid=8, workgroup_size=8)
    assert refused.code == "racing-update" and fix in refused.fix
    assert fix in finding(body, grid=8, workgroup_size=8).fix
    assert refusal(body, grid=1, workgroup_size=1) is refusal(body, grid=0) is None


@pytest.mark.parametrize(
    ("index", "racing", "sound"),
    [("i", (8, 2), (8, 1)), ("lw.global_id(1)", (2, 8), (1, 8)), ("i + lw.global_id(1)", (2, 2), (2, 1))],
)
def test_an_index_that_does_not_tell_the_axes_of_the_grid_apart(index, racing, sound):
    body = ID + f"k = {index}\n{ADD_AT_K}"
    assert refusal(body, grid=racing).code == "racing-update" and PLUS in finding(body, grid=racing).fix
    assert refusal(body, grid=sound) is finding(body, grid=sound) is None


@pytest.mark.parametrize(
    ("body", "launch"),
    [
        (ID + "out[i] = out[i] + x[0]", {"grid": 8}),
        (ID + "out[0] += x[i]", {"grid": 8}),
        (ID + "out[i // 2] += x[i]", {"grid": 8}),
        (ID + "lw.atomic_add(out, 0, x[i])", {"grid": 8}),
        (ID + f"if i == 0:\n    {ADD}", {"grid": 8}),
        (ID + f"if i < 1:\n    {ADD}", {"grid": 8}),
        (ID + f"if i < n:\n    {ADD}", {"grid": 8, "n": 1}),
        (ID + f"if i < n:\n    {ADD}", {"grid": 8, "n": -1}),
        (ID + f"if i >= n:\n    {ADD}", {"grid": 8, "n": 7}),
        (ID + f"if i > 0:\n    return\n{ADD}", {"grid": 8}),
        (ID + f"k = 0\nfor _ in range(i):\n    k += 1\n{ADD_AT_K}", {"grid": 8}),
        (ID + f"for k in range(n):\n    if i > 0:\n        break\n    {ADD_AT_K}", {"grid": 8}),
        (ID + f"for k in range(n):\n    if i >= 1:\n        continue\n    {ADD_AT_K}", {"grid": 8}),
        (ID + "own = lw.local(lw.f32, 1)\nown[0] = own[0] + x[i]\nout[i] = own[0]", {"grid": 8}),
        (ID + f"if n == 1:\n    {ADD}\nelse:\n    lw.atomic_add(out, 0, x[i])", {"grid": 8}),
        (ID + f"if len(out) > 1:\n    out[i] = out[i] + x[i]\n    return\n{ADD}", {"grid": 8}),
        (ID + f"for k in range(n):\n    if n > 1:\n        continue\n    {ADD_AT_K}", {"grid": 8}),
        (ID + f"for k in range(n):\n    if n > 1:\n        return\n{ADD}", {"grid": 8}),
        (ID + f"for k in range(n):\n    {ADD_AT_K}", {"grid": 8, "n": 0}),
        (ID + f"for k in range(0, n, -1):\n    {ADD_AT_K}", {"grid": 8}),
        (ID + f"for k in range(i, 1):\n    {ADD}", {"grid": 8}),
        (ID + f"for k in range(i, n, 4):\n    {ADD_AT_K}", {"grid": 4}),
        (ID + f"k = i // 2\nif i % 2 == 0:\n    {ADD_AT_K}", {"grid": 8}),
        (ID + f"k = 4 * lw.global_id(1) + i\n{ADD_AT_K}", {"grid": (4, 2)}),
        (ID + SHARED.format("lw.local_id()"), {"grid": 8, "workgroup_size": 4}),
        (ID + SHARED.format(0), {"grid": 8, "workgroup_size": 1}),
        ("if lw.group_count() == 1:\n    out[0] = out[0] + 1", {"groups": 8, "workgroup_size": 1}),
        (BY_GROUP, {"grid": 8, "workgroup_size": 1}),
        (BY_GROUP, {"groups": 8, "workgroup_size": 1}),
        ("lw.atomic_add(out, lw.group_id(), 1)", {"grid": 8}),
        ("out[lw.group_id() * 4 + lw.local_id()] = 1", {"grid": 8, "workgroup_size": 4}),
        (f"if lw.local_id() == 0:\n    {BY_GROUP}", {"grid": 8, "workgroup_size": 4}),
    ],
)
def test_a_kernel_without_a_race_runs(body, launch):
    assert finding(body, **launch) is None
    assert refusal(body, **launch) is None


def test_the_refusal_waits_for_a_launch_that_races(backend):
    k, x, out = kernel_of(ID + ADD), np.ones(8, np.float32), np.zeros(1, np.float32)
    k(x, out, 0, grid=1, backend=backend)
    for _ in range(2):
        with pytest.raises(lw.CompileError, match="racing-update"):
            k(x, out, 0, grid=8, backend=backend)
    assert out[0] == 1


@pytest.mark.parametrize(("guard", "sound", "total"), [("if i < n", 1, 2), ("for _ in range(n)", 0, 0)])
def test_a_replay_does_not_hide_a_race_that_a_scalar_brings(backend, guard, sound, total):
    k, x, out = kernel_of(ID + f"{guard}:\n    {ADD}"), np.ones(8, np.float32), np.zeros(1, np.float32)
    for _ in range(2):
        k(x, out, sound, grid=8, backend=backend)
    with pytest.raises(lw.CompileError, match="racing-update"):
        k(x, out, 8, grid=8, backend=backend)
    assert out[0] == total


def test_a_race_with_a_neighbour_is_not_mended_by_an_atomic():
    fix = finding(ID + "out[i] = out[i] + out[(i + 1) % n]", grid=8).fix
    assert "atomic" not in fix and "+=" not in fix


def test_a_histogram_is_told_of_atomics():
    assert PLUS in finding(ID + "out[int(x[i])] = out[int(x[i])] + 1", grid=8).fix


ROW_SUMS = """row = lw.group_id()
total = lw.group_sum(x[row, lw.local_id()])
if lw.local_id() == 0:
    out[row, 0] = total"""


def test_workgroups_given_as_the_grid():
    found = refusal("pid = lw.group_id()\nout[pid] = 2 * x[pid]", grid=8)
    assert found.code == "grid-for-groups" and "stops at 0" in found.message and "`groups=8`" in found.fix
    found = refusal(ROW_SUMS, (64, 32), grid=64, workgroup_size=32)
    assert "stops at 1" in found.message and "`groups=64`" in found.fix
    assert refusal(ROW_SUMS, (64, 32), groups=64, workgroup_size=32) is None
    assert refusal(ROW_SUMS, (64, 32), grid=64 * 32, workgroup_size=32) is None
    with pytest.raises(lw.ArgumentError, match="`groups=10`"):
        refusal(ROW_SUMS, (10, 32), grid=10, workgroup_size=32)


TILE_SUMS = """total = lw.group_sum(x[0, group * 4 + own])
if own == 0:
    out[0, group] = total"""
ROWS_IN_TURN = """out[group, own] = x[group, own]
for row in range(group + lw.group_count(), len(x), lw.group_count()):
    out[row, own] = x[row, own]"""


@pytest.mark.parametrize(("body", "shape"), [(TILE_SUMS, (1, 8)), (ROWS_IN_TURN, (8, 4))], ids=["tiles", "in turn"])
def test_an_extent_that_equals_the_grid_by_design(body, shape):
    body = "group, own = lw.group_id(), lw.local_id()\n" + body
    assert finding(body, shape, grid=8, workgroup_size=4) is None
    assert refusal(body, shape, grid=8, workgroup_size=4) is None


@pytest.mark.parametrize(
    ("index", "shape", "grid", "right"),
    [
        ("b, a", (3, 5), (3, 5), (5, 3)),
        ("b, a", (5, 3), (5, 3), (3, 5)),
        ("a, b", (3, 5), (5, 3), (5, 3)),
        ("b, a, 0", (3, 5, 4), (3, 5), (5, 3)),
        ("c, b, a", (2, 3, 4), (2, 3, 4), (4, 3, 2)),
        ("b, a + 1", (3, 5), (5, 3), None),
        ("a + 1, b", (3, 5), (3, 5), None),
        ("b, a", (3, 5), (6, 3), None),
    ],
)
def test_swapped_axes_of_the_grid(index, shape, grid, right):
    fix = finding(f"a, b, c = [lw.global_id(k) for k in range(3)]\nout[{index}] = 1", shape, grid=grid).fix
    assert f"here `grid={right}`" in fix and "`grid=(width, height" in fix if right else "fastest" not in fix


@pytest.mark.parametrize("decorate", [lambda k: k, lw.autotune({"workgroup_size": [32]})], ids=["plain", "tuned"])
def test_a_launch_with_brackets(decorate):
    k = decorate(kernel_of("out[0] = 1"))
    with pytest.raises(lw.ArgumentError, match=r"`k\(\.\.\., groups=blocks\)`.*`k\(\.\.\., grid=n\)`"):
        k[(4,)]
    with pytest.raises(lw.ArgumentError, match="groups=blocks, workgroup_size=threads"):
        k[4, 64]
    assert not isinstance(k, Iterable)


@pytest.mark.parametrize("result", ["-s", "abs(s)", "max(s, 0.5)"])
def test_choosing_a_python_float_or_its_sign_is_no_f64_arithmetic(result):
    body = ID + "s = n if x[i] > 0 else 1.0\nout[i] = x[i] * {}"
    assert warnings_of(body.format(result), n=2.0, grid=8) == []
    assert "implicit-f64" in warnings_of(body.format(f"({result} * n)"), n=2.0, grid=8)[0]
