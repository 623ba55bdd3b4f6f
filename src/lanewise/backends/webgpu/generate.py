"""From a validated program to WGSL, with what a launch must know about it. It needs no adapter."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from lanewise import passes
from lanewise.analysis.facts import Facts
from lanewise.analysis.ranges import value_ranges
from lanewise.backends.text import comment
from lanewise.backends.webgpu import helpers, limits, spellings, status, watchdog
from lanewise.backends.webgpu.bindings import Binding
from lanewise.backends.webgpu.printer import Printer
from lanewise.backends.webgpu.shader_interface import BLOCK_THREADS, ENTRY, Field, ShaderInterface
from lanewise.backends.webgpu.target import STANDARD, Target
from lanewise.ir import Buffer, Program
from lanewise.passes.checks import remove_checks
from lanewise.passes.coarsen import Coarsening
from lanewise.passes.dump import dump
from lanewise.passes.fault_records import has_requires, record_faults
from lanewise.passes.merge import merge_accesses
from lanewise.passes.tiles.fragments import expand_in_fragments
from lanewise.validate import Validated

_MEANINGS = {
    "zero": "0",
    "kernel": "its number, for an error",
    "fold": f"0, or k to make each workgroup {BLOCK_THREADS} >> k invocations wide and 1 << k high",
    "end": "where the whole runs end",
    "first": "0, or where this dispatch starts if the grid takes several",
    "grid": "the number of invocations",
    "start": "the position of element 0 in the buffer, in elements",
    "extent": "the array's size on that axis",
    "stride": "in elements",
    "scalar": "the argument",
    "word": "half of the argument's bits",
}


class Source(NamedTuple):
    text: str
    fields: list[Field]
    """The parameter block, which is binding 0."""
    bindings: list[Binding]
    """The rest, in order."""
    watched: bool
    """Whether it has the watchdog's loop."""
    reports: bool
    """Whether it may fail. With either of these, the status is bound last."""


def lower(validated: Validated, facts: Facts, target: Target) -> Program:
    tiles = functools.partial(expand_in_fragments, facts=facts, shared_bytes=target.traits.shared_bytes)
    program = passes.lower(validated, facts, lambda each: spellings.is_native(each, target), 32, expand_tiles=tiles)
    limits.check_types(program, target)
    return program


def generate(
    lowered: Program,
    facts: Facts,
    target: Target,
    groups: Sequence[Sequence[Buffer]] | None = None,
    coarsening: Coarsening | None = None,
) -> Source:
    """`groups` has the arrays in each buffer. By default each has its own."""
    reports = has_requires(lowered.body)
    program = dump("after fault records", record_faults(lowered, facts, index_bits=32))
    program = dump("after merge", merge_accesses(program, facts))
    interface = ShaderInterface(program, groups or [[array] for array in program.buffers], coarsening)
    printer = Printer(interface, target, value_ranges(program, facts))
    body = [*(f"    {line}" for line in interface.prologue()), *printer.code.lines]
    functions = helpers.definitions(body, target)
    variables = [
        *interface.shared_arrays(),
        *sorted(f"var<workgroup> lw_vote_{each}: {each};" for each in printer.votes),
    ]
    shared_bytes = interface.shared_bytes() + 16 * len(printer.votes)
    if any(helpers.EXCHANGE in function for function in functions):
        variables += [f"var<workgroup> {helpers.EXCHANGE}: array<u32, {interface.threads}>;", "var<private> rank: u32;"]
        body.insert(0, "    rank = local;")
        shared_bytes += 4 * interface.threads
    if watched := target.cuts_loops and watchdog.has_loops([*body, *functions]):
        body += (f"    {line}" for line in watchdog.LAST_LINES)
    if target.inlines_uniforms:  # If it knew the zero, it would see through all that `helpers` hides behind that.
        body, functions = ([text.replace("args.zero", "lw_zero") for text in part] for part in (body, functions))
        variables.append("var<private> lw_zero: u32;")
        body.insert(0, "    lw_zero = (group.x * group.x) & 2u;")  # No square has that bit.
    if watched or reports:
        variables.insert(0, status.declaration(len(interface.bindings) + 1))
    limits.check_sizes(interface, shared_bytes, printer.code.deepest, target)
    members = [f"    {field.name}: {field.dtype},  // {_MEANINGS[field.kind]}" for field in interface.fields]
    sections = [
        _header(interface),
        ["struct Arguments {", *members, "}"],
        [
            "@group(0) @binding(0) var<uniform> args: Arguments;",
            *(binding.declaration(number) for number, binding in enumerate(interface.bindings, 1)),
            *variables,
        ],
        functions,
        [
            f"@compute @workgroup_size({interface.threads})",
            f"fn {ENTRY}(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {{",
            *body,
            "}",
        ],
    ]
    text = "\n\n".join("\n".join(section) for section in sections if section) + "\n"
    return Source(text, interface.fields, interface.bindings, watched, reports)


def _header(interface: ShaderInterface) -> list[str]:
    lines = [
        f"{interface.program.name}, compiled by Lanewise. The entry point is `{ENTRY}`.",
        f"binding 0: uniform, `Arguments` below, {len(interface.fields)} words with no padding",
    ]
    for number, binding in enumerate(interface.bindings, 1):
        arrays = " and ".join(f"{array.name} ({array.ndim}-D {array.dtype.concrete})" for array in binding.arrays)
        lines.append(f"binding {number}: {'storage' if binding.writable else 'read-only-storage'}, {arrays}")
    lines.append("Pad each buffer to a multiple of 16 bytes. A bool is one byte.")
    if interface.cooperates:
        lines.append(
            f"Dispatch one workgroup for each {' x '.join(map(str, interface.program.workgroup_size))} invocations."
        )
    else:
        lines.append(f"Dispatch (ceil(grid_x / {BLOCK_THREADS}), grid_y, grid_z) workgroups.")
    return list(map(comment, lines))


def emit(program: Validated, facts: Facts) -> str:
    """The program as standard WGSL, which needs no feature and only WebGPU's default limits.

    A browser has no Lanewise to raise an error, so an access outside an array is skipped there.
    """
    return generate(remove_checks(lower(program, facts, STANDARD)), facts, STANDARD).text
