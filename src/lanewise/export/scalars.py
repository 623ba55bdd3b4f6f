"""A `Compute` step as native code.

Its Python function is run on `Number`s, once for each way through its tests, so that the two cannot disagree. Only an
operation of the IR's table, and a function that Python has built in, needs a rule.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.backends.cpu.writer import Operand
from lanewise.errors import Error
from lanewise.export.bits import Bits, decode, encode
from lanewise.export.code import Code, Explain, Variable
from lanewise.export.numbers import Arithmetic, Number, Unsupported
from lanewise.export.statuses import NeedsPython, Status
from lanewise.ir import OPERATIONS, Instr, numerics
from lanewise.lang.launch_limits import Limit
from lanewise.runtime.plan.steps import Applied, Meaning

_MOST_PATHS = 64
_BY_PARTS = frozenset({"add", "sub", "mul", "div", "neg", "conj", "conjugate", "eq", "ne"})
"""The operations on complex numbers whose fragments are plain arithmetic."""


class _Path:
    """One way through a function. It takes the given turns, and then the true side of each test."""

    def __init__(self, code: Code, turns: list[bool], pending: list[list[bool]]) -> None:
        self.elsewhere = code.fresh("elsewhere")
        self._code, self._turns, self._pending, self._count = code, turns, pending, 0

    def decide(self, flag: Operand) -> bool:
        if self._count == len(self._turns):
            self._pending.append([*self._turns, False])
            self._turns.append(True)
        turn, self._count = self._turns[self._count], self._count + 1
        self._code.require(flag if turn else self._code.negate(flag), self.elsewhere)
        return turn


def compute(code: Code, meaning: Meaning, operands: Sequence[Bits], explain: Explain | None = None) -> Bits:
    """`explain` gets the two words of each operand."""
    fail_if = functools.partial(code.fail_if, explain=explain, words=[word for x in operands for word in x])
    low, high, done, pending = Variable(code), Variable(code), code.fresh("computed"), [list[bool]()]
    for _ in range(_MOST_PATHS):
        path = _Path(code, pending.pop(), pending)
        arithmetic = Arithmetic(code, lambda flag: fail_if(flag, Status.ARITHMETIC_ERROR), path.decide)
        try:
            numbers = [decode(arithmetic, *each) for each in zip(operands, meaning.operands, strict=True)]
            low.value, high.value = _result(arithmetic, meaning, numbers)
        except IndexError:
            fail_if(1, Status.OUT_OF_BOUNDS)
        except (ArithmeticError, Error) as error:
            fail_if(1, Status.ARITHMETIC_ERROR if isinstance(error, ArithmeticError) else Status.INVALID_ARGUMENT)
        except (Unsupported, TypeError, ValueError):
            break
        code.jump(done)
        code.begin(path.elsewhere)
        if not pending:
            code.begin(done)
            return Bits(low.value, high.value)
    function = meaning.function.function if isinstance(meaning.function, Applied) else meaning.function
    name = meaning.fragment.name if meaning.fragment else getattr(function, "__name__", "a function")
    raise NeedsPython(
        f"it applies `{name}` to a Python number that is known only then",
        "work that number out before the call and pass it in, or apply NumPy's function to an array of it.",
    )


def _result(arithmetic: Arithmetic, meaning: Meaning, numbers: Sequence[Any]) -> Bits:
    function, name, fragment = meaning.function, meaning.operation, meaning.fragment
    if isinstance(items := getattr(function, "__self__", None), tuple):
        code, position = arithmetic.code, numbers[0]
        if not -len(items) <= position < len(items) or meaning.result.is_complex:
            raise Unsupported if meaning.result.is_complex else IndexError
        table = code.table([numerics.encode(x.item() if hasattr(x, "item") else x, meaning.result) for x in items])
        return Bits(code.get(table, code.word(arithmetic.narrow(position % len(items)))))
    if isinstance(function, Limit):
        given = dict(zip(function.inputs, numbers, strict=True))
        if not function.allowed.low <= _evaluate(arithmetic, function.steps, given) <= function.allowed.high:
            raise Error("It is out of range.", "")
        result = numbers[0]
    elif isinstance(function, Applied):
        args, kwargs = function.arrange(numbers)
        if kwargs or function.item is not None:
            raise Unsupported
        result = arithmetic.call(function.function, *args)
    elif function is complex:
        result = arithmetic.call(function, *numbers)
    elif name is not None and name in OPERATIONS:
        result = _operation(arithmetic, name, function, numbers)
    elif fragment is not None and fragment.name in _BY_PARTS:
        if fragment.name == "div" and _raises(function, *[0.0] * len(numbers)) and not (numbers[1] or numbers[3]):
            raise ZeroDivisionError
        values = dict(zip(fragment.program.params, numbers, strict=True))
        steps = fragment.program.body[: fragment.program.body.index(fragment.results[0]) + 1]
        result = _evaluate(arithmetic, steps, {x: values[x.ref] for x in steps if x.op == "param"})
    else:
        result = function(*numbers)
    return encode(arithmetic, result, meaning.result)


def _operation(arithmetic: Arithmetic, name: str, function: Callable[..., Any], numbers: Sequence[Number]) -> Number:
    """Python's operators raise where NumPy's functions give an infinity, so the function is asked which it is."""
    if name in ("div", "floor_div", "mod") and _raises(function, 1, 0):
        arithmetic.fail_if(arithmetic.code.negate(arithmetic.truth(numbers[1])))
    result = arithmetic.operate(name, *numbers)
    if name == "pow" and result.is_real and _raises(function, 0.0, -1.0):
        arithmetic.require_in_domain(result, *numbers)
    return result


def _raises(function: Callable[..., Any], *numbers: float) -> bool:
    try:
        with np.errstate(all="ignore"):
            function(*numbers)
    except ZeroDivisionError:
        return True
    return False


def _evaluate(arithmetic: Arithmetic, steps: Sequence[Instr], given: dict[Instr, Any]) -> Any:
    """The last of some instructions on 64-bit numbers."""
    for step in (each for each in steps if each not in given):
        args = [given[arg] for arg in step.args]
        if step.dtype is None or step.op in ("var", "get"):
            raise Unsupported
        if step.op == "const":
            given[step] = arithmetic.lifted(numerics.decode(step.attr, step.type))
        elif step.op == "cast":
            given[step] = decode(arithmetic, encode(arithmetic, args[0], step.type), step.type)
        else:
            given[step] = arithmetic.operate(step.op, *args)
    return given[steps[-1]]
