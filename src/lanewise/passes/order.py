"""The shared pipeline, from a validated program to the smaller language that backends take."""

from __future__ import annotations

from collections.abc import Callable

from lanewise.analysis.facts import Facts
from lanewise.ir import Instr, Program
from lanewise.ir.instructions import GROUP_OPS
from lanewise.ir.nodes import has_tiles
from lanewise.passes.bounds import remove_proven_tests
from lanewise.passes.checks import insert_checks
from lanewise.passes.dead_code import remove_dead_code
from lanewise.passes.division import is_integer_division, reduce_division
from lanewise.passes.dump import dump
from lanewise.passes.expansion import Native, expand
from lanewise.passes.fast_math import apply_fast_math
from lanewise.passes.fences import insert_fences
from lanewise.passes.float_extremes import expand_float_extremes
from lanewise.passes.memory import lower_accesses
from lanewise.passes.narrow_comparisons import narrow_comparisons
from lanewise.passes.positions import lower_positions
from lanewise.passes.print_records import record_prints
from lanewise.passes.simplification import simplify
from lanewise.passes.tiles.ordering import order_accesses
from lanewise.passes.updates import has_updates, lower_updates
from lanewise.passes.weak_types import narrow_weak_types
from lanewise.passes.zero_fill import fill_with_zeros
from lanewise.validate import Validated


def lower(
    validated: Validated,
    facts: Facts,
    native: Native,
    index_bits: int = 64,
    stops: bool = False,
    expand_tiles: Callable[[Program], Program] | None = None,
) -> Program:
    """Lower a program for launches of which `facts` hold.

    Ids and offsets keep the type `index`, so that their strides and linear forms stay in sight. A backend may
    compute in 32 bits whatever `value_ranges` bounds, and under `facts.small` every allowed access's offset.
    `stops` says that no invocation gets past a `require` that fails. `expand_tiles` gives tiles the backend's layout.
    """
    program = checked(validated, native)
    if has_tiles(program):
        assert expand_tiles is not None
        program = dump("after tiles", expand_tiles(order_accesses(program, facts)))
    return lower_scalars(program, facts, native, index_bits, stops)


def checked(validated: Validated, native: Native) -> Program:
    """The first step of `lower`. Errors name instructions by their numbers here, so nothing may come before it."""
    program = insert_checks(dump("before the passes", validated.program))
    # Without records, the prints go as dead code.
    return dump("after checks", record_prints(program) if native(Instr("record")) else program)


def lower_scalars(program: Program, facts: Facts, native: Native, index_bits: int = 64, stops: bool = False) -> Program:
    """The rest of `lower`, for a program that has explicit checks and no tiles."""
    if program.bounds == "checked" and native(Instr("fence")):  # The library's kernels need none.
        program = dump("after fences", insert_fences(program))
    program = expand_float_extremes(program, native)
    if has_updates(program):
        # Simplified first, so that an index which is written twice is one value.
        program = dump("after updates", lower_updates(simplify(program, facts), facts, native))
    if index_bits == 32:
        program = dump("after weak types", narrow_weak_types(program))
    for name, run in pipeline(facts, native, stops):
        program = dump(f"after {name}", run(program))
    return program


def pipeline(facts: Facts, native: Native, stops: bool = False) -> tuple[tuple[str, Callable[[Program], Program]], ...]:
    """The passes in order, each with its name."""

    def stays(instr: Instr) -> bool:
        return instr.op not in GROUP_OPS and native(instr)

    return (
        # First, so that the prelude sees constant operands and nothing unused is expanded.
        ("simplify", lambda p: simplify(p, facts)),
        ("dead code", remove_dead_code),
        ("fast math", apply_fast_math),
        # Division waits, because the prelude divides too and most divisions have a cheaper form.
        ("expand", lambda p: expand(p, lambda instr: is_integer_division(instr) or stays(instr))),
        ("division", lambda p: reduce_division(p, facts)),
        ("expand division", lambda p: expand(p, stays)),
        ("zero fill", fill_with_zeros),
        ("positions", lambda p: lower_positions(p, facts)),
        ("memory", lambda p: lower_accesses(p, facts)),
        *clean_up(facts, stops),
    )


def clean_up(facts: Facts, stops: bool) -> tuple[tuple[str, Callable[[Program], Program]], ...]:
    """The end of the pipeline, which a backend may repeat after passes of its own."""
    return (
        ("simplify", lambda p: simplify(p, facts)),
        ("bounds", lambda p: remove_proven_tests(p, facts, stops)),
        ("narrow", lambda p: narrow_comparisons(p, facts)),
        ("simplify", lambda p: simplify(p, facts)),
        ("dead code", remove_dead_code),
        # This acts only if the last shared array or collective has just died.
        ("positions", lambda p: lower_positions(p, facts)),
    )
