"""One launch of a kernel on dense arrays, whose extents and grid are known only at run time.

It is compiled for a few sets of facts, and each call takes the first that holds.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence

from lanewise.analysis.facts import ALIGNMENT, HUGE_BYTES, SMALL_LIMIT, Facts, Layout
from lanewise.backends.interface import HOST, Argument
from lanewise.export import scalars
from lanewise.export.bits import Bits
from lanewise.export.code import Code, Value
from lanewise.export.machine import Machine, Placed
from lanewise.export.ports import overlap
from lanewise.export.statuses import Status
from lanewise.ir import Buffer
from lanewise.ir.nodes import has_tiles
from lanewise.ir.types import index
from lanewise.lang.launch_limits import Limit
from lanewise.runtime.kernels.specialization import Specialization
from lanewise.runtime.plan.steps import Meaning

_MOST = 2**62


def _all(conditions: Iterable[Value]) -> Value:
    return functools.reduce(operator.and_, conditions, 1)


class KernelBody:
    """`examples` are dense and apart. Making one compiles the kernel."""

    def __init__(
        self, specialization: Specialization, examples: Sequence[Argument], machine: Machine, is_private: bool
    ) -> None:
        self._specialization, self._machine, program = specialization, machine, specialization.program
        typical = Facts.typical(program)
        x, y, z = (2 if axis in typical.grid_axes else 1 for axis in range(3))
        own = specialization.describe(examples, (x, y, z))[1]
        layouts = [each._replace(copy_axis=-1 if each.whole_chunks else None, huge=False) for each in own.layouts]
        # Later calls are likely to be aligned, whatever the example is. But a row of 3 is likely to stay a point.
        kinds = zip(layouts, typical.layouts, program.buffers, strict=True)
        usual = [each if each.short_row or not buffer.ndim else other for each, other, buffer in kinds]
        loose = (Layout(1, True),) * len(layouts)
        variants = [own._replace(layouts=tuple(each), small=True) for each in (usual, layouts, loose)]
        if machine.device == HOST and not has_tiles(program):
            streamed = [each._replace(huge=x.access == "write") for each, x in zip(usual, program.buffers, strict=True)]
            variants.insert(0, variants[0]._replace(layouts=tuple(streamed)))
        is_private = is_private and machine.device == HOST and specialization.has_user_atomics
        variants = [each._replace(private=is_private) for each in (*variants, Facts(loose))]
        self._variants = {facts: machine.add(specialization, facts) for facts in variants}

    def write(
        self, code: Code, given: Sequence[tuple[Value, Sequence[Value]] | Value], grid: Sequence[Value], stream: Value
    ) -> None:
        """`given` has the address and the extents of each of the program's arrays, and the bits of each scalar."""
        self._code, program, machine = code, self._specialization.program, self._machine
        machine.enter(code, stream, 0)
        self._bytes: dict[Buffer, Value] = {}
        self._sizes: dict[Buffer, Value] = {}
        buffers = iter(program.buffers)
        arguments = [self._placed(next(buffers), *each) if isinstance(each, tuple) else each for each in given]
        self._arrays = dict(zip(program.buffers, (x for x in arguments if isinstance(x, Placed)), strict=True))
        self._product(grid)
        for limit in self._specialization.captures.limits:
            self._require(limit, arguments, grid)
        for target, source, may_be_one in self._specialization.captures.sizes.copies:
            a, b = self._arrays[target], self._arrays[source]
            is_one = may_be_one and target.dtype is source.dtype and target.ndim == source.ndim
            same = _all([is_one, a.address == b.address, *map(operator.eq, a.strides, b.strides)])
            code.fail_if(self._overlap(target, source) & (same == 0), Status.OVERLAP)
        code.go_unless(_all(size != 0 for size in grid), "leave")
        if self._specialization.cooperates:
            is_whole = _all(size % unit == 0 for size, unit in zip(grid, program.workgroup_size, strict=True))
            code.fail_if(is_whole == 0, Status.INVALID_ARGUMENT)
        machine.allocate(0)
        for facts, number in self._variants.items():
            with code.if_(self._holds(facts, grid)):
                machine.launch(number, arguments, grid)
                code.jump("leave")
        code.begin("leave")
        machine.leave()

    def _product(self, sizes: Sequence[Value], total: Value = 1) -> Value:
        """Multiply `total` by some sizes, of which 0 counts as 1. A negative size or too large a product fails."""
        for size in sizes:
            total, has_wrapped = self._code.overflowing("mul", total, self._code.most(size, 1))
            self._code.fail_if((size < 0) | has_wrapped | (total > _MOST), Status.INVALID_ARGUMENT)
        return total

    def _placed(self, buffer: Buffer, address: Value, shape: Sequence[Value]) -> Placed:
        code, itemsize, strides = self._code, buffer.dtype.itemsize, list[Value]()
        size = self._bytes[buffer] = self._product(shape, itemsize) * _all(extent != 0 for extent in shape)
        code.fail_if((size != 0) & ((address == 0) | (address % itemsize != 0)), Status.INVALID_ARGUMENT)
        step: Value = 1
        for extent in reversed(shape):
            strides.insert(0, step)
            step *= code.most(extent, 1)
        self._sizes[buffer] = step
        return Placed(address, shape, strides)

    def _require(self, limit: Limit, arguments: Sequence[Placed | Value], grid: Sequence[Value]) -> None:
        """As `Limit.require_of_arguments` and `require_of_launch`."""
        code, given = self._code, [arguments[k] for k in limit.positions]
        if limit.is_of_scalars:
            numbers = [Bits(x) for x in given if not isinstance(x, Placed)]
            scalars.compute(code, Meaning(limit, None, None, (index,) * len(numbers), index), numbers)
            return
        array = next((x for x in given if isinstance(x, Placed)), None)
        size = (grid if array is None else array.shape)[limit.value.attr]
        code.fail_if(size > min(limit.allowed.high, _MOST), Status.INVALID_ARGUMENT)
        if array is not None:
            code.fail_if(_all([size < max(limit.allowed.low, 0), *(x != 0 for x in grid)]), Status.INVALID_ARGUMENT)

    def _overlap(self, a: Buffer, b: Buffer) -> Value:
        return overlap(self._arrays[a].address, self._bytes[a], self._arrays[b].address, self._bytes[b])

    def _holds(self, facts: Facts, grid: Sequence[Value]) -> Value:
        buffers, tests = list(self._arrays), [grid[axis] == 1 for axis in range(3) if axis not in facts.grid_axes]
        if facts.small:
            tests += [size < SMALL_LIMIT for size in (*grid, *self._sizes.values())]
        if facts.disjoint:
            tests += [self._overlap(a, b) == 0 for a in buffers for b in buffers if a.access != "read" and a is not b]
        for buffer, layout in zip(buffers, facts.layouts, strict=True):
            (address, shape, strides), itemsize = self._arrays[buffer], buffer.dtype.itemsize
            if layout.aligned or layout.whole_chunks:
                tests += [each % ALIGNMENT == 0 for each in (address, *(x * itemsize for x in strides[:-1]))]
            if layout.whole_chunks:
                tests += [self._bytes[buffer] != 0, shape[-1] * itemsize % ALIGNMENT == 0]
            tests += [self._bytes[buffer] >= HUGE_BYTES] if layout.huge else []
            tests += [shape[k] == size for k, size in ((-1, layout.short_row), (-2, layout.short_column)) if size]
        return _all(tests)
