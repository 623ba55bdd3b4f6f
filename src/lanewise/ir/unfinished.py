"""A builder's values until `finish`. They refuse Python's `if` and operators, which would act at build time."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Number
from typing import NoReturn

from lanewise.errors import ArgumentError
from lanewise.ir.emitter import Emitter
from lanewise.ir.nodes import Block, Instr, walk

_BINARY = {
    "add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "floordiv": "floor_div", "mod": "mod", "pow": "pow",
    "and": "bit_and", "or": "bit_or", "xor": "bit_xor", "lshift": "shl", "rshift": "shr",
}  # fmt: skip
_OTHER = {"lt": "lt", "le": "le", "gt": "gt", "ge": "ge", "neg": "neg", "abs": "abs", "invert": "bit_not"}


def _refusal(op: str) -> Callable[..., NoReturn]:
    def refuse(*_: object) -> NoReturn:
        raise ArgumentError(
            "Python's operators do not work on a builder's value.",
            f'write b.op("{op}", ...), with b.const for a number; or write a @lw.kernel, where operators work.',
        )

    return refuse


class _Unfinished(Instr):
    __slots__ = ()
    __hash__ = Instr.__hash__

    def __bool__(self) -> NoReturn:
        raise ArgumentError(
            "A builder's value is not known until the kernel runs, so Python's if, while, and, or and not cannot "
            "test it.",
            "write `with b.if_(value):`, or choose between values with b.select.",
        )

    def __index__(self) -> NoReturn:
        raise ArgumentError(
            "A builder's value is not known until the kernel runs, so it is not a Python number.",
            "loop over it with `with b.for_(start, stop) as k:`, or convert it with b.cast.",
        )

    def __eq__(self, other: object) -> bool:
        """Two values compare by identity, so that lists of them can be searched."""
        if isinstance(other, Number):
            _refusal("eq")()
        return self is other


for _method, _op in (_BINARY | {f"r{method}": op for method, op in _BINARY.items()} | _OTHER).items():
    setattr(_Unfinished, f"__{_method}__", _refusal(_op))


def guard(instr: Instr) -> Instr:
    instr.__class__ = _Unfinished
    return instr


def release(body: Block) -> None:
    """Make them plain instructions, which the compiler may test for truth."""
    for instr in walk(body):
        instr.__class__ = Instr


class GuardingEmitter(Emitter):
    def append(self, instr: Instr) -> Instr:
        return super().append(guard(instr))
