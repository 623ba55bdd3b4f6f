"""A lowered program, its shaders, and its launch.

There is a shader for each way in which the arguments share buffers, and another for the bulk of a large grid.
Each is compiled when a launch first needs it.
"""

from __future__ import annotations

import functools
import itertools
import math
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lanewise.analysis.facts import Facts
from lanewise.backends.interface import Argument, Grid, View
from lanewise.backends.layout import reach
from lanewise.backends.script import Script
from lanewise.backends.webgpu import geometry
from lanewise.backends.webgpu.bindings import accesses_by_array
from lanewise.backends.webgpu.buffers import BINDING_ALIGNMENT, Memory, PooledBuffer
from lanewise.backends.webgpu.generate import Source, generate
from lanewise.backends.webgpu.queue import Culprit, Pipeline, Queue, Window
from lanewise.backends.webgpu.shader_interface import Field
from lanewise.backends.webgpu.target import Target
from lanewise.backends.webgpu.whole_runs import WholeRuns, whole_runs
from lanewise.errors import BackendError
from lanewise.ir import Buffer, Parameter, Program, cooperates, numerics
from lanewise.ir.types import f32, i32, index, weak_float

_WORD = 0xFFFF_FFFF
_LARGE_GRID = 1 << 13
"""Below this, a second shader and a second dispatch cost more than they save."""
_REMEMBERED_PLANS = 16
_kernel_numbers = itertools.count()
Sizes = dict[int, tuple[tuple[int, ...], tuple[int, ...]]]
"""The shape and strides of each array, by its parameter."""
Sharing = tuple[int, ...]
"""For each array that is used, the first of them that lies in the same buffer."""


class _Shader(NamedTuple):
    pipeline: Pipeline
    fields: list[Field]
    bindings: list[list[int]]
    """The parameters in each."""
    starts: list[tuple[int, int, int]]
    """A word of the parameter block, an array's parameter, and its element size."""
    scalars: list[tuple[int, int, Callable[[int], int]]]
    """A word, a scalar's parameter, and what makes the one from the other's bits."""
    pack: Callable[..., bytes]


class _Step(NamedTuple):
    shader: _Shader
    template: list[int]
    workgroups: Grid


