"""The numbers that the host works out."""

from __future__ import annotations

import functools
import math
import operator
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from lanewise.errors import argument_error_and
from lanewise.graph.model.index_maps import IndexMap, Space
from lanewise.graph.model.nodes import Element, Gradients, Kind, Node, ancestors
from lanewise.graph.primitives import maps, overrides
from lanewise.ir import OPERATIONS, DType, numerics
from lanewise.ir.fragment import Fragment
from lanewise.ir.types import bool_, f64, index, weak_float
from lanewise.runtime.plan.steps import Applied, Compute, Meaning, Operand

if TYPE_CHECKING:
    from lanewise.graph.trace.traced import Traced
    from lanewise.lang.launch_limits import Limit

_AS_IN_PYTHON: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in "add sub mul neg lt le gt ge eq ne".split()},
    "div": operator.truediv,
    "floor_div": operator.floordiv,
    "mod": operator.mod,
}
"""A loop computes its counters and times at every turn, and NumPy would take ten times as long over these."""
_ON_FLOATS = {name: getattr(math, name) for name in "pow exp log sqrt sin cos tan tanh".split()}
_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    **{f"bit_{name.strip('_')}": getattr(operator, name) for name in ("and_", "or_", "xor")},
    **dict(zip(("shl", "shr", "bit_not"), (operator.lshift, operator.rshift, operator.invert), strict=True)),
    **dict(zip(("abs", "minimum", "maximum"), (abs, min, max), strict=True)),
}
"""NumPy would wrap these at 64 bits."""
_FLOAT, _WORD = struct.Struct("d"), struct.Struct("Q")
_TooLarge = argument_error_and(OverflowError)


class _Wide:
    """Stands for the bits of a Python int that has more than 64. The host computes with it, and no kernel takes it."""

    def __init__(self, value: int) -> None:
        self.value = value

    def _refuse(self, *others: Any) -> NoReturn:
        raise _TooLarge(f"An integer of {self.value.bit_length()} bits does not fit an array.", "make it a float.")

    __index__ = __int__ = __and__ = __rshift__ = __lt__ = __gt__ = _refuse


def decode(bits: Any, dtype: DType) -> Any:
    return _decoder(dtype)(bits)


class OnHost(NamedTuple):
    function: Callable[..., Any]
    fragment: Fragment | None
    """The same function, for its derivative. Without it, it has none."""


PARTS = OnHost(operator.attrgetter("real"), None), OnHost(operator.attrgetter("imag"), None)
_JOIN = OnHost(complex, None)
_WORKED_OUT = "host", "complex", "part"


def rule_of(node: Node) -> OnHost:
    """How the host works out this scalar from its operands."""
    return node.attr if node.op == "host" else _JOIN if node.op == "complex" else PARTS[node.attr]


def on_host(function: Callable[..., Any], operands: Sequence[Traced], dtype: DType, same: Fragment | None) -> Traced:
    """A scalar that `function` works out from other scalars, which it gets as Python numbers."""
    graph, args = operands[0].graph, tuple(each.node for each in operands)
    return graph.wrap(graph, graph.node("host", args, (), dtype, OnHost(function, same), is_scalar=True))


def within(limit: Limit, given: Sequence[Traced]) -> Traced:
    """The first of the scalars that a kernel's limit is about. Working it out checks the limit."""
    if all(x.node.op == "literal" for x in given):
        limit.require(*(x.node.attr for x in given))
        return given[0]
    return on_host(limit, given, index, None)


def operation_of(node: Node) -> str | None:
    """The name of the table's operation that a scalar is the result of."""
    name = node.attr.fragment.name if node.op == "host" and node.attr.fragment else None
    is_complex = name in OPERATIONS and len(OPERATIONS[name].operands) != len(node.args)
    return None if is_complex else name


def as_step(node: Node, operands: Sequence[Operand], result: int) -> Compute:
    function, fragment = rule_of(node)
    meaning = Meaning(function, operation_of(node), fragment, [arg.type for arg in node.args], node.type)
    return Compute(on_bits(node), operands, result, meaning)


def on_bits(node: Node) -> Callable[..., int]:
    """A function from the bits of a scalar's operands to its own."""
    (function, fragment), encode = rule_of(node), _encoder(node.type)
    decoders = [_decoder(arg.type) for arg in node.args]

    def compute(*operands: int) -> int:
        with np.errstate(all="ignore"):
            return encode(function(*map(operator.call, decoders, operands)))

    if (quick := _in_python(node)) is None:
        return compute if fragment is None else functools.lru_cache(maxsize=16)(compute)
    first, last = decoders[0], decoders[-1]

    def compute_quickly(a: int, b: int | None = None) -> int:
        try:
            return encode(quick(first(a)) if b is None else quick(first(a), last(b)))
        except (ArithmeticError, ValueError):  # The table says what comes of it.
            return compute(a) if b is None else compute(a, b)

    return compute_quickly


