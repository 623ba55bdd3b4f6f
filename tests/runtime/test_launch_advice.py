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


def finding(body, shape=8, n=8, **launch):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            kernel_of(body)(np.ones(shape, np.float32), np.zeros(shape, np.float32), n, backend="debug", **launch)
        except lw.SanitizerError as error:
            return error
    return None


ID = "i = lw.global_id()\n"
RACING = [
    (ID + "out[0] += x[i]", "atomic_add"),
    ("out[0] += 1", "atomic_add"),
    (ID + "out[n - 1] = out[n - 1] - x[i] * x[i]", "atomic_add"),
    (ID + "out.flat[0] = max(out.flat[0], x[i])", "atomic_max"),
    (ID + "for k in range(n):\n    out[k] += x[i]", "atomic_add"),
    (ID + "total = out[0]\nfor k in range(n):\n    total += x[i]\nout[0] = total", "atomic_add"),
    (ID + "if i < n:\n    out[0] += x[i]", "atomic_add"),
    (ID + "if i >= len(x):\n    return\nout[0] += x[i]", "atomic_add"),
    (ID + "out[lw.group_id()] += x[i]", "atomic_add"),
]


@pytest.mark.parametrize(("body", "atomic"), RACING)
def test_an_update_of_one_element_warns_once_and_the_debug_backend_agrees(body, atomic):
    [text] = warnings_of(body, grid=8)
    assert text.startswith("warning[racing-update]") and f"`lw.{atomic}(out, index, value)`" in text
    assert f"`lw.{atomic}(out, index, value)`" in finding(body, grid=8).fix
    assert warnings_of(body, grid=1) == warnings_of(body, grid=0) == []


@pytest.mark.parametrize(
    ("body", "launch"),
    [
        (ID + "out[i] += x[0]", {"grid": 8}),
        (ID + "lw.atomic_add(out, 0, x[i])", {"grid": 8}),
        (ID + "if i == 0:\n    out[0] += x[i]", {"grid": 8}),
        (ID + "if i < 1:\n    out[0] += x[i]", {"grid": 8}),
        (ID + "if i < n:\n    out[0] += x[i]", {"grid": 8, "n": 1}),
        (ID + "if i < n:\n    out[0] += x[i]", {"grid": 8, "n": -1}),
        (ID + "if i >= n:\n    out[0] += x[i]", {"grid": 8, "n": 7}),
        (ID + "if i > 0:\n    return\nout[0] += x[i]", {"grid": 8}),
        (ID + "k = 0\nfor _ in range(i):\n    k += 1\nout[k] += 1", {"grid": 8}),
        (ID + "for k in range(n):\n    if i > 0:\n        break\n    out[k] += 1", {"grid": 8}),
        (ID + "for k in range(n):\n    if i >= 1:\n        continue\n    out[k] += 1", {"grid": 8}),
        (ID + "own = lw.local(lw.f32, 1)\nown[0] += x[i]\nout[i] = own[0]", {"grid": 8}),
        (ID + "if n == 1:\n    out[0] += x[i]\nelse:\n    lw.atomic_add(out, 0, x[i])", {"grid": 8}),
        (ID + "if len(out) > 1:\n    out[i] += x[i]\n    return\nout[0] += x[i]", {"grid": 8}),
        (ID + "for k in range(n):\n    if n > 1:\n        continue\n    out[k] += x[i]", {"grid": 8}),
        (ID + "for k in range(n):\n    if n > 1:\n        return\nout[0] += x[i]", {"grid": 8}),
        ("if lw.group_count() == 1:\n    out[0] += 1", {"groups": 8, "workgroup_size": 1}),
        ("out[lw.group_id()] += 1", {"grid": 8, "workgroup_size": 1}),
        ("out[lw.group_id()] += 1", {"groups": 8, "workgroup_size": 1}),
        ("lw.atomic_add(out, lw.group_id(), 1)", {"grid": 8}),
        ("out[lw.group_id() * 4 + lw.local_id()] = 1", {"grid": 8, "workgroup_size": 4}),
        ("if lw.local_id() == 0:\n    out[lw.group_id()] += 1", {"grid": 8, "workgroup_size": 4}),
    ],
)
def test_a_kernel_without_a_race_gets_no_warning(body, launch):
    assert finding(body, **launch) is None
    assert warnings_of(body, **launch) == []


def test_the_warning_waits_for_a_launch_that_races(backend):
    k, x, out = kernel_of("out[0] += x[lw.global_id()]"), np.ones(8, np.float32), np.zeros(1, np.float32)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "warning.racing-update", RuntimeWarning)
        k(x, out, 0, grid=1, backend=backend)
        for _ in range(2):
            with pytest.raises(RuntimeWarning):
                k(x, out, 0, grid=8, backend=backend)
    assert out[0] == 1


def test_a_replay_does_not_hide_a_race_that_a_scalar_brings(backend):
    k, x, out = kernel_of(ID + "if i < n:\n    out[0] += x[i]"), np.ones(8, np.float32), np.zeros(1, np.float32)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "warning.racing-update", RuntimeWarning)
        for _ in range(2):
            k(x, out, 1, grid=8, backend=backend)
        with pytest.raises(RuntimeWarning):
            k(x, out, 8, grid=8, backend=backend)
    assert out[0] == 2


def test_a_race_with_a_neighbour_is_not_mended_by_an_atomic():
    assert "atomic" not in finding(ID + "out[i] += out[(i + 1) % n]", grid=8).fix


def test_a_histogram_is_told_of_atomics():
    assert "`lw.atomic_add(out, index, value)`" in finding(ID + "out[int(x[i])] += 1", grid=8).fix


ROW_SUMS = """row = lw.group_id()
total = lw.group_sum(x[row, lw.local_id()])
if lw.local_id() == 0:
    out[row, 0] = total"""


def test_workgroups_given_as_the_grid():
    [text] = warnings_of("pid = lw.group_id()\nout[pid] = 2 * x[pid]", grid=8)
    assert text.startswith("warning[grid-for-groups]") and "stops at 0" in text and "`groups=8`" in text
    [text] = warnings_of(ROW_SUMS, (64, 32), grid=64, workgroup_size=32)
    assert "stops at 1" in text and "`groups=64`" in text
    assert warnings_of(ROW_SUMS, (64, 32), groups=64, workgroup_size=32) == []
    assert warnings_of(ROW_SUMS, (64, 32), grid=64 * 32, workgroup_size=32) == []
    with pytest.raises(lw.ArgumentError, match="`groups=10`"):
        warnings_of(ROW_SUMS, (10, 32), grid=10, workgroup_size=32)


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
    assert warnings_of(body, shape, grid=8, workgroup_size=4) == []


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
