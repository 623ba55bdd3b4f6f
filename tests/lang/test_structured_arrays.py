"""NumPy's structured arrays as arguments, and small arrays that a kernel captures."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from support.sources import define

import lanewise as lw

FIELDS = [("tag", "u1"), ("mass", "f4"), ("name", "U3"), ("pos", "f4", 3), ("cell", [("id", "i2"), ("heat", "f4")])]
LAYOUTS = {
    "aligned": lambda n: np.zeros(n, np.dtype(FIELDS, align=True)),
    "packed": lambda n: np.zeros(n, FIELDS),
    "reversed": lambda n: np.zeros(2 * n, np.dtype(FIELDS, align=True))[::-2],
    "swapped": lambda n: np.zeros(n, np.dtype(FIELDS).newbyteorder()),
    "recarray": lambda n: np.zeros(n, np.dtype(FIELDS, align=True)).view(np.recarray),
}


@dataclass
class Cell:
    heat: float
    id: int


class Pair(NamedTuple):
    id: int
    heat: float


def filled(s):
    s["tag"], s["mass"], s["name"], s["pos"] = np.arange(len(s)) % 7, np.arange(len(s)), "abc", [1, 2, 3]
    return s


def both(body, s, backend, grid):
    """The kernel's result and NumPy's, whose records have attributes in a recarray."""
    source = "def f(i, s):\n" + "".join(f"    {line.strip()}\n" for line in body.strip().splitlines())
    f = define(source, Cell=Cell, Pair=Pair)["f"]
    expected, helper = s.copy().view(np.recarray), lw.func(f)
    for i in range(grid):
        f(i, expected)
    lw.kernel(lambda s: helper(lw.global_id(), s))(s, grid=grid, backend=backend)
    for name in s.dtype.names:
        np.testing.assert_array_equal(s[name], expected[name])


@pytest.mark.sample(5)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_fields_as_in_numpy(layout, backend):
    body = """
        p = s[i]
        s[i].mass *= 2
        p["tag"] += 1
        s["pos"][i, 1] = p.mass + len(s) + s.mass[i] + p[0]
        p.cell = Pair(i, s.pos[i, 1])
        k, heat = s["cell"][i]
        s[i].cell.heat = heat + k + s.shape[0]
        s[i]["cell"]["id"] -= 3
    """
    both(body, filled(LAYOUTS[layout](300)), backend, 290)


@pytest.mark.parametrize("layout", ["aligned", "packed"])
def test_an_update_is_atomic(layout, backend):
    both("s[i % 2].mass += 1\ns[-1].cell.heat -= 2", filled(LAYOUTS[layout](3)), backend, 3000)


def test_records_are_views_through_branches_and_loops(backend):
    @lw.kernel
    def k(s, cells):
        best = s[0, -1]
        for j in range(s.shape[1]):
            if s[1][j].mass > best.mass:
                best = s[1, j]
        best["tag"] = 9
        cells[0] = Cell(id=4, heat=best.mass)
        cells[1] = cells[0]
        cells[2] = 0
        for cell in cells:
            cell.id += 1

    s, cells = np.zeros((2, 3), FIELDS), np.zeros(3, FIELDS[-1][1])
    s["mass"] = [[0, 0, 1], [0, 5, 2]]
    k(s, cells, grid=1, backend=backend)
    assert s["tag"].tolist() == [[0, 0, 0], [0, 9, 0]] and cells.tolist() == [(5, 5), (5, 5), (1, 0)]


MOTION = [("tag", "u1"), ("pos", "f4", 3), ("F", "f4", (2, 2)), ("trail", "f4", 6)]


@pytest.mark.parametrize("align", [True, False])
def test_subarrays_are_views(align, backend):
    s = np.zeros(8, np.dtype(MOTION, align=align))
    s["pos"], s["F"], s["trail"] = np.arange(24).reshape(8, 3), [[1, 2], [3, 4]], np.arange(6)
    body = """
        p = s[i]
        at = p.pos
        s[i].pos += at * 2
        p.F = p.F @ p.F.T
        p.F[0, 1] = at[1] + sum(p.trail)
        p.trail[1:4] = p.pos
        s[i + 4] = s[i]
        s[i] = (7, (1, 2, i), 0, 5)
    """
    both(body, s, backend, 4)


def test_a_copy_of_a_record_is_a_value(backend):
    s = np.zeros(6, MOTION[:2])
    s["tag"], s["pos"] = [3, 9, 4, 1, 2, 0], np.arange(18).reshape(6, 3)
    body = """
        best = s[3 * i].copy()
        for k in range(3): best = s[3 * i + k].copy() if s[3 * i + k].tag > best["tag"] else best
        best["tag"] += 1
        best.pos[1] = 0
        s[3 * i + 1] = s[3 * i]
        s[3 * i] = best
    """
    both(body, s, backend, 2)


@lw.kernel
def weigh(a, b):
    i = lw.global_id()
    a[i].mass += 1
    a[i].cell.heat = b[i].mass


def test_replays_tell_dtypes_apart(monkeypatch):
    first, second = (filled(LAYOUTS["aligned"](4)) for _ in range(2))
    weigh(first, first, grid=4, backend="cpu")
    with monkeypatch.context() as patch:
        patch.setattr(weigh, "_specialize", None)
        weigh(second, second, grid=4, backend="cpu")
    assert second["cell"]["heat"].tolist() == [1, 2, 3, 4]
    with pytest.raises(lw.ArgumentError, match="read-only"):
        second.flags.writeable = False
        weigh(second, second, grid=4, backend="cpu")
    with pytest.raises(lw.CompileError, match="no field `mass`"):
        weigh(first["cell"], first, grid=4, backend="cpu")


def test_overlapping_packed_arrays(backend):
    s = filled(LAYOUTS["packed"](4))
    weigh(s, s, grid=4, backend=backend)
    assert s["cell"]["heat"].tolist() == [1, 2, 3, 4]
    with pytest.raises(lw.ArgumentError, match="align=True"):
        weigh(s[1:], s, grid=3, backend=backend)


def test_a_record_as_an_argument():
    s, out = filled(LAYOUTS["packed"](4)), np.zeros(1)

    @lw.kernel
    def k(p, out):
        out[0], p.mass = p.mass + p.pos[2], 7

    k(s[2], out, grid=1)
    assert (out[0], s["mass"].tolist()) == (5, [0, 1, 7, 3])


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y = s[0].name", "`name` of `s` has dtype <U3"),
        ("s[0] = s[1]", "has dtype <U3"),
        ("s[0].charge = 1", "its fields are tag, mass"),
        ("s[0].cell = (1, 2, 3)", "has the fields id, heat"),
        ("s[0].cell = Swapped(1, 2)", "with heat, id"),
        ("y = s[1:]", "take a field first"),
        ("y = s[0] + 1", "a record of `s`"),
    ],
)
def test_refusals(body, words):
    k = define(f"@lw.kernel\ndef k(s):\n    {body}\n", Swapped=NamedTuple("Swapped", [("heat", int), ("id", int)]))["k"]
    with pytest.raises(lw.CompileError, match=words):
        k.program(np.zeros(2, FIELDS))


def test_a_field_is_not_read_after_the_same_assignment_sets_it():
    @lw.kernel
    def k(s):
        s[0] = s[0].new * 2, s[0].new

    with pytest.raises(lw.CompileError, match=r"\.copy\(\)"):
        k.program(np.zeros(1, [("new", "f4", 2), ("old", "f4", 2)]))


def test_an_index_outside(backend):
    with pytest.raises(lw.BoundsError, match=r"\.mass"):
        weigh(LAYOUTS["aligned"](2), LAYOUTS["aligned"](3), grid=3, backend=backend)


def test_captured_arrays_are_read_and_watched(backend):
    table, flags = np.arange(12, dtype=np.float32).reshape(3, 4).T, np.array([True, False])
    small, pairs = np.array([200, 7], np.uint8), np.array([(1, 2.5), (3, 4.5)], FIELDS[-1][1])

    @lw.kernel
    def k(out):
        i = lw.global_id()
        total = table[i, i % 3] + table.flat[i + 5] + table[-1, 0] + lw.load(small, i, fill=1) + pairs[i % 2].heat
        out[i] = total + table.size + len(small) if flags[i % 2] else small[i % 2]

    out, i = np.zeros(4, np.float32), np.arange(4)
    for table[2, 2] in (1, 1, 50):
        k(out, grid=4, backend=backend)
        total = table[i, i % 3] + table.flat[i + 5] + table[-1, 0] + [200, 7, 1, 1] + pairs["heat"][i % 2]
        assert out.tolist() == np.where(flags[i % 2], total + 14, small[i % 2]).tolist()
    with pytest.raises(lw.BoundsError, match="table"):
        k(np.zeros(5, np.float32), grid=5, backend=backend)


def test_short_captured_arrays_act_as_vectors_and_matrices(backend):
    gravity, turn = np.float32([0, -8]), np.float32([[0, 1], [-1, 0]])
    steps = np.float32([[1, 0], [0, 1], [-1, 0], [0, -1], [2, 2]])

    @lw.kernel
    def k(out):
        i, v = lw.global_id(), gravity
        for step in steps:
            v = v + step * steps[i][0]
        out[i] = turn @ (v + gravity * 0.5) + steps[i]

    out = np.zeros((5, 2), np.float32)
    k(out, grid=5, backend=backend)
    assert out.tolist() == ((gravity * 1.5 + steps.sum(0) * steps[:, :1]) @ turn.T + steps).tolist()


def test_a_captured_complex_array_in_an_elementwise_function():
    roots = np.array([1, 1j, -1, -1j])
    turned = lw.elementwise(lambda k: roots[k % len(roots)])
    for roots[0] in (1, 2 + 3j):
        assert turned(np.arange(6)).tolist() == roots[np.arange(6) % 4].tolist()


@pytest.mark.parametrize("body", ["T[0] = 1", "T[n] += 1", "lw.atomic_add(T, n, 1)", "y = BIG[n]"])
def test_a_captured_array_is_small_and_never_written(body):
    k = define(f"@lw.kernel\ndef k(n):\n    {body}\n", T=np.zeros(2), BIG=np.zeros(1025))["k"]
    with pytest.raises(lw.CompileError, match="captured-array"):
        k.program(1)


def test_a_captured_array_is_not_written_through_an_argument():
    table = np.ones(2)

    @lw.kernel
    def k(out):
        out[0] = 5
        out[1] = table[0]

    k(np.ones(2), grid=1, backend="cpu")
    with pytest.raises(lw.ArgumentError, match="captures"):
        k(table, grid=1, backend="cpu")


def test_a_record_is_printed(capsys):
    k = define("@lw.kernel\ndef k(s):\n    print(s[1], s.shape)")["k"]
    k(filled(LAYOUTS["aligned"](2)), grid=1, backend="cpu")
    assert capsys.readouterr().out == "(1, 1.0, ..., (1.0, 2.0, 3.0), (0, 0.0)) (2,)\n"


def test_a_fused_function_says_that_it_cannot_write_one():
    k, s = define("@lw.kernel\ndef k(s, x):\n    s[0].mass = x[0]")["k"], LAYOUTS["aligned"](2)
    with pytest.raises(lw.ArgumentError, match=r"`s\.mass`, a field of a structured array"):
        lw.fuse(lambda x: k(s, x, grid=1))(np.ones(1, "f4"))


def test_lists_and_tables_of_structs_take_run_time_indices(backend):
    @lw.kernel
    def k(cells, table, out):
        i = lw.global_id()
        out[i] = cells[i % 2].heat + table[i // 2][i % 2].id

    out = np.zeros(4, "f4")
    for heat in (10.0, 20.0):
        cells = [Cell(heat, 1), Cell(-heat, 2)]
        table = (tuple(cells), (Cell(0.0, 3), Cell(0.0, 4)))
        k(cells, table, out, grid=4, backend=backend)
        assert out.tolist() == [cells[i % 2].heat + table[i // 2][i % 2].id for i in range(4)]
