"""The WGSL that is written, which needs no adapter."""

import re
from dataclasses import replace

import numpy as np
import pytest

import lanewise as lw
from lanewise.analysis.facts import Facts
from lanewise.backends.webgpu import generate, geometry
from lanewise.backends.webgpu.target import STANDARD
from lanewise.backends.webgpu.whole_runs import whole_runs
from lanewise.validate import check

F32, F16 = np.zeros(4, np.float32), np.zeros(4, np.float16)


@lw.kernel
def add(a, b, out):
    i = lw.global_id()
    if i < len(out):
        out[i] = a[i] + b[i]


def wgsl(kernel, *args):
    return lw.emit(kernel.program(*args), "wgsl")


def code_of(text):
    return re.sub(r"//.*", "", text)


def test_the_header_gives_the_layout_that_is_declared():
    text = wgsl(add, F32, F32, F32)
    listed = re.findall(r"^// binding (\d): ([\w-]+)", text, re.MULTILINE)
    assert listed == [("0", "uniform"), ("1", "read-only-storage"), ("2", "read-only-storage"), ("3", "storage")]
    assert re.findall(r"@binding\(\d\) var<(.*?)>", text) == ["uniform", *["storage, read"] * 2, "storage, read_write"]
    assert f"{len(re.findall(r'^    [a-z_0-9]+: [iuf]32,', text, re.MULTILINE))} words" in text


@pytest.mark.filterwarnings("ignore::lanewise.PerformanceWarning")
def test_ids_python_numbers_and_collectives_need_no_feature():
    @lw.kernel(workgroup_size=64)
    def mixed(n, scale, bits, out):
        i = lw.global_id()
        noise = lw.random_uniform(n, i) + (i // n + i % n + i**n + lw.index(bits[i] << i)) * scale / n
        for k in range(32):
            noise += bits[i] >> 31 - k
        out[i] = lw.group_sum(lw.f32(noise)) + lw.subgroup_scan(i) + (bits[i] < n) + lw.sin(i * 0.5)

    text = code_of(wgsl(mixed, 3, 0.5, np.zeros(4, np.uint32), F16))
    assert not re.search(r"[iuf]64|\bf16\b|subgroup|enable|\dl[iuf]", text)


@pytest.mark.parametrize(("dtype", "feature"), [(np.int64, "shader-int64"), (np.float64, "shader-f64")])
def test_a_64_bit_array_is_refused_by_name(dtype, feature):
    with pytest.raises(lw.BackendError, match=f"for `b`, and standard WebGPU lacks the feature {feature}"):
        wgsl(add, F32, F32.astype(dtype), F32)


def test_default_limits_are_named():
    def using(size, words):
        @lw.kernel(workgroup_size=size)
        def kernel(out):
            scratch = lw.shared(lw.f32, words)
            out[0] = scratch[lw.local_id()]

        return kernel

    @lw.kernel
    def total(out, *arrays):
        for array in arrays:
            out[0] += array[0]

    assert wgsl(using(256, 4096), F32) and wgsl(total, *[F32] * 8)
    with pytest.raises(lw.BackendError, match=r"512 invocations .* 256 \(maxComputeInvocationsPerWorkgroup"):
        wgsl(using(512, 1), F32)
    with pytest.raises(lw.BackendError, match=r"16,400 bytes .* 16,384 \(maxComputeWorkgroupStorageSize"):
        wgsl(using(256, 4097), F32)
    with pytest.raises(lw.BackendError, match=r"9 buffers.* 8 \(maxStorageBuffersPerShaderStage"):
        wgsl(total, *[F32] * 9)


def test_a_local_array_that_a_browser_rejects_is_refused():
    @lw.kernel
    def table(x):
        flags = lw.local(lw.u8, 65536)
        flags[lw.global_id()] = 1
        x[0] = flags[lw.i32(x[1])]

    with pytest.raises(lw.BackendError, match=r"65,536 elements in a local array.* 65,535"):
        wgsl(table, F32)


def test_only_a_reduction_that_steers_a_barrier_is_loaded_uniformly():
    @lw.kernel(workgroup_size=64)
    def steered(by_reduction: lw.comptime, x):
        if (lw.group_max(x[lw.local_id()]) if by_reduction else lw.group_id()) > 1:
            lw.barrier()
            x[0] = 1

    assert "workgroupUniformLoad" in wgsl(steered, True, F32)
    assert "workgroupUniformLoad" not in wgsl(steered, False, F32)


def test_storage_is_ordered_only_by_barriers_that_follow_an_access_to_it():
    @lw.kernel(workgroup_size=64)
    def twice(x, out):
        value = x[lw.local_id()]
        lw.barrier()
        out[lw.local_id()] = value
        lw.barrier()
        out[64 + lw.local_id()] = out[63 - lw.local_id()]

    assert re.findall(r"(\w+)Barrier", wgsl(twice, F32, F32)) == ["workgroup", "storage", "workgroup"]


@pytest.mark.parametrize("array", [F32, F16, np.zeros(4, np.uint8)], ids=lambda array: array.dtype.name)
def test_whole_runs_move_as_vectors_without_atomics_or_tests(array):
    program = add.program(array, array, array)
    facts = Facts.typical(program)
    whole = whole_runs(generate.lower(check(program), facts, STANDARD), facts)
    text = code_of(generate.generate(whole.program, facts, STANDARD, None, whole.coarsening).text)
    assert text.count("array<vec4<u32>>") == 3
    assert "atomic" not in text and "extent" not in text


def test_subgroups_of_32_replace_workgroup_memory():
    @lw.kernel(workgroup_size=64)
    def total(x):
        x[0] = lw.subgroup_sum(x[lw.local_id()])

    program, target = total.program(F32), replace(STANDARD, has_subgroups=True)
    facts = Facts.typical(program)
    text = generate.generate(generate.lower(check(program), facts, target), facts, target).text
    assert "subgroupShuffle" in text and "var<workgroup>" not in text


@pytest.mark.parametrize("grid", [(1, 1, 1), (16_776_961, 1, 1), (3, 70_000 * 64, 1), (300, 5, 70_000), (33, 9, 2)])
def test_dispatches_tile_the_grid_within_the_limit(grid):
    dispatches = geometry.of_invocations(0, grid)
    assert max(max(each.workgroups) for each in dispatches) <= 65_535
    for axis, size in enumerate(grid):
        steps = {
            (each.first[axis], each.workgroups[axis] * (256 >> each.fold, 1 << each.fold, 1)[axis])
            for each in dispatches
        }
        end = 0
        for first, length in sorted(steps):
            assert first == end < size
            end += length
        assert end >= size
