"""The error for an instruction that failed at run time, the same from every backend."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence

from lanewise.errors import ArgumentError, BoundsError, Diagnostic, Error
from lanewise.ir import Instr, Program, walk
from lanewise.ir.instructions import LOADS, READERS, STORES, WRITERS
from lanewise.ir.nodes import index_count, is_flat
from lanewise.validate.origins import sources

UNCOLLECTED = "Lanewise: a kernel on the GPU failed, and nothing waited for it. What it wrote is not to be trusted."


def decode(program: Program, report: Iterable[int]) -> Error:
    """`report` has a failed `require`'s number, the grid, the extents of each array argument, and then its values."""
    words = iter(report)
    instr = next(itertools.islice(walk(program.body), next(words) - 1, None))
    grid = tuple(itertools.islice(words, 3))
    shapes = {buffer: tuple(itertools.islice(words, buffer.ndim)) for buffer in program.buffers}
    if instr.ref is None:
        return failed_check(instr, list(itertools.islice(words, 2)))
    indices = list(itertools.islice(words, index_count(instr)))
    return BoundsError(out_of_bounds(instr, indices, shapes.get(instr.ref, instr.ref.shape), grid))


def failed_check(check: Instr, values: Sequence[int]) -> Error:
    if check.op == "check":
        message, fix = check.attr
        return ArgumentError(f"{message}\n{check.site.quote()}" if check.site.line else message, fix)
    (position, extent), (name, advice) = values[:2], check.attr
    message = f"The index {position} is outside {name}, whose length is {extent}."
    fix = "keep every index below the length."
    if position < 0:
        fix = "keep every index at 0 or above. To count from the end, take it `%` the length."
    return BoundsError(Diagnostic("out-of-bounds", message, advice or fix, check.site))


def out_of_bounds(
    access: Instr, indices: Sequence[int], shape: tuple[int, ...], grid: Sequence[int], subject: str = "The kernel"
) -> Diagnostic:
    name, extents = access.ref.name, (math.prod(shape),) if is_flat(access) else shape
    axis = next((axis for axis, extent in enumerate(extents) if not 0 <= indices[axis] < extent), 0)
    reason = f"its shape is {shape}"
    if is_flat(access):
        reason += f", so its size is {extents[0]}"
    elif len(shape) > 1:
        reason += f", so axis {axis} is out of range"
    from_end = [_counts_from_end(where) for where in access.args[: len(indices)]]
    written = [index - extent * counts for index, extent, counts in zip(indices, extents, from_end, strict=True)]
    fix = "test the index first, or launch a smaller grid."
    if indices[axis] < 0 and not from_end[axis]:
        length = f"{name}.size" if is_flat(access) else f"{name}.shape[{axis}]" if axis else f"len({name})"
        fix = f"only a constant index counts from the end. Test it first, or wrap it round with `% {length}`."
    if access.op in LOADS:
        fix += f" If reading outside is intended, use `lw.load({name}, index, fill=0)`."
    elif access.op in STORES and access.site.regions[-1:] == ("lanewise.core.indexed_map",):
        fix += " To leave such a store out, decorate the function with `@lw.indexed_map(skip_outside=True)`."
    elif access.op in STORES:
        fix += f" To leave such a store out, use `lw.store({name}, index, value, skip_outside=True)`."
    message = f"{subject} {action(access, written)}, outside `{name}`: {reason}."
    return Diagnostic("out-of-bounds", message, _swapped_axes(access, shape, grid) or fix, access.site)


def action(access: Instr, indices: Sequence[int] | None) -> str:
    """What an access does to which element. `indices` is None if they are unknown."""
    verb = "reads" if access.op not in WRITERS else "writes" if access.op not in READERS else "atomically updates"
    if indices is None:
        return f"{verb} an element of `{access.ref.name}`"
    return f"{verb} `{access.ref.name}{'.flat' * is_flat(access)}[{', '.join(map(str, indices)) or '()'}]`"


def _counts_from_end(position: Instr) -> bool:
    """Whether the language made this index from a negative constant, which it puts first."""
    return position.op == "add" and (position.args[0].constant or 0) < 0 and position.args[1].op == "extent"


def _swapped_axes(access: Instr, shape: tuple[int, ...], grid: Sequence[int]) -> str | None:
    """The fix if the grid has the array's sizes, but this access pairs them with the wrong axes."""
    count = 3 if grid[2] > 1 else 2
    extents = shape[:count]
    if is_flat(access) or sorted(extents) != sorted(grid[:count]):
        return None
    axes = [{each.attr for each in sources(index) if each.op == "global_id"} for index in access.args[:count]]
    if any(len(each) != 1 for each in axes) or tuple(grid[min(each)] for each in axes) == extents:
        return None
    names = ", ".join(("width", "height", "depth")[:count])
    ids = [f"lw.global_id({axis})" for axis in reversed(range(count))] + ["..."] * (len(shape) > count)
    return (
        f"axis 0 of the grid varies fastest, so launch with `grid=({names})`, here `grid={extents[::-1]}`, "
        f"and index as `{access.ref.name}[{', '.join(ids)}]`."
    )
