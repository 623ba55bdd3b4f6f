"""A short CPU kernel that is called often gets a native replay. It must be as strict as the one in Python."""

import collections
import dataclasses
import gc
import os
import pickle
import subprocess
import sys
import textwrap
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise as lw
from lanewise.backends.cpu import replay
from lanewise.runtime.call import dispatch as shortcuts

GAIN = 2


@pytest.fixture(params=["native", "python"])
def quick(request, monkeypatch):
    """The way that repeated calls take. "python" is what an interpreter with other object layouts gets."""
    monkeypatch.delenv("LANEWISE_BACKEND", raising=False)
    monkeypatch.setattr(shortcuts, "HOT", 1)
    if request.param == "python":
        monkeypatch.setattr(replay, "_function_maker", lambda: None)
    elif not replay.has_known_layout():
        pytest.skip("this interpreter has no native replays")
    return request.param


def way(kernel, *args, **options):
    """Launch, and tell from the Python functions that ran which way the call took."""
    names, before = set(), sys.getprofile()
    sys.setprofile(lambda frame, event, _: names.add(frame.f_code.co_name))
    try:
        kernel(*args, **options)
    finally:
        sys.setprofile(before)
    return "full" if "_specialize" in names else "python" if "script" in names else "native"


@pytest.fixture
def warm(quick):
    def warm(kernel, *args, **options):
        assert [way(kernel, *args, **options) for _ in range(3)] == ["full", "python", quick]

    return warm


@pytest.fixture
def scale():
    @lw.kernel
    def scale(x, out):
        i = lw.global_id()
        out[i] = GAIN * lw.load(x, i, fill=0)

    return scale


@pytest.fixture
def fill():
    @lw.kernel
    def fill(value, out):
        out[0] = value

    return fill


def floats(count=8, offset=0, dtype=np.float32):
    """1, 2, 3 ..., `offset` bytes after an aligned address."""
    memory = np.zeros(count * np.dtype(dtype).itemsize + 128, np.uint8)
    array = np.ndarray(count, dtype, memory, -memory.ctypes.data % 64 + offset)
    array[:] = range(1, count + 1)
    return array


def read_only(array):
    array.flags.writeable = False
    return array


class Subclass(np.ndarray):
    pass


def test_this_interpreter_has_the_known_layout_if_it_is_plain_cpython():
    is_plain = sys.implementation.name == "cpython" and object.__basicsize__ == 16 and sys.byteorder == "little"
    assert replay.has_known_layout() == is_plain


@pytest.mark.parametrize("moved", ["TYPE", "RANK", "SHAPE", "STRIDES", "DTYPE", "FLAGS"])
def test_a_field_that_is_elsewhere_is_noticed(moved, monkeypatch):
    offsets = {field.name: field.value for field in replay.Field}
    offsets[moved] = offsets[{"SHAPE": "STRIDES", "STRIDES": "SHAPE"}.get(moved, "DATA")]
    monkeypatch.setattr(replay, "Field", type("Field", (), offsets))
    assert replay._function_maker.__wrapped__() is None


def test_other_arrays_of_the_same_kind_take_the_quick_way(quick, warm, scale):
    warm(scale, floats(), floats(), grid=8)
    x, out = floats(16)[8:], floats().copy()  # Whether an array owns its memory makes no difference.
    assert way(scale, x, out=out, grid=8) == quick
    assert out.tolist() == list(range(18, 34, 2))


OTHER_INPUTS = {
    "shorter": lambda: floats(5),
    "stepped": lambda: floats(16)[::2],
    "reversed": lambda: floats(9)[:0:-1],
    "broadcast": lambda: np.lib.stride_tricks.as_strided(floats(), (8,), (0,)),
    "dtype": lambda: floats(dtype=np.int32),
    "byte order": lambda: floats(dtype=np.dtype(np.float32).newbyteorder()),
    "off a vector": lambda: floats(offset=4),
    "off an element": lambda: floats(offset=1),
    "subclass": lambda: floats().view(Subclass),
}


