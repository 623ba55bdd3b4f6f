"""The table of every instruction that is not a scalar operation, and the sets of names that follow from it.

`lanewise.ir` opens with what each one means. The validator, the passes and the backends ask this table which
operands an instruction has, what it does besides giving a value, and where it may appear.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, Flag, auto
from typing import Literal, NamedTuple

from lanewise.ir.operations import ANY, BOOL, COMPARABLE, INTEGER, NUMBER, OPERATIONS, Domain


class Stage(Flag):
    """The kinds of program that an instruction may be in."""

    UNFINISHED = auto()
    """What a front end is still building."""
    MARKED = auto()
    """A function of scalars that is about to be differentiated."""
    VALID = auto()
    """What the validator accepts."""
    LOWERED = auto()
    """What `passes.lower` gives."""
    GPU = auto()
    """What a GPU's printer gets, after that backend's own passes."""


class Effect(Flag):
    """What an instruction does or depends on, besides its operands and its value."""

    NONE = 0
    READS = auto()
    """The array that it names, or that its operand was read from."""
    WRITES = auto()
    ATOMIC = auto()
    """Its read and write are one step for everyone, and not only among the invocations of this launch."""
    USES_SLOT = auto()
    FAILS = auto()
    """It may end the launch with an error."""
    ORDERS = auto()
    """No access moves across it."""
    MEETS_SUBGROUP = auto()
    MEETS_WORKGROUP = auto()
    BRANCHES = auto()
    REPEATS = auto()
    JUMPS = auto()
    OUTSIDE = auto()
    """It prints or pauses, which no array shows."""
    ON_TILES = auto()
    """It takes or gives a tile, or stands for an element of one."""
    COMPILER = auto()
    """It tells the compiler something, and never runs."""


class Uniformity(Enum):
    """Which invocations get the same value."""

    OPERANDS = auto()
    """Those that have the same operands, or the same contents of the slot."""
    MEMORY = auto()
    """The same, if nothing writes the array."""
    WORKGROUP = auto()
    """All of a workgroup, whatever their operands."""
    SUBGROUP = auto()
    VARYING = auto()


Result = Literal["bool", "u32", "index", "operand", "named", "declared", "tile", "run", "unknown"]
"""A type; that of the first operand; that of the array's elements or the parameter; the instruction's own `dtype`;
one that follows from its operands' tile types; several elements, which have no type and which only `element` uses; or
a value that nothing is known of."""
Attribute = Literal[
    "bits", "axis", "mode", "name", "message", "texts", "space", "run", "place", "gated", "math", "code"
]


class Instruction(NamedTuple):
    """One row of the table of instructions."""

    name: str
    operands: tuple[str, ...]
    """A name that begins with `*` stands for any number of them."""
    result: Result | None
    stages: Stage
    effects: Effect = Effect.NONE
    uniformity: Uniformity = Uniformity.OPERANDS
    attribute: Attribute | None = None
    ref: Literal["buffer", "parameter", "target"] | None = None
    blocks: int = 0
    domain: Domain | None = None
    """The types that it computes with, if it does not take them all."""
    lowered_operands: tuple[str, ...] | None = None
    """What it has in place of `operands` when its attribute is "offset"."""


UPDATE_OPERATIONS = ("add", "sub", "mul", "div", "floor_div", "mod", "bit_and", "bit_or", "bit_xor", "shl", "shr")

_FRONT = Stage.UNFINISHED | Stage.MARKED | Stage.VALID
_BACK = Stage.LOWERED | Stage.GPU
_ALL = _FRONT | _BACK
_READS_AND_WRITES = Effect.READS | Effect.WRITES


def _position(name: str, stages: Stage, uniformity: Uniformity, attribute: Attribute | None = "axis") -> Instruction:
    return Instruction(name, (), "index", stages, uniformity=uniformity, attribute=attribute)


def _access(name: str, values: tuple[str, ...], result: Result | None, effects: Effect) -> Instruction:
    uniformity = Uniformity.VARYING if _READS_AND_WRITES in effects else Uniformity.MEMORY
    effects |= Effect.NONE if "fill" in values else Effect.FAILS
    return Instruction(name, ("*indices", *values), result, _FRONT, effects, uniformity, "mode", "buffer")


def _atomic(name: str, values: tuple[str, ...] = ("value",), domain: Domain = INTEGER) -> Instruction:
    row = _access(f"atomic_{name}", values, "named", _READS_AND_WRITES | Effect.ATOMIC)
    return row._replace(stages=_ALL, domain=domain, lowered_operands=("offset", "allowed", *values))


def _at_offset(name: str, value: str, result: Result | None, effects: Effect) -> Instruction:
    return Instruction(name, ("offset", "allowed", value), result, _BACK, effects, Uniformity.MEMORY, ref="buffer")


def _run(name: str, values: str, result: Result | None, effects: Effect) -> Instruction:
    operands = ("offset", "whole", "*tests", values)
    return Instruction(name, operands, result, Stage.GPU, effects, Uniformity.MEMORY, "run", "buffer")


def _subgroup(name: str, domain: Domain, uniformity: Uniformity, result: Result = "operand") -> Instruction:
    return Instruction(f"subgroup_{name}", ("value",), result, _ALL, Effect.MEETS_SUBGROUP, uniformity, domain=domain)


def _group(name: str, domain: Domain, uniformity: Uniformity) -> Instruction:
    effects = Effect.MEETS_WORKGROUP
    return Instruction(f"group_{name}", ("value",), "operand", _FRONT, effects, uniformity, domain=domain)


def _tile(name: str, operands: tuple[str, ...], result: Result | None, effects: Effect = Effect.NONE) -> Instruction:
    ref: Literal["buffer"] | None = "buffer" if effects else None
    effects |= Effect.ON_TILES | Effect.MEETS_WORKGROUP
    return Instruction(f"tile_{name}", operands, result, _FRONT, effects, Uniformity.WORKGROUP, ref=ref)


def _in_tile_map(name: str, operands: tuple[str, ...], result: Result | None) -> Instruction:
    return Instruction(f"tile_{name}", operands, result, _FRONT, Effect.ON_TILES, Uniformity.VARYING)


_ROWS = (
    Instruction("const", (), "declared", _ALL, attribute="bits"),
    Instruction("param", (), "named", _ALL, ref="parameter"),
    Instruction("cast", ("value",), "declared", _ALL),
    Instruction("bitcast", ("value",), "declared", _ALL),
    _position("global_id", _ALL, Uniformity.VARYING),
    _position("local_id", _ALL, Uniformity.VARYING),
    _position("lane_id", _ALL, Uniformity.VARYING, attribute=None),
    _position("group_id", _ALL, Uniformity.WORKGROUP),
    _position("group_count", _FRONT, Uniformity.OPERANDS),
    Instruction("extent", (), "index", _ALL, attribute="axis", ref="buffer"),
    # Slots and control flow.
    Instruction("var", ("value",), "operand", _ALL, Effect.USES_SLOT, attribute="name"),
    Instruction("get", ("slot",), "operand", _ALL, Effect.USES_SLOT),
    Instruction("set", ("slot", "value"), None, _ALL, Effect.USES_SLOT),
    Instruction("if", ("condition",), None, _ALL, Effect.BRANCHES, blocks=2),
    Instruction("loop", (), None, _ALL, Effect.REPEATS, blocks=1),
    Instruction("for", ("start", "stop", "step"), "operand", _ALL, Effect.REPEATS, blocks=1, domain=INTEGER),
    Instruction("break", (), None, _ALL, Effect.JUMPS),
    Instruction("continue", (), None, _ALL, Effect.JUMPS),
    # Memory.
    _access("load", (), "named", Effect.READS),
    _access("load_or", ("fill",), "named", Effect.READS),
    _access("store", ("value",), None, Effect.WRITES),
    *(_atomic(name, domain=NUMBER) for name in ("add", "min", "max")),
    *map(_atomic, ("and", "or", "xor", "exchange")),
    _atomic("cas", ("expected", "value")),
    *(_access(f"update_{name}", ("value",), None, _READS_AND_WRITES) for name in UPDATE_OPERATIONS),
    _access("update_cas", ("expected", "value"), "named", _READS_AND_WRITES),
    # Errors and output.
    Instruction("check", ("condition",), None, _FRONT, Effect.FAILS, attribute="message"),
    Instruction("check_index", ("index", "extent"), None, _FRONT, Effect.FAILS, attribute="message"),
    Instruction("print", ("*values",), None, _FRONT, Effect.OUTSIDE, attribute="texts"),
    # Collectives.
    Instruction("barrier", (), None, _ALL, Effect.MEETS_WORKGROUP | Effect.ORDERS),
    *(_subgroup(name, NUMBER, Uniformity.SUBGROUP) for name in ("sum", "min", "max")),
    *(_subgroup(name, BOOL, Uniformity.SUBGROUP, "bool") for name in ("any", "all")),
    _subgroup("ballot", BOOL, Uniformity.SUBGROUP, "u32"),
    _subgroup("scan", NUMBER, Uniformity.VARYING),
    _subgroup("shuffle", COMPARABLE, Uniformity.VARYING)._replace(operands=("value", "lane")),
    *(_group(name, NUMBER, Uniformity.WORKGROUP) for name in ("sum", "min", "max")),
    _group("scan", NUMBER, Uniformity.VARYING),
    _group("broadcast", ANY, Uniformity.WORKGROUP),
    # Tiles.
    _tile("load", ("*indices", "fill"), "declared", Effect.READS),
    _tile("store", ("*indices", "*rows", "value"), None, Effect.WRITES),
    _tile("dot", ("left", "right", "*addend"), "tile")._replace(attribute="math"),
    *(_tile(name, ("value",), "tile") for name in ("transpose", "sum", "min", "max")),
    _tile("map", (), "declared")._replace(blocks=1),
    _in_tile_map("index", (), "index")._replace(attribute="axis"),
    _in_tile_map("get", ("value",), "tile"),
    _in_tile_map("yield", ("value",), None),
    # The lowered language.
    _at_offset("read", "fill", "named", Effect.READS),
    _at_offset("write", "value", None, Effect.WRITES),
    Instruction("require", ("number", "allowed", "*values"), None, Stage.LOWERED, Effect.FAILS),
    Instruction("record", ("number", "*words"), None, _BACK, Effect.OUTSIDE),
    Instruction("fence", (), None, _BACK, Effect.ORDERS, attribute="space"),
    Instruction("back_off", ("failures",), None, _BACK, Effect.OUTSIDE),
    Instruction("stride", (), "index", _BACK, attribute="axis", ref="buffer"),
    _position("grid", _BACK, Uniformity.OPERANDS),
    Instruction("address", (), "unknown", _BACK, Effect.READS, ref="buffer"),
    Instruction("inline", ("*values",), None, _BACK, Effect.ORDERS | Effect.MEETS_WORKGROUP, attribute="code"),
    Instruction("inline_value", ("*values",), "declared", _BACK, Effect.READS, Uniformity.VARYING, "code"),
    # For a GPU's printer.
    _run("read_run", "*fills", "run", Effect.READS),
    _run("write_run", "*values", None, Effect.WRITES),
    Instruction("element", ("run",), "declared", Stage.GPU, Effect.READS, Uniformity.OPERANDS, "place"),
    Instruction("report", ("number", "*sizes", "*values"), None, Stage.GPU, Effect.FAILS),
    # Before validation.
    Instruction("scope", (), None, Stage.UNFINISHED, Effect.COMPILER, ref="target", blocks=1),
    Instruction("exit", (), None, Stage.UNFINISHED, Effect.COMPILER, ref="target", blocks=1),
    Instruction("unknown", ("*values",), "unknown", Stage.UNFINISHED, Effect.COMPILER, attribute="name"),
    Instruction("mark", ("value", "*pairs"), "operand", Stage.MARKED, Effect.COMPILER, attribute="gated"),
)

INSTRUCTIONS = {row.name: row for row in _ROWS}


def names_where(test: Callable[[Instruction], object]) -> frozenset[str]:
    return frozenset(row.name for row in _ROWS if test(row))


def with_effect(effects: Effect) -> frozenset[str]:
    """The instructions that have any of them."""
    return names_where(lambda row: row.effects.value & effects.value)


def with_uniformity(*kinds: Uniformity) -> frozenset[str]:
    return names_where(lambda row: row.uniformity in kinds)


def in_stage(stage: Stage) -> frozenset[str]:
    return names_where(lambda row: stage in row.stages)


def places_of(operand: str) -> dict[str, int]:
    """Where the instructions that have this operand keep it. After a `*` operand, that counts from the end."""
    places: dict[str, int] = {}
    for row in _ROWS:
        for operands in (row.operands, row.lowered_operands or ()):
            if operand in operands:
                place = operands.index(operand)
                follows_many = any(name[0] == "*" for name in operands[:place])
                places.setdefault(row.name, place - len(operands) if follows_many else place)
    return places


PURE = frozenset(OPERATIONS) | names_where(lambda row: not row.effects)
"""Instructions that depend on their operands alone and have no effect, so they may run anywhere."""
TILE_OPS = with_effect(Effect.ON_TILES)
POSITIONS = names_where(lambda row: row.result == "index" and row.ref is None) - TILE_OPS
LEAVES = names_where(lambda row: not row.operands and not row.effects)
"""The values that an invocation has from its start."""
DECLARED_TYPES = names_where(lambda row: row.result == "declared")
VALUELESS = names_where(lambda row: row.result is None)

SLOT_OPS = with_effect(Effect.USES_SLOT)
LOOPS = with_effect(Effect.REPEATS)
JUMPS = with_effect(Effect.JUMPS)

_ON_ARRAYS = names_where(lambda row: row.ref == "buffer")
READERS = with_effect(Effect.READS) & _ON_ARRAYS
WRITERS = with_effect(Effect.WRITES)
RUNS = names_where(lambda row: row.attribute == "run")
ACCESSES = (READERS | WRITERS) - RUNS - TILE_OPS - {"address"}
"""Of one element. Each is in one of the next four sets."""
LOADS = ACCESSES - WRITERS
STORES = ACCESSES - READERS
ATOMICS = with_effect(Effect.ATOMIC)
UPDATES = (READERS & WRITERS) - ATOMICS
PREDICATED = frozenset(places_of("allowed"))
"""In a lowered program, the instructions with an operand that says whether all is in order."""
CHECKS = names_where(lambda row: row.attribute == "message")
FENCES = with_effect(Effect.ORDERS)

COLLECTIVES = with_effect(Effect.MEETS_SUBGROUP | Effect.MEETS_WORKGROUP)
SUBGROUP_OPS = with_effect(Effect.MEETS_SUBGROUP)
GROUP_OPS = with_effect(Effect.MEETS_WORKGROUP) - VALUELESS - TILE_OPS

DROPPED_IF_UNUSED = PURE | names_where(lambda row: row.effects is Effect.READS or row.operands == ("slot",)) - RUNS
"""The scalars whose making changes nothing and cannot fail."""
