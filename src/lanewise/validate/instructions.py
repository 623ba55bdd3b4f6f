"""Scopes and types, in one pass over the instructions.

A value whose type cannot be inferred is poisoned: its type is None, and its users say nothing about it. So a
fault is reported once, where it starts.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise.errors import Diagnostic
from lanewise.ir import OPERATIONS, SUBGROUP_SIZE, Block, Buffer, DType, Instr, Operation, Program
from lanewise.ir.instructions import (
    ATOMICS,
    INSTRUCTIONS,
    JUMPS,
    LOOPS,
    POSITIONS,
    READERS,
    SLOT_OPS,
    SUBGROUP_OPS,
    TILE_OPS,
    UPDATES,
    VALUELESS,
    WRITERS,
    names_where,
    places_of,
)
from lanewise.ir.nodes import index_count, may_be_outside
from lanewise.ir.operations import BOOL, FLOAT, NUMBER, Domain
from lanewise.ir.tiles import TileType
from lanewise.ir.types import bool_, index, u32
from lanewise.validate import tiles
from lanewise.validate.codes import counted, fault
from lanewise.validate.form import form_fault

Types = Sequence[DType | None]

# Instructions that are typed just as a scalar operation is. A shuffle's lane is checked apart.
_SIGNATURES = OPERATIONS | {
    name: Operation(name, "".join("T" for operand in row.operands if operand != "lane"), "T", row.domain, None)
    for name, row in INSTRUCTIONS.items()
    if row.domain and row.ref is None
}
_OPERAND_COUNTS = {name: len(row.operands) for name, row in (OPERATIONS | INSTRUCTIONS).items()}
_TAKES_ANY_NUMBER = names_where(lambda row: any(operand[0] == "*" for operand in row.operands))
_SLOT_PLACES, _CONDITIONAL = places_of("slot"), frozenset(places_of("condition"))
_COMPUTING_UPDATES = UPDATES & VALUELESS


class InstructionChecker:
    def __init__(self, program: Program) -> None:
        self.faults: list[Diagnostic] = []
        self.types: dict[Instr, DType | None] = {}
        """Every instruction met so far, with its inferred type."""
        self._program = program
        self._declared = {*program.params, *program.arrays}
        self._visible: set[Instr] = set()
        self._subgroups_checked = False
        self._tile_map: Instr | None = None
        """The one whose block this is."""

    def run(self) -> None:
        self._block(self._program.body, in_loop=False)

    def _report(self, code: str, instr: Instr, message: str, fix: str) -> None:
        self.faults.append(fault(code, instr.site, message, fix))

    def _block(self, block: Block, in_loop: bool) -> None:
        for instr in block:
            if instr in self.types:
                self._report("malformed", instr, f"This `{instr.op}` is in the program twice.", "make a new one.")
                continue
            self.types[instr] = self._instruction(instr)
            if instr.op in JUMPS and not in_loop:
                message = f"`{instr.op}` is not inside a loop."
                self._report("jump-outside-loop", instr, message, "move it into a loop, or use an if.")
            if instr.op == "tile_map":
                outer, self._tile_map = self._tile_map, instr
                for inner in instr.blocks:
                    self._block(inner, in_loop=False)
                self._tile_map = outer
            self._visible.add(instr)
            for inner in () if instr.op == "tile_map" else instr.blocks:
                self._block(inner, in_loop or instr.op in LOOPS)
            if instr.op == "for":
                self._visible.discard(instr)
        self._visible.difference_update(block)

    def _instruction(self, instr: Instr) -> DType | None:
        if misbuilt := form_fault(instr):
            self.faults.append(misbuilt)
            return None
        op = instr.op
        if op not in _TAKES_ANY_NUMBER and len(instr.args) != (count := _OPERAND_COUNTS[op]):
            message = f"`{op}` takes {counted(count, 'operand')}, and was given {len(instr.args)}."
            self._report("operand-count", instr, message, f"pass {counted(count, 'operand')}.")
            return None
        inferred = self._infer(instr, self._operand_types(instr))
        if inferred is not instr.dtype and (inferred is not None or op in VALUELESS):
            marked, fix = f"is marked as {instr.dtype}", "correct the marked type; only a cast converts."
            if instr.dtype is None:
                marked, fix = "has no type", f"begin its line with `%name: {inferred} =`."
            self._report("result-type", instr, f"This `{op}` gives {inferred or 'no value'}, but {marked}.", fix)
            return None
        return inferred

    def _operand_types(self, instr: Instr) -> Types:
        # By operand, so that `add(x, x)` reports a bad `x` once.
        found: dict[tuple[Instr, bool], DType | None] = {}
        slot_place = _SLOT_PLACES.get(instr.op)
        keys = [(arg, place == slot_place) for place, arg in enumerate(instr.args)]
        for key in keys:
            if key not in found:
                found[key] = self._operand(instr, *key)
        return [found[key] for key in keys]

    def _operand(self, user: Instr, arg: Instr, wants_slot: bool) -> DType | None:
        if arg not in self.types:
            problem, code = "is defined later, or in another program", "undefined-value"
            fix = "use a value that this program has already made."
        elif arg.op in VALUELESS:
            problem, code, fix = "has no value", "not-a-value", "pass an instruction that gives a value."
        elif arg not in self._visible:
            problem, code = "is visible only inside its own block", "out-of-scope"
            fix = "make a variable ahead of that block with b.var, set it inside, and get it here."
        elif wants_slot and arg.op != "var":
            problem, code, fix = "is not a variable", "not-a-variable", "pass a variable made with b.var."
        elif not wants_slot and arg.op == "var":
            problem, code, fix = "is a variable, not a value", "not-a-value", "read it with b.get."
        else:
            return self.types[arg]
        what = "loop counter" if arg.op == "for" else f"`{arg.op}`"
        self._report(code, user, f"`{user.op}` uses the {what} of line {arg.site.line}, which {problem}.", fix)
        return None

    def _infer(self, instr: Instr, operands: Types) -> DType | None:
        op = instr.op
        if op in TILE_OPS:
            return self._on_tiles(instr, operands)
        if op not in SLOT_OPS and any(isinstance(each, TileType) for each in operands):
            message, fix = f"`{op}` takes numbers, and was given a tile.", "apply it to each element, in a `tile_map`."
            self._report("tile-operand", instr, message, fix)
            return None
        if op in SUBGROUP_OPS:
            return self._subgroup(instr, operands)
        if op in _SIGNATURES:
            return self._apply(instr, _SIGNATURES[op], operands)
        if op in ("const", "cast"):
            return instr.dtype
        if instr.ref is not None:
            return self._reference(instr, operands)
        if op in POSITIONS:
            if INSTRUCTIONS[op].attribute == "axis":
                self._axis(instr, "The grid", 3)
            return index
        if op == "bitcast":
            self._bitcast(instr, operands[0])
            return instr.dtype
        if op in _CONDITIONAL:
            self._condition(instr, operands[0])
        elif op == "check_index":
            for dtype in dict.fromkeys(operands):
                self._index_type(instr, dtype, "An operand of `check_index`")
        elif op == "set":
            name = instr.slot.attr
            self._value(instr, f"The variable `{name}`" if name else "The variable", *operands)
        return operands[0] if INSTRUCTIONS[op].result == "operand" else None

    def _apply(self, instr: Instr, row: Operation, operands: Types) -> DType | None:
        if (result := row.infer(operands)) is not None:
            return result
        refused: list[DType] = []
        shared: list[DType] = []
        for place, (letter, dtype) in enumerate(zip(row.operands, operands, strict=True), 1):
            domain = row.domain_of(letter)
            if letter == "B":
                self._condition(instr, dtype)
            elif dtype is None or (dtype in refused and dtype not in domain.dtypes):
                continue
            elif dtype not in domain.dtypes:
                refused.append(dtype)
                which = f"Operand {place}" if len(operands) > 1 else "The operand"
                message = f"{which} of `{row.name}` is {dtype}, and must be {domain.description}."
                self._report("operand-type", instr, message, _conversion(row.name, dtype, domain))
            elif letter == "T" and dtype not in shared:
                shared.append(dtype)
        if len(shared) > 1:
            message = f"`{row.name}` needs operands of one type, and was given {' and '.join(map(str, shared))}."
            widest = max(shared, key=lambda dtype: (dtype.is_float, dtype.bits))
            self._report("operand-mismatch", instr, message, f"cast them to one type, such as {widest}.")
        return None

    def _on_tiles(self, instr: Instr, operands: Types) -> DType | None:
        self._whole_subgroups(instr)
        known = [each for each in operands if each is not None]
        if len(known) < len(operands) or (instr.ref is not None and not self._is_declared(instr)):
            return None
        if instr.ref is not None:
            self._permission(instr, instr.ref)
        try:
            return tiles.infer(instr, known, self._tile_map)
        except tiles.Refused as refusal:
            code, message, fix = refusal.args
            self._report(code, instr, message, fix)
            return None

    def _whole_subgroups(self, instr: Instr) -> None:
        sizes = self._program.workgroup_size
        size = math.prod(sizes) if all(type(extent) is int for extent in sizes) else 0
        if size % SUBGROUP_SIZE and not self._subgroups_checked:
            self._report(
                "subgroup-size",
                instr,
                f"`{instr.op}` needs whole subgroups of {SUBGROUP_SIZE}, and the workgroup has "
                f"{counted(size, 'invocation')}.",
                f"use a workgroup size that is a multiple of {SUBGROUP_SIZE}, such as {size + -size % SUBGROUP_SIZE}.",
            )
        self._subgroups_checked = True

    def _subgroup(self, instr: Instr, operands: Types) -> DType | None:
        self._whole_subgroups(instr)
        for lane in operands[1:]:
            self._index_type(instr, lane, "The lane of `subgroup_shuffle`")
        result = self._apply(instr, _SIGNATURES[instr.op], operands[:1])
        return u32 if result and INSTRUCTIONS[instr.op].result == "u32" else result

    def _condition(self, instr: Instr, dtype: DType | None) -> None:
        if dtype is not None and dtype is not bool_:
            message = f"The condition of `{instr.op}` is {dtype}, and must be bool."
            self._report("condition-type", instr, message, "compare it with 0, or cast it to bool.")

    def _bitcast(self, instr: Instr, source: DType | None) -> None:
        target = instr.type
        if source is None:
            return
        if bool_ in (source, target):
            message = f"A bitcast from {source} to {target} is not possible, since a bool has no bit pattern."
            self._report("bitcast-type", instr, message, "use a cast.")
        elif source.bits != target.bits:
            message = f"A bitcast keeps the width: {source} has {source.bits} bits, {target} {target.bits}."
            fix = f"bitcast to a type of {source.bits} bits, or convert the value with a cast."
            self._report("bitcast-type", instr, message, fix)

    def _value(self, instr: Instr, holder: str, expected: DType | None, found: DType | None) -> None:
        if expected is not None and found is not None and found is not expected:
            message = f"{holder} holds {expected}, and `{instr.op}` was given {found}."
            self._report("value-type", instr, message, f"cast the value to {expected}.")

    def _axis(self, instr: Instr, owner: str, axes: int) -> None:
        if type(instr.attr) is not int or not 0 <= instr.attr < axes:
            message = f"{owner} has {counted(axes, 'axis', 'axes')}, so there is no axis {instr.attr!r}."
            fix = f"use an axis from 0 to {axes - 1}." if axes > 1 else "use axis 0."
            self._report("axis", instr, message, fix if axes else "it is one element: ask for no extent.")

    def _index_type(self, instr: Instr, dtype: DType | None, what: str) -> None:
        if dtype is not None and dtype is not index:
            self._report("index-type", instr, f"{what} is {dtype}, and must be index.", "cast it to lw.index.")

    def _is_declared(self, instr: Instr) -> bool:
        ref = instr.ref
        if ref not in self._declared:
            message = f"`{ref.name}` is not a parameter or an array of `{self._program.name}`."
            self._report("undeclared", instr, message, "declare it with the builder of this program.")
            return False
        return isinstance(ref.dtype, DType)  # If not, that is reported with the declaration.

    def _reference(self, instr: Instr, operands: Types) -> DType | None:
        """An instruction that names an array or a scalar parameter."""
        ref = instr.ref
        if not self._is_declared(instr):
            return None
        if isinstance(ref, Buffer) and type(ref.ndim) is int and ref.ndim >= 0:
            if instr.op == "extent":
                self._axis(instr, f"`{ref.name}`", ref.ndim)
            else:
                self._permission(instr, ref)
                self._access_operands(instr, ref, operands)
        return index if instr.op == "extent" else None if instr.op in VALUELESS else ref.dtype

    def _permission(self, instr: Instr, buffer: Buffer) -> None:
        op, name = instr.op, buffer.name
        needs = "read" if op not in WRITERS else "write" if op not in READERS else "read_write"
        if buffer.access in ("read", "write") and buffer.access != needs:
            does = {"read": "reads", "write": "writes to", "read_write": "reads and writes"}[needs]
            message = f"`{name}` is {buffer.access}-only, and `{op}` {does} it."
            self._report("access-mode", instr, message, f'declare `{name}` with access="read_write".')
        if needs != "read_write":
            return
        if buffer.space == "local":
            message = f"`{op}` cannot be used on `{name}`, a local array."
            self._report("atomic-on-local", instr, message, "load and store: no other invocation can see it.")
        if (domain := INSTRUCTIONS[op].domain) and buffer.dtype not in domain.dtypes:
            message = f"`{name}` holds {buffer.dtype}, and `{op}` needs {domain.description}."
            example = "f32" if buffer.dtype.is_float and domain is NUMBER else "i32"
            fix = f"use an array of another type, such as {example}."
            self._report("atomic-type", instr, message, fix)

    def _access_operands(self, instr: Instr, buffer: Buffer, operands: Types) -> None:
        op, name = instr.op, buffer.name
        values = _OPERAND_COUNTS[op] - 1
        indices = index_count(instr)
        if len(operands) != indices + values:
            wanted = counted(indices, "index", "indices")
            if (
                op in ATOMICS or op in UPDATES or len(operands) < values
            ):  # The surplus or the gap could be in either part.
                wanted += f" and {counted(values, 'value')}"
                message = f"`{op}` on `{name}` takes {wanted}, and was given {counted(len(operands), 'operand')}."
                self._report("operand-count", instr, message, f"pass {wanted}.")
            else:
                message = f"This access to `{name}` takes {wanted}, and was given {len(operands) - values}."
                self._report("index-count", instr, message, "give one index for each axis, or one flat index.")
            return
        for arg, dtype in zip(instr.args[:indices], operands[:indices], strict=True):
            self._index_type(instr, dtype, f"An index of `{name}`")
            if dtype is index and arg.op == "const" and arg.constant < 0 and not may_be_outside(instr):
                message = f"`{name}` is indexed with {arg.constant}, but the IR's indices do not count from the end."
                fix = f"subtract from the extent, as in {name}[len({name}) - {-arg.constant}]."
                self._report("negative-index", instr, message, fix)
        if op in _COMPUTING_UPDATES:
            self._apply(instr, OPERATIONS[op.removeprefix("update_")], [operands[-1]] * 2)
            return
        for dtype in dict.fromkeys(operands[indices:]):
            self._value(instr, f"`{name}`", buffer.dtype, dtype)


def _conversion(op: str, found: DType, domain: Domain) -> str:
    """How to bring a value into `domain`."""
    if domain is BOOL:
        return "compare it with 0, or cast it to bool."
    if found.widened in domain.dtypes:
        return f"cast it to {found.widened}: narrow types are for storage."
    if domain is FLOAT and op == "div":
        return "cast it to f32, or use floor_div."
    if found.is_float and u32 in domain.dtypes:
        return f"cast it to an integer type, or bitcast it to {found.widened.unsigned} to work on its bits."
    return f"cast it to {domain.dtypes[0]}."