@pytest.mark.parametrize("other", OTHER_INPUTS)
def test_another_kind_of_input(quick, warm, scale, other):
    x, out = OTHER_INPUTS[other](), floats()
    warm(scale, floats(), out, grid=8)
    assert way(scale, x, out, grid=8) == "full"
    assert out.tolist() == [2 * value for value in x.tolist()] + [0] * (8 - len(x))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: read_only(floats()), "read-only"),
        (OTHER_INPUTS["broadcast"], "share memory"),
        (OTHER_INPUTS["byte order"], "byte-swapped"),
        (OTHER_INPUTS["off an element"], "unaligned"),
        (lambda: floats().reshape(8, 1), "ind"),
        (lambda: floats().tolist(), "list"),
    ],
)
def test_an_output_that_cannot_be_written(warm, scale, make, message):
    warm(scale, floats(), floats(), grid=8)
    out = make()
    with pytest.raises(lw.Error, match=message):
        scale(floats(), out, grid=8)
    assert np.array_equal(out, make())


def test_every_axis_counts_and_so_does_a_change_in_place(warm):
    @lw.kernel
    def last(x, out):
        out[0] = x[x.shape[0] - 1, x.shape[1] - 1]

    whole, out = floats(64).reshape(8, 8), floats()
    warm(last, whole[:3, :3], out, grid=1)
    for x in whole[:2, :3], whole[:3, :2], whole[:6:2, :3], whole[:3, :6:2]:
        last(whole[:3, :3], out, grid=1)
        assert way(last, x, out, grid=1) == "full" and out[0] == x[-1, -1]
    x = np.arange(8.0).reshape(2, 4).copy()
    warm(last, x, out, grid=1)
    x.resize((2, 3), refcheck=False)
    assert way(last, x, out, grid=1) == "full" and out[0] == 5


def test_an_array_without_axes_or_elements(warm):
    @lw.kernel
    def count(x, nothing, out):
        out[()] = x[()] + nothing.shape[0]

    out, nothing = np.zeros(()), np.zeros(0)
    warm(count, np.array(3.0), nothing, out, grid=1)
    assert out == 3
    assert way(count, np.array(3.0), np.zeros(1), out, grid=1) == "full" and out == 4


@pytest.mark.parametrize(
    ("first", "second", "is_alike"),
    [
        *((32, second, abs(second) == 8) for second in (-8, -4, 0, 4, 8)),
        *((first, second, first == second) for first in (-4, 0) for second in (-4, 0, 4, 32)),
    ],
)
def test_overlap(quick, warm, first, second, is_alike):
    @lw.kernel
    def spread(x, out):
        for k in range(8):
            out[k] = x[k] + 1

    whole = floats(96)
    warm(spread, whole[16:24], whole[16 + first : 24 + first], grid=1)
    expected = whole.tolist()
    for k in range(48, 56):
        expected[k + second] = expected[k] + 1
    assert way(spread, whole[48:56], whole[48 + second : 56 + second], grid=1) == (quick if is_alike else "full")
    assert whole.tolist() == expected


def test_integers(quick, warm, fill):
    out = np.zeros(1, np.int64)
    warm(fill, 1, out, grid=1)
    for value in 0, -1, 2**40, 2**63 - 1, -(2**63):
        assert way(fill, value, out, grid=1) == quick and out[0] == value
    for value in 2**63, -(2**63) - 1, 2**64 + 5:
        with pytest.raises(lw.ArgumentError, match="out of the range"):
            fill(value, out, grid=1)
    assert out[0] == -(2**63)


def test_floats_and_other_types(quick, warm, fill):
    out = np.zeros(1)
    warm(fill, 1.0, out, grid=1)
    for value in -0.0, 0.1, 5e-324, -np.inf, np.nan:
        assert way(fill, value, out, grid=1) == quick and out.tobytes() == np.float64(value).tobytes()
    for value in 3, True, np.float64(5), np.float32(7), np.uint8(9):
        fill(1.0, out, grid=1)
        assert way(fill, value, out, grid=1) == "full" and out[0] == value


