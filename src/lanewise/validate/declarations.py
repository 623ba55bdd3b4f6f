"""What can be checked without following values: a program's size, its workgroup, parameters and arrays."""

from __future__ import annotations

import math
from collections.abc import Iterator

from lanewise.errors import Diagnostic
from lanewise.ir import Buffer, DType, Parameter, Program, limits
from lanewise.validate.codes import fault


def size_faults(program: Program) -> list[Diagnostic]:
    """The first limit on size or nesting that is passed. Later checks may then recurse over blocks."""
    count = 0
    pending = [(program.body, 0)]
    while pending:
        block, depth = pending.pop()
        count += len(block)
        if count > limits.INSTRUCTIONS:
            message = f"`{program.name}` has more than {limits.INSTRUCTIONS:,} instructions, which is the limit."
            fix = "replace an unrolled loop with a run-time loop, or split the kernel."
            return [fault("too-many-instructions", program.site, message, fix)]
        for instr in block:
            if instr.blocks and depth == limits.NESTED_BLOCKS:
                message = f"This block is nested more than {limits.NESTED_BLOCKS} deep, which is the limit."
                fix = "combine nested conditions into one, or choose between values with select."
                return [fault("nesting-too-deep", instr.site, message, fix)]
            if instr.blocks:
                pending += ((inner, depth + 1) for inner in instr.blocks)
    return []


def declaration_faults(program: Program) -> list[Diagnostic]:
    return [*_workgroup(program), *_parameters(program), *_arrays(program)]


def _workgroup(program: Program) -> Iterator[Diagnostic]:
    size = program.workgroup_size
    fix = f"use from 1 to {limits.WORKGROUP_INVOCATIONS} invocations in all, such as 256 or (16, 16)."
    if len(size) != 3 or any(type(extent) is not int for extent in size):
        yield fault("malformed", program.site, f"The workgroup size {size!r} is not three integers.", fix)
    elif min(size) < 1:
        yield fault("workgroup-size", program.site, f"The workgroup size {size} has no invocations.", fix)
    elif (total := math.prod(size)) > limits.WORKGROUP_INVOCATIONS:
        yield fault("workgroup-size", program.site, f"The workgroup size {size} makes {total} invocations.", fix)


def _parameters(program: Program) -> Iterator[Diagnostic]:
    names: set[str] = set()
    for param in program.params:
        if param.name in names:
            yield fault("duplicate-name", param.site, f"Two parameters are named `{param.name}`.", "rename one.")
        names.add(param.name)
        if isinstance(param, Buffer):
            yield from _buffer(param, is_parameter=True)
        elif not isinstance(param.dtype, DType):
            yield _malformed(param, f"the type {param.dtype!r}")


def _arrays(program: Program) -> Iterator[Diagnostic]:
    allowed = {"shared": limits.SHARED_BYTES, "local": limits.LOCAL_BYTES}
    used = dict.fromkeys(allowed, 0)
    seen: set[Buffer] = set()
    for array in program.arrays:
        if array in seen:
            yield _malformed(array, "two declarations")
        seen.add(array)
        if faults := list(_buffer(array, is_parameter=False)):
            yield from faults
            continue
        before = used[array.space]
        used[array.space] += array.size * array.dtype.itemsize
        if before <= allowed[array.space] < used[array.space]:
            yield fault(
                "too-much-memory",
                array.site,
                f"With `{array.name}`, the {array.space} arrays take {used[array.space]:,} bytes, "
                f"and the limit is {allowed[array.space]:,}.",
                "make them smaller, or pass an array argument as scratch space.",
            )


def _buffer(buffer: Buffer, is_parameter: bool) -> Iterator[Diagnostic]:
    if not isinstance(buffer.dtype, DType):
        yield _malformed(buffer, f"the type {buffer.dtype!r}")
    elif buffer.space not in (("global",) if is_parameter else ("shared", "local")):
        yield _malformed(buffer, f"the space {buffer.space!r}")
    elif buffer.access not in (("read", "write", "read_write") if is_parameter else ("read_write",)):
        yield _malformed(buffer, f"the access mode {buffer.access!r}")
    elif is_parameter and (buffer.shape or buffer.zeroed):
        yield _malformed(buffer, "a fixed shape or initial zeros, though it is a parameter")
    elif type(buffer.ndim) is not int or not 0 <= buffer.ndim <= limits.DIMENSIONS:
        message = f"`{buffer.name}` has {buffer.ndim!r} axes."
        yield fault("array-shape", buffer.site, message, f"give it from 0 to {limits.DIMENSIONS} axes.")
    elif not is_parameter:
        if len(buffer.shape) != buffer.ndim or any(type(extent) is not int for extent in buffer.shape):
            yield _malformed(buffer, f"the shape {buffer.shape!r} and {buffer.ndim} axes")
        elif any(extent < 1 for extent in buffer.shape):
            message = f"The {buffer.space} array `{buffer.name}` has the shape {buffer.shape}."
            yield fault("array-shape", buffer.site, message, "make every extent 1 or more.")


def _malformed(node: Buffer | Parameter, found: str) -> Diagnostic:
    return fault("malformed", node.site, f"`{node.name}` has {found}.", "declare it through lw.Builder.")
