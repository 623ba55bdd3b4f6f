"""Each kind of mistake is found, and its report says where."""

import pickle
import re

import numpy as np
import pytest
from support.sources import define

import lanewise as lw


def run(body, *arrays, grid, size=64):
    """Run statements on arrays called x and y, with `i` and `t` as the global and local ids."""
    lines = ["i, t = lw.global_id(), lw.local_id()", *body.split("; ")]
    header = f"@lw.kernel(workgroup_size={size})\ndef k({', '.join('xy'[: len(arrays)])}):\n    "
    source = "@lw.func\ndef add(a, b):\n    return a + b\n" + header + "\n    ".join(lines)
    define(source)["k"](*arrays, grid=grid, backend="debug")


def finding(*args, **kwargs):
    with pytest.raises(lw.SanitizerError) as caught:
        run(*args, **kwargs)
    return str(caught.value)


def ints(*shape):
    return np.zeros(shape, np.int32)


def test_the_text_of_a_race():
    source = """
        @lw.func
        def neighbour(tile, t):
            return tile[(t + 1) % 4]

        @lw.kernel(workgroup_size=4)
        def rotate(x):
            tile = lw.shared(lw.i32, 4)
            tile[lw.local_id()] = x[lw.global_id()]
            if lw.group_id() == 1:
                x[lw.global_id()] = neighbour(tile, lw.local_id())
    """
    with pytest.raises(lw.SanitizerError) as caught:
        define(source, "rotate.py")["rotate"](ints(8), grid=8, backend="debug")
    expected = """\
error[data-race]: A read-write race on shared memory, within a workgroup. \
Invocation 4 (workgroup 1, local id 0) reads `tile[1]`.
  --> rotate.py:3, in neighbour
  3 | return tile[(t + 1) % 4]
    |        ^^^^^^^^^^^^^^^^^
  called from rotate.py:10, in rotate
  in region neighbour
note: Invocation 5 (workgroup 1, local id 1) writes `tile[1]`, and no barrier is between the two.
  --> rotate.py:8, in rotate
  8 | tile[lw.local_id()] = x[lw.global_id()]
    | ^^^^^^^^^^^^^^^^^^^
  Fix: put `lw.barrier()` between the two accesses. Subgroup and group operations order no memory."""
    assert str(caught.value) == str(pickle.loads(pickle.dumps(caught.value))) == expected
    assert (caught.value.diagnostic.code, caught.value.diagnostic.line) == ("data-race", 3)


@pytest.mark.parametrize(
    ("body", "shape", "expected"),
    [
        ("x[i] = 1", (70,), "70 (workgroup 1, local id 6) writes `x[70]`, outside `x`: its shape is (70,)."),
        ("x[i] = x[i - 1]", (128,), "0 (workgroup 0, local id 0) reads `x[-1]`"),
        ("x[0] = 1", (0,), "writes `x[0]`, outside `x`: its shape is (0,)."),
        ("x[0, i] = 1", (40, 5), "`x[0, 5]`, outside `x`: its shape is (40, 5), so axis 1"),
        ("x[i, 0] = 1", (40, 5), "`x[40, 0]`, outside `x`: its shape is (40, 5), so axis 0"),
        ("x.flat[i] = 1", (4, 5), "`x.flat[20]`, outside `x`: its shape is (4, 5), so its size is 20."),
        ("lw.atomic_add(x, i, 1)", (9,), "atomically updates `x[9]`"),
        ("x[i] = sum(lw.load(x, 126, 4))", (128,), "reads `x[128]`"),
        ("s = lw.shared(lw.i32, 63); s[t] = 1", (1,), "63 (workgroup 0, local id 63) writes `s[63]`"),
        ("s = lw.local(lw.i32, 2); x[i] = s[t]", (128,), "reads `s[2]`"),
    ],
)
def test_out_of_bounds(body, shape, expected):
    text = finding(body, ints(*shape), grid=128)
    assert text.startswith("error[out-of-bounds]") and expected in text