def test_scalars_that_are_converted(quick, warm):
    @lw.kernel
    def store(small: lw.i8, single: lw.f32, large, flag, out, wide):
        out[0], out[1], out[2], wide[0] = small, single, flag, large

    out, wide = np.zeros(3), np.zeros(1, np.uint64)
    warm(store, 1, 1.0, np.uint64(1), False, out, wide, grid=1)
    assert way(store, -128, -0.1, np.uint64(2**64 - 1), True, out, wide, grid=1) == quick
    assert (out.tolist(), wide.tolist()) == ([-128, float(np.float32(-0.1)), 1], [2**64 - 1])
    with pytest.raises(lw.ArgumentError, match="`small` is out of the range"):
        store(128, 1.0, np.uint64(1), False, out, wide, grid=1)


@pytest.mark.parametrize("pair", [lambda *items: items, collections.namedtuple("Pair", "a b")])
def test_tuples(quick, warm, pair):
    @lw.kernel
    def total(terms, out):
        out[0] = 0
        for term in terms:
            out[0] += term

    out = np.zeros(1)
    warm(total, pair(1.0, 2), out, grid=1)
    assert way(total, pair(3.0, 4), out, grid=1) == quick and out[0] == 7
    for terms in (3.0, 4, 5), (3.0,), (3, 4.5):
        total(pair(1.0, 2), out, grid=1)
        assert way(total, terms, out, grid=1) == "full" and out[0] == sum(terms)


@pytest.mark.parametrize(("first", "second"), [(1000, 1001), (1, True), (True, False), (0.0, -0.0), (2, 2.0)])
def test_compile_time_values(quick, warm, first, second):
    @lw.kernel
    def store(value: lw.comptime, out):
        out[0] = value

    out = np.zeros(1)
    warm(store, first, out, grid=1)
    assert way(store, pickle.loads(pickle.dumps(first)), out, grid=1) == quick
    assert way(store, second, out, grid=1) == "full" and out.tobytes() == np.float64(second).tobytes()


def test_a_compile_time_value_that_changes_in_place(warm):
    @dataclasses.dataclass(unsafe_hash=True)
    class Config:
        level: int

    @lw.kernel
    def store(config: lw.comptime, out):
        out[0] = config.level

    config, out = Config(1), np.zeros(1)
    warm(store, config, out, grid=1)
    config.level = 2
    assert way(store, config, out, grid=1) == "full" and out[0] == 2


def test_settings(warm, scale):
    x = floats()
    warm(scale, x, floats(), grid=4)
    for options in {"grid": 6}, {"grid": (6,)}, {"groups": 3, "workgroup_size": 2}, {"grid": 6, "backend": "reference"}:
        scale(x, floats(), grid=4)
        assert way(scale, x, out := floats(), **options) == "full" and out.tolist() == [2, 4, 6, 8, 10, 12, 7, 8]
    for grid in 4.0, np.array([4, 4]):
        scale(x, floats(), grid=4)
        with pytest.raises(lw.ArgumentError, match="`grid`"):
            scale(x, floats(), grid=grid)


def test_the_backend_in_the_environment(quick, warm, scale, monkeypatch):
    x, out = floats(), floats()
    warm(scale, x, out, grid=8)
    monkeypatch.setenv("LANEWISE_BACKEND", "cpu")
    warm(scale, x, out, grid=8)
    monkeypatch.setenv("LANEWISE_BACKEND", "abacus")
    with pytest.raises(lw.ArgumentError, match="abacus"):
        scale(x, out, grid=8)
    monkeypatch.setenv("LANEWISE_BACKEND", "cpu")
    assert way(scale, x, out, grid=8) == quick


def test_a_changed_global(warm, scale, monkeypatch):
    x, out = floats(), floats()
    warm(scale, x, out, grid=8)
    monkeypatch.setitem(globals(), "GAIN", 3)
    warm(scale, x, out, grid=8)
    assert out.tolist() == list(range(3, 27, 3))
    monkeypatch.delitem(globals(), "GAIN")
    with pytest.raises(lw.Error, match="GAIN"):
        scale(x, out, grid=8)


