"""Writes a program's body as WGSL."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import PurePath

from lanewise.analysis.control import ControlEffects
from lanewise.backends.text import signposts
from lanewise.backends.webgpu import barriers, spellings, status
from lanewise.backends.webgpu.code import Code
from lanewise.backends.webgpu.memory import Accesses
from lanewise.backends.webgpu.shader_interface import ShaderInterface
from lanewise.backends.webgpu.spellings import held_as
from lanewise.backends.webgpu.target import Target
from lanewise.errors import BackendError, Site
from lanewise.ir import Block, DType, Instr, walk
from lanewise.ir.instructions import ATOMICS, DROPPED_IF_UNUSED, JUMPS, LEAVES, PURE, SUBGROUP_OPS
from lanewise.ir.types import f32, f64, i32, index, u32

_LEAVES = LEAVES - {"const", "param"}
_ROUNDS = frozenset({"add", "sub", "mul", "div", "fma", "sqrt", "approx_div", "approx_rcp"})
_KEEP_ROUNDING = frozenset({"write", "write_run", "bitcast", "approx_exp2"})
"""Nothing can be merged into these."""
_ORDERINGS = frozenset({"lt", "le", "gt", "ge"})
_WRAPS = frozenset({"add", "sub", "mul", "bit_and", "bit_or", "bit_xor"})
"""Their low 32 bits depend on those of the operands alone."""


class Printer:
    def __init__(self, interface: ShaderInterface, target: Target, ranges: Mapping[Instr, tuple[int, int]]) -> None:
        self.code = Code()
        self.votes: set[DType] = set()
        """The types for which a workgroup variable must tell WGSL that a value is uniform."""
        self._interface, self._target, self._ranges = interface, target, ranges
        self._accesses = Accesses(self.code, interface)
        self._text: dict[Instr, str] = {}
        self._runs: dict[Instr, list[str]] = {}
        self._last_site = Site()
        self._users: dict[Instr, list[Instr]] = {}
        for instr in reversed(list(walk(interface.program.body))):
            if self._is_needed(instr):
                for operand in instr.args:
                    self._users.setdefault(operand, []).append(instr)
        self._steering = barriers.steering(interface.program)
        written = {array for array, binding in interface.binding_of.items() if binding.writable}
        self._orders_storage = barriers.after_accesses(interface.program, written)
        self._block(interface.program.body)

    def _is_needed(self, instr: Instr) -> bool:
        return instr in self._users or instr.op not in DROPPED_IF_UNUSED

    def _block(self, block: Block) -> None:
        for instr in filter(self._is_needed, block):
            if instr.op == "const":
                self._text[instr] = self._literal(instr)
            elif instr.op in _LEAVES:
                self._text[instr] = self._interface.leaf(instr)
            elif instr.op == "param":
                if not all(map(_widens_argument, self._users[instr])):
                    self._text[instr] = self._interface.scalar(instr.ref)
            elif instr.op == "element":
                self._text[instr] = self._runs[instr.args[0]][instr.attr]
            else:
                self._announce(instr.site)
                if instr.op in PURE or instr.op in SUBGROUP_OPS:
                    self._text[instr] = self._operation(instr)
                else:
                    self._statement(instr, [self._text.get(arg, "") for arg in instr.args])
                if instr.op in JUMPS:
                    break

    def _announce(self, site: Site) -> None:
        for line in signposts(self._last_site, site):
            self.code.line(line)
        self._last_site = site

    def _literal(self, instr: Instr) -> str:
        value = instr.constant
        if instr.type.is_float and instr.type.is_narrow:
            return spellings.literal(instr.attr, u32)
        if instr.dtype is index and not i32.min <= value <= i32.max:
            for user in self._users[instr]:
                if user.op not in _WRAPS:
                    where = f" at {PurePath(user.site.file).name}:{user.site.line}" if user.site.line else ""
                    name = self._interface.program.name
                    raise BackendError(
                        f"{name} uses {value:,} as an `index`{where}, which is 32 bits on WebGPU.",
                        "give it a type that holds it, as in `lw.i64(value)`.",
                    )
        text = spellings.literal(value, instr.type)
        # wgpu cannot convert a 64-bit literal.
        return self.code.let(text) if held_as(instr.type).bits == 64 else text

    def _range(self, value: Instr) -> tuple[int, int]:
        dtype = held_as(value.type)
        low, high = self._ranges.get(value, (dtype.min, dtype.max))
        return (low, high) if dtype.min <= low and high <= dtype.max else (dtype.min, dtype.max)

    def _operation(self, instr: Instr) -> str:
        if _widens_argument(instr):
            whole = self._interface.whole_scalar(instr.args[0].ref)
            return self.code.let(spellings.cast(instr.args[0].type.concrete, instr.type).format(whole))
        args, dtype = [self._text[arg] for arg in instr.args], held_as(instr.args[0].type)
        spelling = spellings.spelling(instr, self._target)
        if spelling == "{0}":
            return args[0]
        if all(arg.op == "const" for arg in instr.args):
            args[0] = self.code.let(args[0])  # In a constant expression, overflow is an error.
        if (
            instr.op in ("shl", "shr")
            and self._range(instr.args[1])[0] >= 0
            and self._range(instr.args[1])[1] < dtype.bits
        ):
            spelling = "{0} << u32({1})" if instr.op == "shl" else "{0} >> u32({1})"
        if dtype.is_float:
            for k, arg in enumerate(instr.args):
                # Or `x * 0`, `x + 0`, `x - x` and `x == x` are folded as if there were no NaN and one zero.
                if (arg.constant == 0 and instr.op in _ROUNDS) or (k and arg is instr.args[0] and instr.op != "mul"):
                    args[k] = f"lw_keep_{dtype}({args[k]})"
            # NVIDIA's driver makes `select(x, c, x > c)` a minimum, which drops NaN, and multiplies by 1 / constant.
            if instr.op in _ORDERINGS:
                k = int(instr.args[0].op == "const")
                args[k] = f"lw_keep_{dtype}({args[k]})"
            elif instr.op == "div" and instr.args[1].op == "const" and instr.attr != "fast":
                args[1] = f"lw_keep_{dtype}({args[1]})"
        expression = spelling.format(*args)
        if not self._must_round(instr):
            return self.code.let(expression)
        return self.code.let(f"lw_keep_{held_as(instr.type)}({expression})")

    def _must_round(self, instr: Instr) -> bool:
        """Whether a float must be hidden from the compiler, lest it merge this rounding with a later one."""
        if instr.op == "cast":
            return instr.args[0].dtype is f64 and held_as(instr.type) is f32
        if instr.op not in _ROUNDS or instr.attr == "fast" or not instr.type.is_float:
            return False
        # No compiler takes a chain of fused multiply-adds apart, and polynomials are made of them.
        return not all(user.op in _KEEP_ROUNDING or user.op == instr.op == "fma" for user in self._users[instr])

    def _statement(self, instr: Instr, args: list[str]) -> None:
        code = self.code
        if instr in self._steering:
            args = [
                self._uniform(x, arg) if arg in self._steering[instr] else x
                for x, arg in zip(args, instr.args, strict=True)
            ]
        match instr.op:
            case "var":
                self._text[instr] = code.var(args[0], self._interface.namer.fresh(instr.attr) if instr.attr else None)
            case "get":
                self._text[instr] = code.let(args[0])
            case "set":
                code.line(f"{args[0]} = {args[1]};")
            case "if":
                with code.block(f"if {args[0]}"):
                    self._block(instr.blocks[0])
                if instr.blocks[1]:
                    with code.block("else"):
                        self._block(instr.blocks[1])
            case "loop":
                self._loop(instr)
            case "for":
                with code.block(self._loop_header(instr, *args)):
                    self._drop_added_lanes()
                    self._text[instr] = code.let(self._text[instr])
                    self._block(instr.blocks[0])
            case "break" | "continue":
                code.line(f"{instr.op};")
            case "barrier":
                if instr in self._orders_storage:
                    code.line("storageBarrier();")
                code.line("workgroupBarrier();")
            case "report":
                status.write_report(code, self._interface.kernel_number(), instr.args, args)
            case "read":
                self._text[instr] = self._accesses.read(instr.ref, *args)
            case "write":
                self._accesses.write(instr.ref, *args)
            case "read_run":
                self._runs[instr] = self._accesses.read_run(instr, args)
            case "write_run":
                self._accesses.write_run(instr, args)
            case _:
                assert instr.op in ATOMICS, f"{instr.op} should have been lowered"
                self._text[instr] = self._accesses.atomic(instr, args)

    def _loop(self, loop: Instr) -> None:
        with self.code.block("loop"):
            if not any(jump.op == "break" for jump in ControlEffects([loop]).jumps[loop]):
                self.code.line("if args.zero != 0u { break; }")  # WGSL refuses a loop that plainly never ends.
            self._drop_added_lanes()
            self._block(loop.blocks[0])

    def _drop_added_lanes(self) -> None:
        """They load zeros, and so might never leave a loop, or wait at a barrier that the others have left behind."""
        if self._interface.threads % self._target.vector_lanes:
            self.code.line(f"if local + args.zero >= {self._interface.threads}u {{ break; }}")

    def _uniform(self, text: str, value: Instr) -> str:
        self.votes.add(dtype := held_as(value.type))
        self.code.line(f"if local == 0u {{ lw_vote_{dtype} = {text}; }}")
        return self.code.let(f"workgroupUniformLoad(&lw_vote_{dtype})")

    def _loop_header(self, instr: Instr, start: str, stop: str, step: str) -> str:
        """This also sets the counter's text to an expression for it."""
        dtype, name = held_as(instr.type), self.code.name()
        (least_stop, most_stop), (least_step, most_step) = self._range(instr.stop), self._range(instr.step)
        rises = least_step > 0 and most_stop - 1 + most_step <= dtype.max
        if rises or (most_step < 0 and least_stop + 1 + least_step >= dtype.min):
            self._text[instr] = name
            return f"for (var {name} = {start}; {name} {'<' if rises else '>'} {stop}; {name} += {step})"
        # The counter could wrap on its last step, so the iterations are counted instead.
        trips = self.code.let(f"lw_trips_{dtype}({start}, {stop}, {step})")
        self._text[instr] = f"{start} + {dtype}({name}) * {step}"
        return f"for (var {name} = {dtype.unsigned}(0); {name} < {trips}; {name} += {dtype.unsigned}(1))"


def _widens_argument(instr: Instr) -> bool:
    """Whether this gives a Python number a 64-bit type, in which it keeps all its digits."""
    if instr.op != "cast" or instr.args[0].op != "param":
        return False
    source = instr.args[0].type
    return source is not source.concrete and held_as(instr.type).bits == 64
