"""The code for one run of lanes: its instructions, and its control flow as branches or as masks.

Code runs only while at least one lane is on, so a uniform access needs no mask. The exception is a short arm
of pure instructions, which is cheaper to run than to test.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from lanewise.analysis.control import ControlEffects
from lanewise.analysis.facts import Facts
from lanewise.analysis.lanes import Lanes, across_run
from lanewise.analysis.ranges import fits, value_ranges
from lanewise.backends.cpu.additions import batched_additions
from lanewise.backends.cpu.arithmetic import spell
from lanewise.backends.cpu.atomics import Atomic, LaneUpdate
from lanewise.backends.cpu.bundles import Bundle, bundles_of, rows_at
from lanewise.backends.cpu.inputs import KernelInputs, Variable
from lanewise.backends.cpu.memory import Access
from lanewise.backends.cpu.next_rows import rows_ahead
from lanewise.backends.cpu.operate import both, operate
from lanewise.backends.cpu.records import record
from lanewise.backends.cpu.subgroups import subgroup_operation
from lanewise.backends.cpu.values import Cell, Simd, Value, affine, constant, varying
from lanewise.backends.cpu.writer import NO, YES, plain_name
from lanewise.ir import Block, Instr, Program, walk
from lanewise.ir.instructions import ACCESSES, ATOMICS, JUMPS, LOOPS, PURE, SLOT_OPS, SUBGROUP_OPS
from lanewise.ir.nodes import only_reads
from lanewise.ir.types import DType, bool_, i32
from lanewise.passes.float_indices import FITS, IN_EVERY_LANE

_CHEAP = (PURE | JUMPS | SLOT_OPS) - {"div", "sqrt", "quot", "rem", "approx_rcp", "approx_rsqrt"}
_CHEAP_ARM = 16
_MAX_PEELED = 600
"""The longest loop body that is written twice, once without a mask."""


@dataclass
class _Loop:
    instr: Instr
    next: str
    end: str
    live: Cell | None = None
    """The lanes that have not left a divergent loop."""
    running: Cell | None = None
    """Those of them that have not skipped the rest of this iteration."""
    remaining: Value | None = None
    """A mask that is known to hold every lane that has not left."""


class Body:
    def __init__(
        self, simd: Simd, inputs: KernelInputs, program: Program, facts: Facts, is_scalar: bool = False
    ) -> None:
        """With `is_scalar`, all lanes stand for one invocation. That will not do for atomics or local arrays."""
        self.simd, self.out, self.inputs = simd, simd.out, inputs
        self.lanes = Lanes({}, set()) if is_scalar else across_run(program, facts, simd.width)
        self.effects = ControlEffects(program.body)
        self.divergent = set(self.lanes.divergent)
        self.values: dict[Instr, Value] = {}
        self.launched = constant(bool_, True)
        """The lanes of this run that are invocations."""
        self._rows_ahead = rows_ahead(program, self.lanes)
        self._additions = batched_additions(program, facts, self.lanes)
        self._batch: list[LaneUpdate] = []
        self._bundles = bundles_of(program, facts, self.lanes)
        self._ranges = value_ranges(program, facts)
        self._positions = {instr: at for at, instr in enumerate(walk(program.body))}
        self._last_get = {instr.slot: at for instr, at in self._positions.items() if instr.op == "get"}
        self._used = {arg for instr in self._positions for arg in instr.args}
        self._cells: dict[Variable, Cell] = {}
        self._owners: dict[Variable, Value] = {}
        """The mask that each slot was declared under. No lane outside it ever reads the slot."""
        self._loops: list[_Loop] = []
        self._known: dict[Instr, Value] = {}
        self._place: tuple[object, ...] = ()

    def run(self, block: Block, launched: Value, known: dict[Instr, Value] | None = None) -> None:
        """Write a block that no break or continue leaves. `known` has values that need no code."""
        self.launched, self._known = launched, known or {}
        self._owners.clear()
        self._arm(block, launched)

    def block(self, block: Block, mask: Value, empty: str) -> None:
        """Write a block. It goes to the label `empty` once a divergent loop's lanes have all jumped."""
        for instr in block:
            self._note_place(instr)
            if instr.op in JUMPS:
                self._jump(instr, mask, empty)
                return
            if instr.op in LOOPS:
                self._loop(instr, mask)
            elif instr.op == "if":
                self._if(instr, mask)
                if instr in self.effects.leaves:
                    mask = self._after_jumps(mask, empty)
            else:
                self.instruction(instr, mask)

    def instruction(self, instr: Instr, mask: Value) -> None:
        simd, op = self.simd, instr.op
        if op == "barrier":  # Lanes of one vector are always in step.
            return
        if instr in self._known:
            self.values[instr] = self._known[instr]
        elif op == "get":
            self.values[instr] = simd.get(self.cell(instr.slot))
        elif op == "var":
            self._owners[instr] = mask
            self._assign(instr, self.values[instr.value], mask)
        elif op == "fence":
            self.out.do("fence acq_rel")
        elif op == "require":
            number, allowed, *values = (self.values[arg] for arg in instr.args)
            self.inputs.exits.require(allowed, mask, [number, *values])
        elif op == "record":
            record(simd, self.inputs.exits.print_log(), [self.values[arg] for arg in instr.args], mask)
        elif op == "set":
            self._assign(instr.slot, self.values[instr.value], mask)
        elif bundle := self._bundles.get(instr):
            if instr is bundle.place:
                self._move(bundle, mask)
        elif (value := self._evaluate(instr, [self.values[arg] for arg in instr.args], mask)) is not None:
            if self.lanes.stride(instr) == 0 and not value.is_uniform:
                value = affine(value.dtype, simd.pick(value, mask))
            self.values[instr] = value

    def cell(self, variable: Variable) -> Cell:
        if variable not in self._cells:
            if isinstance(variable, Instr):
                hint = "var_" + plain_name(variable.attr or "")
                cell = self.simd.cell(variable.type, self.lanes.stride(variable), hint)
            else:
                cell = self.simd.cell(variable[0].dtype, None, "local_" + plain_name(variable[0].name), True)
            self._cells[variable] = cell
        return self._cells[variable]

    def _evaluate(self, instr: Instr, args: list[Value], mask: Value) -> Value | None:
        op, stride = instr.op, self.lanes.stride(instr)
        if op in ACCESSES:
            return self._access(instr, args, mask)
        if op in SUBGROUP_OPS:
            return subgroup_operation(self.simd, instr, args)
        if not args:
            return self.inputs.given(instr, stride)
        if op == "fma" and instr.attr == "fast":
            op = "fast_fma"
        elif op == "cast" and instr.attr == FITS:
            op = "fitting_cast"
        if stride is not None and all(arg.is_affine for arg in args):
            base = spell(self.out, op, args[-1].dtype, instr.type, [arg.base for arg in args])
            return affine(instr.type, base, stride)
        fits_i32 = (op != "cast" or instr.type.is_float) and all(map(self._fits_i32, instr.args))
        return operate(self.simd, op, instr.type, *args, fits_i32=fits_i32)

    def _fits_i32(self, instr: Instr) -> bool:
        return instr.type.is_signed and instr.type.bits == 64 and fits(self._ranges[instr], i32)

    def _access(self, instr: Instr, args: list[Value], mask: Value) -> Value | None:
        simd, (offset, allowed, *operands) = self.simd, args
        if element := self.inputs.element(instr):
            if instr.op == "read":
                held = simd.get(self.cell(element))
                return operate(simd, "select", held.dtype, allowed, held, operands[0])
            self._assign(element, operands[0], both(simd, allowed, mask))
            return None
        if instr.op in ATOMICS:
            return self._atomic(instr, args, mask)
        access = Access(simd, self.inputs.array(instr.ref), offset, allowed, mask)
        if instr.op == "read":
            if instr in self._rows_ahead and offset.is_affine:
                access.prefetch_row(self.out.binary("mul", self.inputs.row_stride(instr.ref), self._rows_ahead[instr]))
            return access.read(operands[0])
        access.write(operands[0])
        return None

    def _atomic(self, instr: Instr, args: list[Value], mask: Value) -> Value | None:
        array, (offset, allowed, *operands) = self.inputs.array(instr.ref), args
        # One core runs a whole workgroup.
        is_alone = YES if instr.ref.space == "shared" else self.inputs.exits.turnstile.is_alone()
        if (addition := self._additions.get(instr)) is None:
            kind = "load" if only_reads(instr) else instr.op.removeprefix("atomic_")
            return Atomic(self.simd, array, offset, allowed, mask).apply(kind, operands, instr in self._used, is_alone)
        if addition.atomics:
            atomic = Atomic(self.simd, array, self.values[addition.atomics[0].offset], allowed, mask)
            self._batch.append(atomic.put_off([self.values[each.value] for each in addition.atomics], len(self._batch)))
            if addition.ends_batch:
                atomic.apply_batch(self._batch, is_alone)
                self._batch = []
        return None

    def _move(self, bundle: Bundle, mask: Value) -> None:
        members, place = bundle
        offset, array = self.values[place.offset], self.inputs.array(place.ref)
        rows = rows_at(self.simd, array, offset, members.index(place), len(members), mask)
        if place.op == "write":
            rows.write([self.simd.vector(self.values[each.value]) for each in members])
        else:
            self.values |= {each: varying(each.type, x) for each, x in zip(members, rows.read(), strict=True)}

    def _assign(self, variable: Variable, value: Value, mask: Value) -> None:
        simd, cell = self.simd, self.cell(variable)
        if cell.stride is None and self._has_bystanders(variable, mask):
            kept = simd.vector(simd.get(cell))
            value = varying(cell.dtype, self.out.select(simd.vector(mask), simd.vector(value), kept))
        simd.put(cell, value)

    def _has_bystanders(self, variable: Variable, mask: Value) -> bool:
        """Whether a lane outside `mask` may read the variable again, so that it must keep its value."""
        if mask is self._owners.get(variable, self.launched):
            return False
        if not self._loops or mask is not self._loops[-1].remaining or not isinstance(variable, Instr):
            return True
        # Leaving out this blend keeps the mask off the critical path of most `while` loops.
        *outer, loop = self._loops
        is_carried = any(variable in self.effects.assigned[other.instr] for other in outer)
        return is_carried or self._last_get.get(variable, 0) > self._end_of(loop.instr)

    def _end_of(self, instr: Instr) -> int:
        """The position of the last instruction inside this one."""
        while last := next((block[-1] for block in reversed(instr.blocks) if block), None):
            instr = last
        return self._positions[instr]

    def _note_place(self, instr: Instr) -> None:
        site = instr.site
        if instr.op == "const" or (place := (site.regions, site.file, site.line)) == self._place:
            return
        if site.regions and place[:1] != self._place[:1]:
            self.out.comment("region " + " > ".join(site.regions))
        if site.line:
            self.out.comment(f"{site.file}:{site.line}: {site.source.strip()}")
        self._place = place

    def _arm(self, block: Block, mask: Value) -> None:
        end = self.out.fresh("end")
        self.block(block, mask, end)
        self.out.begin(end)

    def _if(self, instr: Instr, mask: Value) -> None:
        simd, out, condition = self.simd, self.out, self.values[instr.condition]
        if instr.attr == IN_EVERY_LANE and not condition.is_uniform:
            condition = affine(bool_, out.negate(simd.any(simd.vector(both(simd, mask, self._not(condition))))))
        if condition.is_uniform:
            otherwise, end = out.fresh("else"), out.fresh("end")
            out.require(condition.base, otherwise, likely=instr.attr == IN_EVERY_LANE)
            self.block(instr.blocks[0], mask, end)
            out.jump(end)
            out.begin(otherwise)
            self.block(instr.blocks[1], mask, end)
            out.begin(end)
            return
        for arm, is_taken in zip(instr.blocks, (True, False), strict=True):
            if arm:
                lanes = both(simd, mask, condition if is_taken else self._not(condition))
                end = out.fresh("end")
                if not _is_cheap(arm):
                    simd.require_any(lanes, end)
                self.block(arm, lanes, end)
                out.begin(end)

    def _not(self, mask: Value) -> Value:
        return operate(self.simd, "logical_not", bool_, mask)

    def _jump(self, instr: Instr, mask: Value, empty: str) -> None:
        simd, loop = self.simd, self._loops[-1]
        if loop.live is None or loop.running is None:
            self.out.jump(loop.end if instr.op == "break" else loop.next)
            return
        for cell in dict.fromkeys((loop.running, loop.live) if instr.op == "break" else (loop.running,)):
            simd.put(cell, both(simd, simd.get(cell), self._not(mask)))
        self.out.jump(empty)

    def _after_jumps(self, mask: Value, empty: str) -> Value:
        loop = self._loops[-1]
        if loop.running is None:
            return mask
        lanes = both(self.simd, mask, self.simd.get(loop.running))
        self.simd.require_any(lanes, empty)
        if mask is loop.remaining and loop.running is loop.live:
            loop.remaining = lanes
        return lanes

    def _loop(self, instr: Instr, mask: Value) -> None:
        simd, out = self.simd, self.out
        loop = _Loop(instr, out.fresh("next"), out.fresh("end"))
        head = out.fresh(instr.op)
        going, advance = self._counter(instr) if instr.op == "for" else (constant(bool_, True), None)
        has_continue = any(jump.op == "continue" for jump in self.effects.jumps[instr])
        if instr in self.divergent:
            loop.live = simd.cell(bool_, None, "live")
            loop.running = simd.cell(bool_, None, "running") if has_continue else loop.live
        self._loops.append(loop)
        known = self._known
        self._hoist(instr, mask)
        if advance and loop.live and going.when != NO and self._is_peeled(instr):
            going = self._whole_iterations(instr, mask, going, advance)
        self._keep_going(loop, mask, going, is_tested=not going.is_uniform)

        out.begin(head)
        if advance:
            self.values[instr] = simd.get(self._cells[instr])
        lanes = loop.remaining = simd.get(loop.live) if loop.live else mask
        if loop.running and has_continue:
            simd.put(loop.running, lanes)
        self.block(instr.blocks[0], lanes, loop.next if has_continue else loop.end)
        out.begin(loop.next)
        going = advance() if advance else constant(bool_, True)
        lanes = simd.get(loop.live) if loop.live else mask
        self._keep_going(loop, lanes, going, is_tested=has_continue or not going.is_uniform)
        self.inputs.exits.poll(instr)
        out.jump(head)
        out.begin(loop.end)
        self._loops.pop()
        self._known = known

    def _hoist(self, loop: Instr, mask: Value) -> None:
        """Work out before a loop the offsets that it does not change, if they come in runs.

        Each run has its own scalar arithmetic, and LLVM hoists none of it once that would take many registers.
        """
        (body,), inside = loop.blocks, set(walk([loop]))
        if any(instr.op == "barrier" for instr in inside):  # Then the subgroups may take turns inside it.
            return
        fixed: dict[Instr, None] = {}
        for instr in body:
            is_cheap = instr.op in _CHEAP & PURE and instr.type.is_integer
            if is_cheap and all(arg in fixed or arg not in inside for arg in instr.args):
                fixed[instr] = None
        if any(self.values[arg].runs for instr in fixed for arg in instr.args if arg not in inside):
            for instr in fixed:
                self.instruction(instr, mask)
            self._known = self._known | {instr: self.values[instr] for instr in fixed}

    def _keep_going(self, loop: _Loop, lanes: Value, going: Value, is_tested: bool) -> None:
        """Leave the loop unless one of `lanes` has another iteration."""
        if going.is_uniform:
            self.out.require(going.base, loop.end)
        else:
            lanes = both(self.simd, lanes, going)
        if loop.live:
            if is_tested:
                self.simd.require_any(lanes, loop.end)
            self.simd.put(loop.live, lanes)

    def _is_peeled(self, loop: Instr) -> bool:
        inside = list(walk(loop.blocks[0]))
        is_innermost = not any(instr.op == "for" and instr in self.divergent for instr in inside)
        return is_innermost and not self.effects.jumps[loop] and len(inside) <= _MAX_PEELED

    def _whole_iterations(self, instr: Instr, mask: Value, going: Value, advance: Callable[[], Value]) -> Value:
        """Run the iterations that no lane sits out, with no new mask. It gives the lanes that have more."""
        simd, out = self.simd, self.out
        whole, rest, partial = out.fresh("whole"), out.fresh("rest"), out.fresh("partial")
        left = simd.cell(bool_, None, "left")

        def decide(going: Value, label: str) -> None:
            out.branch(going.holds, whole, label)
            out.begin(label)
            out.require(out.negate(going.when), self._loops[-1].end)
            simd.put(left, going)
            out.jump(rest)

        decide(going, partial)
        out.begin(whole)
        self.values[instr] = simd.get(self._cells[instr])
        self._arm(instr.blocks[0], mask)
        self.inputs.exits.poll(instr)
        decide(advance(), out.fresh("partial"))
        out.begin(rest)
        return simd.get(left)

    def _counter(self, instr: Instr) -> tuple[Value, Callable[[], Value]]:
        """Start a `for`. It gives the lanes that enter, and a stepper that gives those that stay."""
        simd, dtype = self.simd, instr.type
        start, stop, step = (self.values[arg] for arg in instr.args)
        stride = start.stride if start.is_affine and step.is_uniform else None
        cell = self._cells[instr] = simd.cell(dtype, stride, "counter")
        simd.put(cell, start)
        (low, high), (least, most) = self._ranges[instr], self._ranges[instr.step]
        stepped = low + min(least, 0), high + max(most, 0)
        is_narrow = fits(stepped, i32) and all(map(self._fits_i32, instr.args))
        zero = constant(dtype, 0)

        def op(name: str, result: DType, *args: Value) -> Value:
            return operate(simd, name, result, *args)

        def by_direction(up: Callable[[], Value], down: Callable[[], Value]) -> Value:
            if least > 0 or most < 0:
                return up() if least > 0 else down()
            rising, falling = (op(order, bool_, step, zero) for order in ("gt", "lt"))
            return op("bit_or", bool_, both(simd, rising, up()), both(simd, falling, down()))

        def is_before_stop(counter: Value) -> Value:
            return by_direction(
                lambda: operate(simd, "lt", bool_, counter, stop, fits_i32=is_narrow),
                lambda: operate(simd, "gt", bool_, counter, stop, fits_i32=is_narrow),
            )

        def has_room(near: Value, far: Value, length: Value) -> Value:
            distance = op("sub", dtype, far, near)
            return op("gt", bool_, *(op("bitcast", dtype.unsigned, x) for x in (distance, length)))

        def advance() -> Value:
            counter = simd.get(cell)
            following = op("add", dtype, counter, step)
            simd.put(cell, following)
            if fits(stepped, dtype) or least == most in (1, -1):
                return is_before_stop(following)
            # The next value might wrap, so compare the distance that is left with the step.
            return by_direction(
                lambda: has_room(counter, stop, step), lambda: has_room(stop, counter, op("neg", dtype, step))
            )

        return is_before_stop(start), advance


def _is_cheap(arm: Block) -> bool:
    return all(instr.op in _CHEAP for instr in arm) and sum(instr.op != "const" for instr in arm) <= _CHEAP_ARM