def test_invocations_are_named_on_every_axis():
    text = finding("x[lw.global_id(1), i] = 1", ints(5, 7), grid=(7, 6), size=(4, 4))
    assert "Invocation (0, 5) (workgroup (0, 1), local id (0, 1)) writes `x[5, 0]`" in text


def test_the_faulty_access_writes_nothing_and_earlier_ones_stay():
    x, y = ints(8), ints(7)
    finding("x[i] = 1; y[i] = 2; x[i] = 3", x, y, grid=8)
    assert (x == 1).all() and not y.any()


SHARED = "s = lw.shared(lw.i32, 64); "


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("x[0] = 7", "write-write race on global"),
        ("x[t] = 1", "write-write race on global memory, between"),
        ("x[i] = x[i ^ 1]", "read-write race on global memory, within"),
        ("v = x[i ^ 64]; lw.barrier(); x[i] = v", "read-write race on global memory, between"),
        ("v = x[0]; lw.barrier(); w = x[0]; if i == 127: x[0] = v + w", "between"),
        ("v = x[i - t]; if t == 63: x[i - t] = v", "read-write race on global memory, within"),
        ("v = x[i - t]; if t == 0: x[i - t] = v", "read-write race on global memory, within"),
        ("lw.atomic_add(x, 0, 1); if i == 127: x[1] = x[0]", "atomically updates `x[0]`"),
        ("if i == 0: x[0] = 0; lw.atomic_add(x, 0, 1)", "writes `x[0]`"),
        ("x[i] = lw.load(x, i + 1, fill=0)", "read-write"),
        (SHARED + "s[t // 2] = 1", "write-write race on shared"),
        (SHARED + "for _ in range(2):;   s[t] = 1;   lw.barrier();   x[i] = s[t ^ 1]", "read-write race on shared"),
    ],
)
def test_races(body, expected):
    text = finding(body, ints(128), grid=128)
    assert text.startswith("error[data-race]") and expected in text


@pytest.mark.parametrize("size", [48, 64])
@pytest.mark.parametrize("call", ["sum(t)", "min(t)", "scan(t)", "broadcast(t)", "reduce(add, t)"])
def test_a_collective_is_no_barrier(call, size):
    text = finding(
        SHARED + f"s[t] = 1; v = lw.group_{call}; x[i] = s[t ^ 1] + lw.i32(v)", ints(64), grid=size, size=size
    )
    assert "race on shared" in text


def test_a_subgroup_operation_is_no_barrier():
    assert "data-race" in finding(
        SHARED + "s[t] = 1; v = lw.subgroup_sum(x[i]); x[i] = s[t ^ 1] + v", ints(64), grid=64
    )


@pytest.mark.parametrize(
    "body", ["if i == 5: x[0] = 1; if i == 99999: x[1] = x[0]", "v = x[0]; if i == 99999: x[0] = v"]
)
def test_a_race_between_batches(body):
    assert "between workgroups. Invocation 99999 (workgroup 1562, local id 31)" in finding(body, ints(2), grid=100_000)


def test_overlapping_arguments():
    a = ints(64)
    text = finding("y[i] = x[i]", a[1:], a[:-1], grid=63)
    assert "writes `y[1]`" in text and "reads `x[0]`, which is the same memory" in text
    text = finding("if i == 0: x[2] = 1; if i == 1: y[11] = 1", a, a.view(np.uint8), grid=2)
    assert "writes `y[11]`" in text and "writes `x[2]`" in text
    square = ints(8, 8)
    assert "same memory" in finding("y[i // 8, i % 8] = x[i // 8, i % 8]", square.T, square, grid=64)
    assert "an element of `x`" in finding("y[i] = x[i]", np.broadcast_to(a[3:4], 64), a, grid=64)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("s = lw.shared(lw.i32, 64, zeroed=False); if i != 69: s[t] = 1; lw.barrier(); x[i] = s[t ^ 1]", "68 (work"),
        ("s = lw.shared(lw.i32, 1, zeroed=False); lw.atomic_add(s, 0, 1)", "atomically updates `s[0]`"),
        ("s = lw.shared(lw.i32, 64, zeroed=False); x[i] = lw.atomic_exchange(s, t, 1)", "updates `s[0]`"),
        ("s = lw.local(lw.i32, 2, zeroed=False); if i != 3: s[1] = 1; x[i] = s[1]", "local id 3) reads `s[1]`"),
    ],
)
def test_unset_memory(body, expected):
    text = finding(body, ints(128), grid=128)
    assert text.startswith("error[unset-memory]") and expected in text and "`s` is declared here" in text