def test_a_changed_closure_and_an_interrupt_while_it_is_read(warm):
    class Source:
        value, errors = 1, []

        @property
        def level(self):
            if self.errors:
                raise self.errors.pop()
            return self.value

    source, out = Source(), np.zeros(1)

    @lw.kernel
    def store(out):
        out[0] = source.level

    warm(store, out, grid=1)
    source.value = 2
    warm(store, out, grid=1)
    assert out[0] == 2
    source.errors.append(KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        store(out, grid=1)


def test_what_only_the_python_replay_accepts_goes_to_it(warm, scale):
    out = floats()
    warm(scale, floats(), out, grid=8)
    x = floats(dtype=np.dtype(np.float32, copy=True))[::-1].copy()
    assert way(scale, x, out, grid=8) == "python" and out.tolist() == list(range(16, 0, -2))


def test_calls_of_two_kinds_in_turn(quick, warm, scale):
    calls = [(floats(count), floats(count)) for count in (4, 8)]
    for x, out in calls:
        warm(scale, x, out, grid=len(x))
    for x, out in calls * 2:
        out[:] = 0
        assert way(scale, x, out, grid=len(x)) != "full" and out.tolist() == (2 * x).tolist()
        assert way(scale, x, out, grid=len(x)) == quick


def test_a_bad_option_set_later_fails_no_replay(scale, monkeypatch):
    monkeypatch.setattr(shortcuts, "HOT", 1)
    monkeypatch.setattr(replay, "_function_maker", replay._function_maker.__wrapped__)
    x, out = floats(), floats()
    scale(x, out, grid=8, backend="cpu")
    monkeypatch.setenv("LANEWISE_CPU", "abacus")
    assert [way(scale, x, out, grid=8, backend="cpu") for _ in range(2)] == ["python", "python"]


def test_no_reference_is_gained_or_lost(warm):
    @lw.kernel
    def store(value: lw.f32, out):
        out[0] = value

    out, value = floats(), 1.5
    warm(store, value, out, grid=1)
    gc.collect()

    def counts():
        return np.array([sys.getallocatedblocks(), *map(sys.getrefcount, (None, True, out, value))])

    before = counts()
    for _ in range(2000):
        store(value, out, grid=1)
    assert abs(counts() - before).max() < 200
    array, kernel = weakref.ref(out), weakref.ref(store._dispatch)
    out = None
    assert array() is None
    store = None
    gc.collect()
    assert kernel() is None


def test_threads_share_a_replay(quick, fill):
    def work(start):
        out = np.zeros(1, np.int64)
        for value in range(start, start + 3000):
            fill(value, out, grid=1)
            assert out[0] == value
        return way(fill, 0, out, grid=1)

    with ThreadPoolExecutor(4) as pool:
        assert "full" not in pool.map(work, range(0, 40_000, 10_000))


@pytest.mark.skipif(not hasattr(os, "fork") or not replay.has_known_layout(), reason="it needs fork and native replays")
def test_the_gil_a_fork_and_an_exit_in_mid_call(tmp_path):
    source = """
        import os, threading, time
        import numpy as np
        import lanewise as lw
        from lanewise.runtime.call.dispatch import HOT

        @lw.kernel
        def wait(flags):
            lw.atomic_add(flags, 1, 1)
            while lw.atomic_add(flags, 0, 0) == 0:
                pass

        def launch(flags, times=1):
            for _ in range(times):
                wait(flags, grid=1, backend="cpu")

        flags = np.array([1, 0], np.int32)
        launch(flags, HOT + 1)
        assert type(wait._dispatch.call) is type(len)
        if (child := os.fork()) == 0:
            launch(flags)
            os._exit(int(flags[1] != HOT + 2))
        assert os.waitpid(child, 0)[1] == 0

        flags[:] = 0
        threading.Thread(target=launch, args=(flags, 10**12), daemon=True).start()
        while not flags[1]:
            time.sleep(0.001)
        flags[0] = 1  # Only a kernel that let go of the GIL sees this.
        while flags[1] < 100:
            time.sleep(0.001)
    """
    (script := tmp_path / "script.py").write_text(textwrap.dedent(source))
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
