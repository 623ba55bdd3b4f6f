"""`@lw.autotune`: which config runs, when it is timed, and that the timing leaves no trace."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise as lw
from lanewise.backends.cpu.stopwatch import CpuStopwatch
from lanewise.runtime import backends
from lanewise.runtime.arrays.host import view_of_numpy
from lanewise.runtime.kernels import tuning
from lanewise.runtime.kernels.scratch import Scratch

STEP = 1
CONFIGS = {"workgroup_size": [64, 128], "TILE": [1, 4]}


def increment(x, TILE: lw.comptime):
    for k in lw.unroll(range(TILE)):
        i = lw.global_id() * TILE + k
        if i < len(x):
            x[i] += STEP


def tiles(x):
    return lambda config: -(-len(x) // config["TILE"])


@lw.autotune(CONFIGS)
@lw.kernel
def importable(x, TILE: lw.comptime):
    x[lw.global_id()] += 1


@pytest.fixture
def timings(cache_folder, monkeypatch):
    """An item for each time that configs are timed."""
    seen, best_times = [], tuning.best_times
    monkeypatch.setattr(tuning, "best_times", lambda *args: seen.append(1) or best_times(*args))
    return seen


def test_an_in_place_kernel_is_applied_once(backend, timings):
    tuned, x = lw.autotune(CONFIGS)(increment), np.arange(3000)
    assert (len(tuned.configs), tuned.best_config) == (4, None)
    for calls in (1, 2, 3):
        tuned(x[::-3], grid=tiles(x[::-3]), backend=backend)
        assert np.array_equal(x, np.arange(3000) + calls * (np.arange(3000) % 3 == 2))
    assert tuned.best_config in tuned.configs
    assert len(timings) == hasattr(backends.get(backend), "stopwatch")


def test_the_interpreters_take_the_first_config(timings):
    tuned, x = lw.autotune(CONFIGS)(increment), np.zeros(9)
    tuned(x, grid=tiles(x), backend="debug")
    assert (tuned.best_config, timings, x.tolist()) == ({"workgroup_size": 64, "TILE": 1}, [], [1] * 9)


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_config_with_far_less_work_wins(backend, cache_folder):
    @lw.autotune([{"ROUNDS": 20_000}, {"ROUNDS": 1}, {"ROUNDS": 10_000}])
    def churn(x, ROUNDS: lw.comptime):
        v = x[lw.global_id()]
        for _ in range(ROUNDS):
            v = lw.sqrt(v)
        x[lw.global_id()] = v

    churn(np.ones(256, np.float32), grid=256, backend=backend)
    assert churn.best_config == {"ROUNDS": 1}


def test_it_is_timed_once_for_each_type_and_size_class(timings):
    tuned = lw.autotune(CONFIGS)(increment)
    for size, dtype, expected in [(1000, "f", 1), (513, "f", 1), (1024, "f", 1), (1025, "f", 2), (1000, "i", 3)]:
        tuned(x := np.zeros(size, dtype), grid=tiles(x))
        assert (len(timings), x.tolist()) == (expected, [1] * size)
    tuned(x := np.zeros(0), grid=tiles(x))
    assert len(timings) == 3


def test_the_disk_remembers_until_the_kernel_configs_or_device_change(timings, monkeypatch):
    def launch(tuned):
        tuned(x := np.zeros(100), grid=tiles(x))
        return x[0], len(timings)

    first, second = lw.autotune(CONFIGS)(increment), lw.autotune(CONFIGS)(increment)
    assert [launch(first), launch(second)] == [(1, 1), (1, 1)]
    assert second.best_config == first.best_config
    monkeypatch.setitem(globals(), "STEP", 5)
    assert launch(first) == (5, 2)
    assert launch(lw.autotune({"TILE": [1, 2]})(increment)) == (5, 3)
    monkeypatch.setattr(backends.get("cpu"), "describe", lambda: ["another processor"])
    assert launch(lw.autotune(CONFIGS)(increment)) == (5, 4)


def test_scratch_copies_keep_strides_overlaps_and_alignment():
    x, other = np.arange(20.0), np.ones(3)
    views = [view_of_numpy(each, "") for each in (x[1:10], other, x[15:4:-2])]
    scratch = Scratch(views, {0}, CpuStopwatch())
    scratch.reset()
    assert [(new.strides, new.address % 256) for new in scratch.views] == [(v.strides, v.address % 256) for v in views]
    assert scratch.views[1] is views[1]
    scratch.views[0].to_numpy()[:] = -1
    assert scratch.views[2].to_numpy().tolist() == [15, 13, 11, -1, -1, -1]
    assert x.tolist() == list(range(20))
    scratch.reset()
    assert scratch.views[0].to_numpy().tolist() == list(range(1, 10))


def test_configs_that_do_not_compile_or_fit_are_skipped(backend, cache_folder):
    def count(x, TILE: lw.comptime = 1):
        assert TILE < 8, "too wide"
        x[lw.global_id()] += lw.group_sum(1) // lw.workgroup_size()

    configs = [{"TILE": 8}, {"workgroup_size": 128}, {"workgroup_size": 64}]
    tuned, x = lw.autotune(configs)(count), np.zeros(192, int)
    tuned(x, grid=192, backend=backend)
    assert tuned.best_config == {"workgroup_size": 64}
    with pytest.raises(lw.CompileError, match="too wide") as caught:
        lw.autotune(configs[:2])(count)(x, grid=192, backend=backend)
    assert "No config of `count` works" in caught.value.__notes__[0]
    assert x.tolist() == [1] * 192


def test_a_winner_that_does_not_fit_another_size_gives_way(cache_folder, monkeypatch):
    monkeypatch.setattr(tuning, "best_times", lambda *_: {0: 2.0, 1: 1.0})

    @lw.autotune({"workgroup_size": [64, 256]})
    def count(x):
        x[lw.global_id()] = lw.group_sum(1)

    for size, expected in [(1024, 256), (960, 64), (1024, 256)]:
        count(x := np.zeros(size, int), grid=size)
        assert x.tolist() == [expected] * size


def test_eight_threads_tune_once(timings):
    tuned, arrays = lw.autotune(CONFIGS)(increment), np.zeros((8, 512))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda x: tuned(x, grid=tiles(x)), arrays))
    assert (arrays == 1).all()
    assert len(timings) == 1


def test_pickling():
    assert pickle.loads(pickle.dumps(importable)) is importable
    copy = pickle.loads(pytest.importorskip("cloudpickle").dumps(lw.autotune(CONFIGS)(increment)))
    copy(x := np.zeros(5), grid=tiles(x))
    assert x.tolist() == [1] * 5


@pytest.mark.parametrize(
    ("configs", "message"),
    [
        ([], "1 to 1,000"),
        (increment, "no configs"),
        ([64], "not a dict"),
        ({"TILE": 4}, "not a list"),
        ([{"TILES": 4}], "not a parameter"),
        ([{"TILE": [4]}], "not hashable"),
        ([{"TILE": 4}, {"workgroup_size": 64}], "lacks `TILE`"),
        ([{"TILE": 4, "workgroup_size": 0}], "orkgroup"),
    ],
)
def test_bad_configs(configs, message):
    with pytest.raises(lw.ArgumentError, match=message):
        lw.autotune(configs)(increment)


def test_bad_calls():
    x = np.zeros(4)
    for keywords in ({"TILE": 2}, {"workgroup_size": 32}):
        with pytest.raises(lw.ArgumentError, match="its configs set that"):
            importable(x, grid=4, **keywords)
    with pytest.raises(lw.ArgumentError, match="neither"):
        importable(x)
    x.flags.writeable = False
    with pytest.raises(lw.ArgumentError, match="read-only"):
        importable(x, grid=4)
    assert not x.any()


@pytest.mark.gpu
def test_tuning_follows_the_callers_stream(timings):
    torch = pytest.importorskip("torch")
    tuned = lw.autotune(CONFIGS)(increment)
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.full((100_000,), 5.0, device="cuda")
        tuned(x, grid=tiles(x))
        assert bool((x == 6).all())
    assert len(timings) == 1


@pytest.mark.gpu
def test_nothing_is_timed_during_a_capture(timings):
    torch = pytest.importorskip("torch")
    tuned, x, graph = lw.autotune(CONFIGS)(increment), torch.zeros(1000, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tuned(x, grid=tiles(x))
    graph.replay()
    assert (x.tolist(), timings) == ([1] * 1000, [])
    tuned(x, grid=tiles(x))
    assert (x.tolist(), timings) == ([2] * 1000, [1])
