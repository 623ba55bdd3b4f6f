"""What is particular to running on a WebGPU adapter."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from support.differences import skip_if_it_differs

import lanewise as lw
from lanewise import ops
from lanewise.backends.webgpu import WebGpuBackend
from lanewise.backends.webgpu.probe import probed
from lanewise.runtime import backends
from lanewise.testing.differences import Difference

pytestmark = pytest.mark.webgpu


def on_device(x):
    return lw.asarray(x, backend="webgpu")


def in_child(source, **environment):
    preamble = (
        "import os, numpy as np, lanewise as lw\nfrom lanewise import ops\nfrom lanewise.runtime import backends\n"
    )
    command = [sys.executable, "-c", preamble + textwrap.dedent(source)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


@lw.kernel
def increment(x):
    x[lw.global_id()] += 1


@lw.kernel
def copy_below(n, x, out):
    i = lw.global_id()
    if i < n:
        lw.store(out, i, lw.load(x, i, fill=0), skip_outside=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
@pytest.mark.parametrize("step", [1, -1])
def test_each_element_is_written_once_past_65535_workgroups(dtype, step):
    x = np.zeros(16_776_961, dtype)
    increment(x[::step], grid=len(x), backend="webgpu")
    assert (x == 1).all()


def test_more_workgroups_than_one_dispatch_has():
    @lw.kernel(workgroup_size=2)
    def number(out):
        lw.barrier()
        lw.atomic_add(out, lw.group_id(1), lw.i32(lw.group_id(1)))

    out = np.zeros(70_000, np.int32)
    number(out, groups=(1, 70_000), backend="webgpu")
    assert np.array_equal(out, 2 * np.arange(70_000))


@pytest.mark.parametrize("dtype", [lw.bool, lw.i8, lw.u16, lw.f16, lw.bf16, lw.f32], ids=str)
def test_the_bulk_of_a_grid_stops_at_every_limit(dtype):
    x = (np.arange(20_000) % 101).astype(dtype.numpy)
    source = on_device(x)
    for n, have, room in [
        (20_000,) * 3,
        (9_001, 20_000, 20_000),
        (-5, 99, 99),
        (20_000, 12_345, 19_999),
        (20_000, 20_000, 777),
    ]:
        out, expected = on_device(np.ones_like(x)), np.ones_like(x)
        copy_below(n, source[:have], out[:room], grid=20_000)
        written = max(min(n, room), 0)
        expected[:written] = np.where(np.arange(20_000) < have, x, np.zeros_like(x))[:written]
        assert np.array_equal(out.numpy(), expected)


def test_the_bulk_of_a_grid_respects_limits_on_its_rows():
    @lw.kernel
    def fill(out):
        lw.store(out, (lw.global_id(1), lw.global_id(0)), 7, skip_outside=True)

    out = on_device(np.zeros((100, 128), np.int16))
    fill(out[:60], grid=(128, 100))
    assert np.array_equal(out.numpy(), np.repeat([7, 0], [60, 40])[:, None].repeat(128, 1))


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint16])
def test_narrow_stores_leave_their_neighbours_alone(dtype):
    @lw.kernel
    def scatter(places, out):
        out[places[lw.global_id()]] = out.dtype(places[lw.global_id()] % 5)

    places = np.random.default_rng(0).permutation(60_000)[:45_000].astype(np.int32)
    out, expected = np.ones((2, 60_000), dtype)
    expected[places] = places % 5
    scatter(places, out, grid=len(places), backend="webgpu")
    assert np.array_equal(out, expected)


def test_a_repeated_launch_notices_which_arguments_share_a_buffer():
    x, y = on_device(np.arange(64, dtype=np.int32)), on_device(np.zeros(64, np.int32))
    for source, target in [(x[:32], y[32:]), (x[:32], x[32:]), (y[32:], y[:32])]:
        copy_below(32, source, target, grid=32)
    assert x.numpy().tolist() == y.numpy().tolist() == [*range(32)] * 2


def test_launches_wait_in_a_batch_and_keep_their_order(monkeypatch):
    x, device_queue, submitted = on_device(np.zeros(5, np.int32)), backends.get("webgpu").queue._device.queue, []
    increment(x, grid=5)
    lw.synchronize()
    submit = device_queue.submit
    monkeypatch.setattr(device_queue, "submit", lambda commands: submitted.append(1) or submit(commands))
    for _ in range(10):
        increment(x, grid=5)
    assert not submitted
    for k in range(1000):
        increment(x, grid=k % 5 + 1)
    assert 0 < len(submitted) < 50
    assert x.numpy().tolist() == [1011, 811, 611, 411, 211]


def test_a_freed_buffer_is_not_overwritten_under_queued_work():
    results = [ops.relu(on_device(np.full(7, k, np.float32))) for k in range(20)]
    backends.get("webgpu").trim(None)
    assert [result.numpy()[6] for result in results] == list(range(20))


def test_copies_of_part_words_keep_the_rest():
    backend, device = backends.get("webgpu"), None
    memory, expected = backend.allocate(23, device, 0), np.zeros(23, np.uint8)
    backend.clear(memory.address, 23, device, 0)
    for start, size in [(0, 23), (1, 2), (3, 11), (8, 3), (21, 2)]:
        expected[start : start + size] = data = np.arange(size, dtype=np.uint8) + 10 * start + 1
        backend.upload(memory.address + start, data.ctypes.data, size, device, 0)
    backend.clear(memory.address + 4, 3, device, 0)
    expected[4:7], found = 0, np.zeros(22, np.uint8)
    backend.download(found.ctypes.data, memory.address + 1, 22, device, 0)
    assert np.array_equal(found, expected[1:])


def test_what_does_not_fit_an_index_is_refused_and_writes_nothing():
    x, out = on_device(np.ones(9, np.int32)), on_device(np.zeros(9, np.int32))
    copy_below(2, x, out, grid=9)
    with pytest.raises(lw.BackendError, match=r"`n` is 4,294,967,299.*32 bits"):
        copy_below(2**32 + 3, x, out, grid=9)
    with pytest.raises(lw.BackendError, match="`index` is 32 bits"):
        increment(out, grid=2**31)
    assert out.numpy().tolist() == [1, 1, *[0] * 7]


def test_64_bit_values_keep_their_digits_beside_python_numbers():
    skip_if_it_differs("webgpu", Difference.INT64, Difference.FLOAT64)

    @lw.kernel
    def mixed(n, scale, wide, table, integers, floats):
        integers[0], integers[1], integers[2] = wide[0] + n, wide[0] > n, lw.load(table, wide[0], fill=0)
        floats[0] = floats[0] * scale

    integers, floats = np.zeros(3, np.int64), np.array([3.0])
    mixed(5, 0.1, np.array([2**32 + 1]), np.ones(4, np.int64), integers, floats, grid=1, backend="webgpu")
    assert (integers.tolist(), floats[0]) == ([2**32 + 6, 1, 0], 3.0 * 0.1)


def test_a_widened_integer_compares_with_a_constant():
    skip_if_it_differs("webgpu", Difference.INT64)

    @lw.kernel
    def compare(shift, out):
        out[lw.global_id()] = lw.i64(lw.global_id() - shift) < 3

    out = np.zeros(10, np.int32)
    compare(4, out, grid=10, backend="webgpu")
    assert out.tolist() == [k - 4 < 3 for k in range(10)]


def test_a_u32_compares_exactly_with_an_index():
    @lw.kernel
    def compare(n, x, out):
        out[0], out[1], out[2], out[3], out[4] = x[0] > n, x[0] == n, n < x[0], x[0] <= n, n < 2**40

    for x, n in [(2**32 - 1, -1), (2**31, 5), (5, 5), (0, -3), (1, 9)]:
        out = np.zeros(5, bool)
        compare(n, np.array([x], np.uint32), out, grid=1, backend="webgpu")
        assert out.tolist() == [x > n, x == n, n < x, x <= n, True]


def test_dlpack_never_hands_out_a_made_up_address():
    with pytest.raises(BufferError):
        on_device(np.ones(3, np.float32)).__dlpack__()


def test_bad_wgsl_is_our_fault_and_spoils_nothing():
    with pytest.raises(lw.InternalError, match="refused the WGSL for broken"):
        backends.get("webgpu").queue.compile("broken", "@compute fn main( {", 16, [])
    assert on_device(np.ones(1, np.int32)).numpy() == 1


def test_after_a_failed_batch_nothing_can_be_read():
    backend = WebGpuBackend()
    memory, found = backend.allocate(16, None, 0), np.zeros(16, np.uint8)
    buffer = backend._memory.find(memory.address)[0].buffer
    backend.queue.copy(buffer, 0, buffer, 0, 16)  # WebGPU forbids this, and says so when the batch is submitted.
    for _ in range(2):
        with pytest.raises(lw.BackendError, match="WebGPU failed to"):
            backend.download(found.ctypes.data, memory.address, 16, None, 0)


@pytest.mark.sample(0)
def test_a_lost_device_raises():
    source = """
        x = lw.asarray(np.ones(4, np.float32), backend="webgpu")
        y = ops.relu(x)
        backends.get("webgpu").queue._device.destroy()
        for attempt in (y.numpy, lw.synchronize, lambda: ops.relu(x).numpy()):
            try:
                print(attempt())
            except lw.BackendError:
                print("raised")
    """
    assert in_child(source).split() == ["raised"] * 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.sample(0)
def test_a_forked_child_gets_an_error_and_leaves_the_parent_alone():
    source = """
        x = lw.asarray(np.ones(2, np.float32), backend="webgpu")
        y = ops.relu(x)
        if not os.fork():
            for attempt in (y.numpy, lambda: ops.relu(x)):
                try:
                    attempt()
                except lw.BackendError as error:
                    print("spawn" in str(error), flush=True)
            os._exit(0)
        os.wait()
        print(y.numpy().sum())
    """
    assert in_child(source).split() == ["True", "True", "2.0"]


def test_threads_share_the_queue():
    def work(k):
        x = on_device(np.full(1001, k, np.uint8))
        for done in range(1, 41):
            increment(x, grid=1001)
            if done % 8 == 0:
                assert (ops.relu(x.numpy().astype(np.float32), backend="webgpu") == k + done).all()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))


@pytest.mark.sample(0)
def test_opening_and_leaving_with_queued_work_is_silent():
    source = "import lanewise as lw; lw.backends(); y = lw.ops.relu(lw.zeros(9, lw.f32, backend='webgpu'))"
    environment = {name: value for name, value in os.environ.items() if name not in ("XDG_RUNTIME_DIR", "DISPLAY")}
    done = subprocess.run([sys.executable, "-c", source], env=environment, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@lw.kernel
def churn(outer, inner, x):
    value = x[0]
    for _ in range(outer):
        for _ in range(inner):
            value = value * 3 + 1
    x[0] = value


@pytest.mark.parametrize(("outer", "inner"), [(1, 60_000), (1, 65_536), (1, 200_000), (300, 300)])
@pytest.mark.parametrize("wait", [lambda x: x.numpy(), lambda x: lw.synchronize()], ids=["read", "synchronize"])
def test_long_loops_finish_or_raise(outer, inner, wait):
    x = on_device(np.zeros(1, np.uint32))
    churn(outer, inner, x, grid=1)
    try:
        wait(x)
    except lw.BackendError as error:
        assert outer * inner > 65_535 and "churn" in str(error) and "65,535 iterations" in str(error)
        x, outer, inner = on_device(np.zeros(1, np.uint32)), 2, 2
        churn(outer, inner, x, grid=1)
    assert x.numpy()[0] == (pow(3, outer * inner, 2**33) - 1) // 2


@pytest.mark.parametrize("size", [3, 30, 33])
def test_a_reduction_ends_a_loop_in_a_workgroup_of_any_size(size):
    @lw.kernel(workgroup_size=size)
    def count_down(x, out):
        left, total = lw.group_max(x[lw.local_id()]), lw.i32(0)
        while True:
            if left <= 0:
                break
            total += lw.group_sum(left)
            left -= 1
        out[lw.local_id()] = total

    out = np.zeros(size, np.int32)
    count_down(np.arange(size, dtype=np.int32) % 3, out, groups=1, backend="webgpu")
    assert out.tolist() == [3 * size] * size


def test_the_probe_drops_subgroups_of_another_size():
    backend = backends.get("webgpu")
    if "llvmpipe" not in backend.describe()[0] or "subgroup" not in backend.queue._device.features:
        pytest.skip("needs Mesa's software driver, whose subgroups are narrower")
    assert probed(replace(backend.target, has_subgroups=True), backend.queue, backend._memory) == backend.target


def test_refined_division_and_roots_keep_special_values(monkeypatch):
    """An adapter with a fused fma takes this way, so here every adapter does."""
    backend = backends.get("webgpu")
    monkeypatch.setattr(backend, "target", replace(backend.target, has_fma=True))
    sizes = np.array([0, 1e-9, 0.3, 1, 6, 49, 1e20, np.inf, np.nan], np.float32)
    x = np.append(sizes, -sizes)
    quotients, roots = lw.elementwise(lambda a, b: (a / b, lw.sqrt(a)))(x[:, None], x, backend="webgpu")
    with np.errstate(all="ignore"):
        for found, expected in [(quotients, x[:, None] / x), (roots[:, 0], np.sqrt(x))]:
            np.testing.assert_allclose(found, expected, rtol=2**-23)
            assert np.array_equal(np.signbit(found[expected == 0]), np.signbit(expected[expected == 0]))


def test_a_loop_does_not_let_the_driver_reassociate():
    @lw.kernel
    def rounded(x, out, count):
        i = lw.global_id()
        value, total = x[i], lw.f32(0)
        for _ in range(count):
            for k in lw.unroll(range(1, 40)):
                total += (value * k + 12582912.0) - 12582912.0
        out[i] = total

    x, out = np.linspace(0, 1, 64, dtype=np.float32), np.empty(64, np.float32)
    rounded(x, out, 2, grid=64, backend="webgpu")
    np.testing.assert_array_equal(out, 2 * np.rint(x[:, None] * np.arange(1, 40, dtype=np.float32)).sum(axis=1))