class WebGpuExecutable:
    def __init__(
        self, program: Program, lowered: Program, facts: Facts, target: Target, queue: Queue, memory: Memory
    ) -> None:
        self._culprit = Culprit(next(_kernel_numbers) & _WORD, program)
        self._program, self._facts, self._target, self._queue, self._memory = lowered, facts, target, queue, memory
        self._numbers: dict[object, int] = {param: k for k, param in enumerate(lowered.params)}
        accessed = accesses_by_array(lowered)
        self._used = [self._numbers[array] for array in lowered.buffers if array in accessed]
        self._cooperates = cooperates(lowered)
        self._shaders: dict[tuple[Sharing, bool], _Shader] = {}
        # Positions in a binding are u32.
        self._largest = min(queue.limits["max-storage-buffer-binding-size"], _WORD) // 16 * 16

    @functools.cached_property
    def _whole(self) -> WholeRuns | None:
        return whole_runs(self._program, self._facts)

    def launch(self, arguments: Sequence[Argument], grid: Grid, stream: int) -> None:
        self.prepare(arguments, grid)([each.address if isinstance(each, View) else each for each in arguments], stream)

    def write_launch(
        self, script: Script, arguments: Sequence[Argument], grid: Grid, words: Sequence[str], stream: str
    ) -> None:
        script.add(f"{script.bind(self.prepare(arguments, grid))}([{', '.join(words)}], {stream})")

    def prepare(self, arguments: Sequence[Argument], grid: Grid) -> Callable[[Sequence[int], int], None]:
        sizes = {k: (each.shape, each.strides) for k, each in enumerate(arguments) if isinstance(each, View)}
        whole = self._whole if math.prod(grid) >= _LARGE_GRID else None
        used, find, dispatch = self._used, self._memory.find, self._queue.dispatch

        @functools.lru_cache(_REMEMBERED_PLANS)
        def steps(sharing: Sharing, bulk: int) -> list[_Step]:
            return self._steps(sharing, bulk, grid, sizes)

        def relaunch(words: Sequence[int], stream: int) -> None:
            places = {k: find(words[k]) for k in used}
            blocks = [block for block, _ in places.values()]
            bulk = self._bulk(whole, grid, sizes, words) if whole else 0
            ready = []
            for shader, template, workgroups in steps(tuple(map(blocks.index, blocks)), bulk):
                fields, offsets = template.copy(), {k: offset for k, (_, offset) in places.items()}
                windows = tuple([self._window(places[ks[0]][0], ks, offsets, sizes) for ks in shader.bindings])
                for word, k, itemsize in shader.starts:
                    fields[word] = offsets[k] // itemsize & _WORD
                for word, k, convert in shader.scalars:
                    fields[word] = convert(words[k])
                ready.append((shader.pipeline, windows, shader.pack(*fields), workgroups))
            for each in ready:  # Only now, so that a refused launch writes nothing.
                dispatch(*each)

        return relaunch

    def _bulk(self, whole: WholeRuns, grid: Grid, sizes: Sizes, words: Sequence[int]) -> int:
        """How many columns of the grid are whole runs."""
        columns = grid[0]
        for axis, leaf in whole.limits:
            k = self._numbers[leaf.ref]
            limit = sizes[k][0][leaf.attr] if leaf.op == "extent" else _signed(words[k])
            if axis == 0:
                columns = min(columns, max(limit, 0))
            elif limit < grid[axis]:
                return 0
        return columns - columns % whole.coarsening.span

    def _window(self, block: PooledBuffer, members: list[int], offsets: dict[int, int], sizes: Sizes) -> Window:
        """What to bind. If that is not the whole buffer, `offsets` are changed to count from its start."""
        if block.capacity <= self._largest:
            return block.buffer, 0, block.capacity
        ends: list[int] = []
        for k in (k for k in members if 0 not in sizes[k][0]):
            itemsize = self._program.params[k].dtype.itemsize
            low, high = reach(*sizes[k])
            ends += (offsets[k] + low * itemsize, offsets[k] + (high + 1) * itemsize)
        start = min(ends, default=0) // BINDING_ALIGNMENT * BINDING_ALIGNMENT
        size = -(-(max(ends, default=1) - start) // 16) * 16
        if size > self._largest:
            names = " with ".join(f"`{self._program.params[k].name}`" for k in members)
            raise BackendError(
                f"{names} spans {size:,} bytes, and this WebGPU adapter binds {self._largest:,} "
                "(maxStorageBufferBindingSize).",
                "work on smaller slices.",
            )
        for k in members:
            offsets[k] -= start
        return block.buffer, start, size

    def _steps(self, sharing: Sharing, bulk: int, grid: Grid, sizes: Sizes) -> list[_Step]:
        parts = []
        if bulk and self._whole:
            parts.append((True, geometry.of_invocations(0, (bulk, *grid[1:]), self._whole.coarsening.lanes)))
        if self._cooperates:
            parts.append((False, geometry.of_workgroups(grid, self._program.workgroup_size)))
        else:
            parts.append((False, geometry.of_invocations(bulk, grid)))
        steps = []
        for is_bulk, dispatches in parts:
            for each in dispatches:
                shader = self._shader(sharing, is_bulk)
                template = [
                    _known_word(field, each, bulk, grid, sizes, self._culprit.number) & _WORD for field in shader.fields
                ]
                steps.append(_Step(shader, template, each.workgroups))
        return steps

    def _shader(self, sharing: Sharing, is_bulk: bool) -> _Shader:
        if (shader := self._shaders.get((sharing, is_bulk))) is None:
            groups: dict[int, list[Buffer]] = {}
            for k, first in zip(self._used, sharing, strict=True):
                groups.setdefault(first, []).append(self._program.params[k])  # type: ignore[arg-type]
            program, coarsening = self._whole[:2] if is_bulk and self._whole else (self._program, None)
            source = generate(program, self._facts, self._target, list(groups.values()), coarsening)
            shader = self._shaders[sharing, is_bulk] = self._compile(source)
        return shader

    def _compile(self, source: Source) -> _Shader:
        fields, params = source.fields, self._program.params
        writable = [binding.writable for binding in source.bindings]
        words = list(enumerate(fields))
        return _Shader(
            self._queue.compile(
                self._program.name,
                source.text,
                4 * len(fields),
                writable,
                source.watched,
                self._culprit if source.reports else None,
            ),
            fields,
            [[self._numbers[array] for array in binding.arrays] for binding in source.bindings],
            [(k, each.param, params[each.param].dtype.itemsize) for k, each in words if each.kind == "start"],
            [(k, f.param, _converter(f, params[f.param])) for k, f in words if f.kind in ("scalar", "word")],
            struct.Struct(f"<{len(fields)}I").pack,
        )


def _known_word(field: Field, dispatch: geometry.Dispatch, bulk: int, grid: Grid, sizes: Sizes, kernel: int) -> int:
    """A field's value if it is the same whenever a launch is repeated, and otherwise 0."""
    match field.kind:
        case "extent" | "stride":
            return sizes[field.param][field.kind == "stride"][field.axis]
        case "grid":
            return grid[field.axis]
        case "first":
            return dispatch.first[field.axis]
    return {"fold": dispatch.fold, "end": bulk, "kernel": kernel}.get(field.kind, 0)


def _signed(bits: int) -> int:
    return bits - (bits >> 63 << 64)


def _converter(field: Field, param: Buffer | Parameter) -> Callable[[int], int]:
    def narrow_index(bits: int) -> int:
        if not i32.min <= _signed(bits) <= i32.max:
            raise BackendError(
                f"`{param.name}` is {_signed(bits):,}, but a Python int is an `index`, which is 32 bits on WebGPU.",
                "pass it in a type that holds it, such as `lw.u32(value)` or `lw.i64(value)`.",
            )
        return bits & _WORD

    if field.kind == "scalar" and param.dtype is index:
        return narrow_index
    if field.kind == "scalar" and param.dtype is weak_float:
        return _to_f32
    return lambda bits: bits >> 32 * field.axis & _WORD


@functools.lru_cache(256)
def _to_f32(bits: int) -> int:
    return numerics.encode(numerics.decode(bits, weak_float), f32)
