"""Writes a program as CUDA C++."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache

from lanewise.backends.cuda import helpers, memory, spellings
from lanewise.backends.cuda.kernel_interface import LOG_WORD, KernelInterface
from lanewise.backends.cuda.spellings import c_type
from lanewise.backends.print_log import KERNEL_SHIFT
from lanewise.backends.text import comment, signposts
from lanewise.errors import Site
from lanewise.ir import Block, Instr, Program, walk
from lanewise.ir.instructions import ATOMICS, DROPPED_IF_UNUSED, JUMPS, LEAVES, PURE, RUNS, SUBGROUP_OPS
from lanewise.ir.nodes import ROLLED, UNROLLED
from lanewise.ir.types import bf16, bool_, f32

_LEAVES = LEAVES - {"const"}
_AT_OFFSETS = {"read", "write", *RUNS, *ATOMICS}
_LONGEST_INLINED = 60
"""A value with one use, on the same source line, is written where it is used if it is this short."""


def write(program: Program, interface: KernelInterface, ranges: Mapping[Instr, tuple[int, int]], header: str) -> str:
    """`header` has the definitions that the program's inline code needs."""
    printer = _Printer(program, interface, ranges)
    printer.block(program.body)
    sections = [
        comment(f"{program.name}, compiled by Lanewise. Its results depend on --fmad=false."),
        helpers.TYPEDEFS,
        "\n".join(helpers.definitions(printer.helpers)),
        header,
        "\n".join([interface.signature(), "{", *(f"    {line}" for line in interface.prologue()), *printer.lines, "}"]),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _rounds_in_pairs(instr: Instr) -> bool:
    """Whether this writes a run of 16-bit floats made from f32, of which one instruction rounds two."""
    return (
        instr.op == "write_run"
        and instr.ref.dtype.bits == 16
        and instr.ref.dtype.is_float
        and all(value.op == "cast" and value.args[0].dtype is f32 for value in instr.args[-instr.attr.count :])
    )


def _rounds_and_widens(instr: Instr) -> bool:
    """Whether this ends a trip from f32 to bf16 and back, which is one instruction."""
    trip = (instr, *instr.args[:1])
    return all(each.op == "cast" for each in trip) and (instr.type, trip[1].type, trip[1].args[0].type) == (
        f32,
        bf16,
        f32,
    )


def _operands(instr: Instr) -> tuple[Instr, ...]:
    if _rounds_and_widens(instr):
        return instr.args[0].args
    if not _rounds_in_pairs(instr):
        return instr.args
    count = instr.attr.count
    return (*instr.args[:-count], *(value.args[0] for value in instr.args[-count:]))


@cache
def _is_call(spelling: str) -> bool:
    return re.fullmatch(r"\w+\((?:\{\d\}|, |~0u)*\)", spelling) is not None


def _line_of(site: Site) -> tuple[str, int, tuple[str, ...]]:
    return site.file, site.line, site.regions


class _Printer:
    def __init__(self, program: Program, interface: KernelInterface, ranges: Mapping[Instr, tuple[int, int]]) -> None:
        self.lines: list[str] = []
        self.helpers: set[str] = set()
        self._interface, self._ranges = interface, ranges
        self._text: dict[Instr, str] = {}
        self._compound: set[Instr] = set()
        """The values whose text needs parentheses to be an operand."""
        self._depth = self._temporaries = 0
        self._last_site = Site()
        self._users: dict[Instr, list[Instr]] = {}
        for instr in reversed(list(walk(program.body))):
            if self._is_needed(instr):
                for operand in _operands(instr):
                    self._users.setdefault(operand, []).append(instr)
        self._counted: dict[Instr, bool] = {}
        """The 32-bit values that are linear in a loop's counter, and whether each may have wrapped."""

    def _is_needed(self, instr: Instr) -> bool:
        return instr in self._users or instr.op not in DROPPED_IF_UNUSED

    def block(self, block: Block) -> None:
        self._depth += 1
        here = set(block)
        for instr in filter(self._is_needed, block):
            if instr.op == "const":
                self._text[instr] = spellings.literal(instr)
            elif instr.op in _LEAVES:
                self._text[instr] = self._interface.leaf(instr)
            elif instr.op == "address":
                self._text[instr] = self._interface.names[instr.ref]
            elif instr.op == "element":
                self._text[instr] = memory.element_of(self._text[instr.args[0]], instr.type, instr.attr)
            elif instr.op in PURE or instr.op in SUBGROUP_OPS:
                self._operation(instr, here)
            else:
                self._announce(instr.site)
                self._statement(instr)
                if instr.op in JUMPS:
                    break
        self._depth -= 1

    def _emit(self, code: str) -> None:
        self.helpers.update(helpers.names_in(code))
        self.lines += ("    " * self._depth + line for line in code.split("\n"))

    def _announce(self, site: Site) -> None:
        self.lines += ("    " * self._depth + line for line in signposts(self._last_site, site))
        self._last_site = site

    def _name(self, instr: Instr) -> str:
        self._temporaries += 1
        self._text[instr] = f"v{self._temporaries}"
        return self._text[instr]

    def _define(self, instr: Instr, expression: str) -> None:
        self._emit(f"const {c_type(instr.type)} {self._name(instr)} = {expression};")

    def _operand(self, value: Instr) -> str:
        return f"({self._text[value]})" if value in self._compound else self._text[value]

    def _range(self, value: Instr) -> tuple[int, int]:
        if value.op == "const":
            return value.constant, value.constant
        return self._ranges.get(value, (value.type.min, value.type.max))

    def _spelling(self, instr: Instr) -> str:
        """C's own operator where the operands' ranges make it right, which also tells NVRTC as much."""
        if instr.op in spellings.OPERATORS and instr.type.is_signed:
            (a, b), (c, d) = self._range(instr.args[0]), self._range(instr.args[-1])
            ends = {"add": (a + c, b + d), "sub": (a - d, b - c), "neg": (-a, -b)}.get(instr.op)
            if all(instr.type.min <= end <= instr.type.max for end in ends or (a * c, a * d, b * c, b * d)):
                return spellings.OPERATORS[instr.op]
        if instr.op == "shr" or (instr.op == "shl" and not instr.type.is_signed):
            least, most = self._range(instr.args[1])
            if least >= 0 and most < instr.type.bits:
                return "{0} >> {1}" if instr.op == "shr" else "{0} << {1}"
        if instr.op == "div" and instr.type.name == "f32" and instr.args[0].constant == 1:
            return "lw_reciprocal({1})"
        return spellings.spelling(instr)

    def _hiding_wraps(self, instr: Instr, spelling: str) -> str:
        """When NVRTC unrolls a loop, it may widen `counter + n` as if that could not wrap. So it must not see the sum.

        An offset is left in the open, because it does not wrap where it is used.
        """
        counted = [self._counted.get(arg, False) for arg in instr.args if arg.op == "for" or arg in self._counted]
        if not counted or instr.op not in ("add", "sub", "mul", "neg", "shl", "cast") or not instr.type.is_integer:
            return spelling
        if instr.type.bits == 32:
            is_exact = instr.type.is_signed and spelling == spellings.OPERATORS.get(instr.op)
            self._counted[instr] = any(counted) or not (is_exact or instr.op == "cast")
        elif instr.type.bits == 64 and any(counted):
            if not all(user.op in _AT_OFFSETS and user.offset is instr for user in self._users[instr]):
                return spelling.replace("{0}", "lw_opaque({0})")
        return spelling

    def _operation(self, instr: Instr, here: set[Instr]) -> None:
        spelling = "lw_round_bf16({0})" if _rounds_and_widens(instr) else self._spelling(instr)
        spelling = self._hiding_wraps(instr, spelling)
        is_call = _is_call(spelling)
        expression = spelling.format(*map(self._text.get if is_call else self._operand, _operands(instr)))
        if instr.op in PURE and len(expression) <= _LONGEST_INLINED and self._is_used_at_once(instr, here):
            self._text[instr] = expression
            if not is_call:
                self._compound.add(instr)
        else:
            self._announce(instr.site)
            self._define(instr, expression)

    def _is_used_at_once(self, instr: Instr, here: set[Instr]) -> bool:
        user, *others = self._users[instr]
        repeats = user.op == "for" or (user.op in RUNS and user.offset is instr)
        return not others and not repeats and user in here and _line_of(user.site) == _line_of(instr.site)

    def _statement(self, instr: Instr) -> None:
        args = [self._text[arg] for arg in _operands(instr)]
        match instr.op:
            case "var":
                name = self._interface.namer.fresh(instr.attr) if instr.attr else self._name(instr)
                self._text[instr] = name
                self._emit(f"{c_type(instr.type)} {name} = {args[0]};")
            case "get":
                self._define(instr, args[0])
            case "set":
                self._emit(f"{args[0]} = {args[1]};")
            case "if":
                self._branch(instr)
            case "loop" | "for":
                pragma = "#pragma unroll 1\n" if instr.attr == ROLLED or self._may_count_down(instr) else ""
                pragma = "#pragma unroll\n" if instr.attr == UNROLLED else pragma
                self._emit(f"{pragma}for (;;) {{" if instr.op == "loop" else self._loop_header(instr, pragma))
                self.block(instr.blocks[0])
                self._emit("}")
            case "break" | "continue":
                self._emit(f"{instr.op};")
            case "barrier":
                self._emit(self._interface.barrier)
            case "inline":
                self._emit(instr.attr.format(*map(self._operand, instr.args)))
            case "inline_value":
                self._define(instr, instr.attr.format(*map(self._operand, instr.args)))
            case "fence":
                self._emit("__threadfence_block();" if instr.attr == "shared" else "__threadfence();")
            case "back_off":
                self._emit(f"lw_back_off({args[0]});")
            case "report":
                stores = "".join(
                    f"    fault_record[{k}] = (i64){arg};\n" for k, arg in enumerate(map(self._operand, instr.args), 1)
                )
                self._emit(f"if (lw_claim(fault_record, kernel_number)) {{\n{stores}}}")
            case "record":
                number, *rest = map(self._operand, instr.args)
                words = [f"kernel_number << {KERNEL_SHIFT} | {number}", *rest]
                stores = "".join(f"    printed[{k}] = {word};\n" for k, word in enumerate(words))
                room = f"lw_room_in_log((u64*)fault_record[{LOG_WORD}], {len(words)})"
                self._emit(f"if (u64* printed = {room}) {{\n{stores}}}")
            case "read_run" | "write_run":
                self._run(instr, args)
            case _:
                self._access(instr, args)

    def _branch(self, instr: Instr) -> None:
        (condition,), (first, second) = instr.args, instr.blocks
        self._emit(f"if ({self._text[condition]}) {{" if first else f"if (!{self._operand(condition)}) {{")
        self.block(first or second)
        if first and second:
            self._emit("} else {")
            self.block(second)
        self._emit("}")

    def _may_count_down(self, loop: Instr) -> bool:
        """To a bound that is not a constant. If that is `-n`, ptxas unrolls the loop as if it were `n`."""
        if loop.op == "for":
            return self._range(loop.step)[1] < 0 and loop.stop.op != "const"
        steps = [(each.args[1], each.args[0]) for each in walk(loop.blocks[0]) if each.op == "set"]
        for value, variable in steps:
            if value.op in ("add", "sub") and value.type.is_integer and value.args[0].args[:1] == (variable,):
                least, most = self._range(value.args[1])
                if most < 0 if value.op == "add" else least > 0:
                    return True
        return False

    def _loop_header(self, instr: Instr, pragma: str) -> str:
        dtype, counter = instr.type.concrete, self._name(instr)
        start, stop, step = map(self._operand, instr.args)
        (least_stop, most_stop), (least_step, most_step) = self._range(instr.stop), self._range(instr.step)
        rises = least_step > 0 and most_stop - 1 + most_step <= dtype.max
        if rises or (most_step < 0 and least_stop + 1 + least_step >= dtype.min):
            test = f"{counter} {'<' if rises else '>'} {stop}"
            return f"{pragma}for ({dtype} {counter} = {start}; {test}; {counter} += {step}) {{"
        # The counter could wrap on its last step, so the iterations are counted instead.
        left, unsigned = f"{counter}_left", dtype.unsigned
        return (
            f"{dtype} {counter} = {start};\n{pragma}"
            f"for ({unsigned} {left} = lw_trips({start}, {stop}, {step}); "
            f"{left} != 0; --{left}, {counter} = ({unsigned}){counter} + {step}) {{"
        )

    def _access(self, instr: Instr, args: list[str]) -> None:
        element, allowed = f"{self._interface.names[instr.ref]}[{args[0]}]", self._operand(instr.allowed)
        if instr.op == "read":
            value = f"{element} != 0" if instr.dtype is bool_ else element
            self._define(instr, memory.guarded(allowed, value, self._operand(instr.fill)))
        elif instr.op == "write":
            self._emit(memory.guarded_statement(args[1], f"{element} = {args[2]};"))
        else:
            assert instr.op in ATOMICS, f"{instr.op} should have been lowered"
            call = memory.atomic(instr, element, args[2:])
            if instr in self._users:
                self._define(instr, memory.guarded(allowed, call, "0"))
            else:
                self._emit(memory.guarded_statement(args[1], f"{call};"))

    def _run(self, instr: Instr, args: list[str]) -> None:
        offset, whole, *rest = map(self._operand, _operands(instr))
        count, dtype = instr.attr.count, instr.ref.dtype
        access = memory.RunAccess(instr, self._name(instr), self._interface.names[instr.ref], offset, whole)
        if instr.op == "read_run":
            self._emit(access.read(rest[:count], rest[count:]))
        else:
            pack = f"lw_to_{dtype}x2" if _rounds_in_pairs(instr) else "lw_pack"
            self._emit(access.write(args[2:-count], memory.vector_of(dtype, args[-count:], pack)))