def _in_python(node: Node) -> Callable[..., Any] | None:
    name, types = operation_of(node) or "", {arg.type for arg in node.args}
    if not types <= {index, weak_float, f64} or len(node.args) > 2:
        return None
    if node.type in (weak_float, f64) and (found := float if name.startswith("astype") else _ON_FLOATS.get(name)):
        return found
    return _AS_IN_PYTHON.get(name) or (_ON_INTEGERS.get(name) if types == {index} else None)


def _decoder(dtype: DType) -> Callable[[int], Any]:
    if dtype in (weak_float, f64):
        return lambda bits: _FLOAT.unpack(_WORD.pack(bits))[0]
    if dtype is index:
        return _decode_integer
    return lambda bits: numerics.decode(bits, dtype)


def _decode_integer(bits: Any) -> Any:
    return bits.value if type(bits) is _Wide else bits - (bits >> 63 << 64)


def _encode_integer(value: Any) -> Any:
    whole = int(value)
    return whole & 0xFFFF_FFFF_FFFF_FFFF if -(1 << 63) <= whole < 1 << 63 else _Wide(whole)


def _encoder(dtype: DType) -> Callable[[Any], int]:
    if dtype in (weak_float, f64):
        return lambda value: _WORD.unpack(_FLOAT.pack(value))[0]
    if dtype is index:
        return _encode_integer
    if dtype is bool_:
        return lambda value: 1 if value else 0
    convert = complex if dtype.is_complex else float if dtype.is_float else int
    return lambda value: numerics.encode(convert(value), dtype)


def sources_of(node: Node) -> list[Node]:
    """The values that a scalar is worked out from, but for literals."""
    return [each for each in steps_to(node) if each.op not in (*_WORKED_OUT, "literal")]


def steps_to(node: Node) -> list[Node]:
    return ancestors([node], lambda each: each.args if each.op in _WORKED_OUT else ())


def evaluator(node: Node) -> Callable[[Mapping[Node, int]], int]:
    """A function from the bits of a scalar's sources to its own."""
    steps = steps_to(node)
    literals = {each: each.attr for each in steps if each.op == "literal"}
    functions = [(each, on_bits(each)) for each in steps if each.op in _WORKED_OUT]

    def evaluate(sources: Mapping[Node, int]) -> int:
        bits = {**sources, **literals}
        for each, function in functions:
            bits[each] = function(*map(bits.__getitem__, each.args))
        return bits[node]  # type: ignore[no-any-return]

    return evaluate


class Affine(NamedTuple):
    """An integer as a constant plus multiples of others."""

    constant: int
    terms: dict[Node, int]

    def plus(self, other: Affine, times: int = 1) -> Affine:
        terms = {x: self.terms.get(x, 0) + times * other.terms.get(x, 0) for x in (*self.terms, *other.terms)}
        return Affine(self.constant + times * other.constant, {x: n for x, n in terms.items() if n})


def affine(node: Node) -> Affine:
    forms, zero = dict[Node, Affine](), Affine(0, {})
    for each in steps_to(node):
        name, form = operation_of(each), None
        args = [forms[arg] for arg in each.args] if each.op == "host" and each.type is index else []
        if each.op == "literal" and each.type is index:
            form = Affine(numerics.decode(each.attr, index), {})
        elif args and name in ("add", "sub", "neg"):
            form = (args[0] if args[1:] else zero).plus(args[-1], 1 if name == "add" else -1)
        elif args and name == "mul" and not (args[0].terms and args[1].terms):
            factor, other = sorted(args, key=lambda arg: len(arg.terms))
            form = zero.plus(other, factor.constant)
        forms[each] = form or Affine(0, {each: 1})
    return forms[node]


class _Host(Kind, op="host"):
    def gradient(self, node: Node, inputs: Sequence[Traced], given: Gradients, wanted: Sequence[int]) -> Gradients:
        if node.attr.fragment is None:
            named = node.attr.function.function.__name__ if isinstance(node.attr.function, Applied) else None
            overrides.refuse(f"Python's `{named}`" if named else "This function of Python's numbers")
        return maps.gradients(node.attr.fragment, inputs, given, wanted)

    def demand(self, element: Element, space: Space, is_root: bool) -> tuple[Element, ...] | str:
        return tuple(Element(arg, IndexMap()) for arg in element.node.args if arg.is_late)