@pytest.mark.parametrize(
    "body",
    [
        "x[i] = 1; x[i] += x[i]; lw.atomic_add(x, i, 1); x[i] -= 1",
        "x[i] = 1; lw.barrier(); v = x[i ^ 1]; lw.barrier(); x[i] = v + 1",
        "lw.atomic_add(x, t, 1); lw.atomic_add(x, t + 64, 1)",
        "x[i] = lw.load(x, i - 128, fill=2)",
        "x[i] = 1 if i + 128 < len(x) and x[i + 128] > 0 else 2",
        SHARED + "x[i] = s[0] + 2",
        "s = lw.shared(lw.i32, 1, zeroed=False); lw.atomic_exchange(s, 0, 2); lw.barrier(); x[i] = s[0]",
        "for _ in range(2):;   " + SHARED + "  s[t] += 1;   lw.barrier();   x[i] += s[t ^ 1]",
    ],
)
def test_what_is_no_mistake(body):
    x = ints(128)
    run(body, x, grid=128)
    assert (x == 2).all()


VIEWS = [
    lambda a: a,
    lambda a: a[::-1],
    lambda a: a[3::16],
    lambda a: a.view(np.uint8)[5:],
    lambda a: a.view(np.int64)[::-8],
    lambda a: a.view(np.int16)[1::2],
]


@pytest.mark.parametrize("one_write", [False, True])
@pytest.mark.sample(0)
def test_races_against_a_check_of_every_pair(one_write):
    """Tables drive one kernel through random accesses. The oracle compares all pairs, byte by byte."""
    source = """
        @lw.kernel(workgroup_size=2)
        def k(x, y, actions, places, barriers):
            for step in range(len(actions)):
                action, place = actions[step, lw.global_id()], places[step, lw.global_id()]
                if action == 1: seen = x[place]
                elif action == 2: x[place] = 1
                elif action == 3: lw.atomic_add(x, place, 1)
                elif action == 4: also = y[place]
                elif action == 5: y[place] = 1
                if lw.group_broadcast(barriers[step, lw.group_id()]):
                    lw.barrier()
    """
    kernel, rng, raced = define(source)["k"], np.random.default_rng(0), 0
    for _ in range(500):
        memory = ints(64)
        x, y = VIEWS[rng.integers(3)](memory), VIEWS[rng.integers(6)](memory)
        actions = rng.choice(6, (5, 4), p=[0.6, 0.22, 0.04, 0.04, 0.07, 0.03]).astype(np.int32)
        places, barriers = rng.integers(4, size=(5, 4)), rng.integers(2, size=(5, 2)).astype(bool)
        if one_write:  # After many reads of one element, of which only two are remembered.
            actions, y = (rng.random((5, 4)) < [0.4, 0.4, 0.05, 0.05]).astype(np.int32), x
            places[:], actions[-1, rng.integers(2)] = 0, 2
        accesses = []
        for (step, i), action in np.ndenumerate(actions):
            view = x if action < 4 else y
            start = view[places[step, i] :].ctypes.data
            if kind := " rwarw"[action].strip():
                accesses.append((i, barriers[:step, i // 2].sum(), kind, set(range(start, start + view.itemsize))))
        pairs = {
            (i, j)
            for i, phase, kind, where in accesses
            for j, other_phase, other_kind, other_where in accesses
            if i != j and where & other_where and kind + other_kind not in ("rr", "aa")
            if i // 2 != j // 2 or phase == other_phase
        }
        try:
            kernel(x, y, actions, places, barriers, grid=4, backend="debug")
        except lw.SanitizerError as error:
            assert tuple(map(int, re.findall(r"Invocation (\d)", str(error)))) in pairs
            raced += 1
        else:
            assert not pairs
    assert 100 < raced < 400
