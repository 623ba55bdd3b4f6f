"""Operations on values: the scalar form of each result, and its vector for when that form does not hold."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lanewise.backends.cpu.arithmetic import predicate, spell
from lanewise.backends.cpu.runs import runs_after
from lanewise.backends.cpu.values import Simd, Source, Value, affine, varying
from lanewise.backends.cpu.writer import NO, YES, Operand, wrap
from lanewise.ir.operations import LOWERED_COMPARISONS
from lanewise.ir.sizes import is_power_of_two
from lanewise.ir.types import DType, bool_, i32, u32

_MAX_WEIGHT = 24
"""A longer recipe is written at once, which bounds both repeated code and recursion."""
_KEEP_LOW_BITS = ("add", "sub", "mul", "neg", "bit_and", "bit_or", "bit_xor", "select")
"""The low half of the result depends on the operands' low halves alone."""


def operate(simd: Simd, op: str, dtype: DType, *args: Value, fits_i32: bool = False) -> Value:
    """The result of `op`. `fits_i32` says that the active lanes' 64-bit operands all fit an i32."""
    source = args[-1].dtype
    if op == "bit_and" and dtype is bool_ and any(arg.holds == YES for arg in args):
        return both(simd, *args)
    if all(arg.is_uniform for arg in args):
        return affine(dtype, spell(simd.out, op, source, dtype, [arg.base for arg in args]))
    if op in ("quot", "rem") and source.bits == 64 and not fits_i32:
        return varying(dtype, _divide_wide(simd, op, *args))
    result = _scalar_form(simd, op, dtype, args) or Value(dtype)
    if result.is_affine:
        return result
    result.runs = runs_after(simd, op, dtype, args)

    def recipe() -> Operand:
        if fits_i32 and source.is_signed and (op in LOWERED_COMPARISONS or op in ("cast", "quot", "rem")):
            narrow = spell(simd.out, op, i32, dtype if op == "cast" else i32, [*map(simd.low_half, args)])
            return simd.out.convert("sext", narrow, "i64") if op in ("quot", "rem") else narrow
        return spell(simd.out, op, source, dtype, [*map(simd.vector, args)])

    weight = 1 + sum(arg.weight for arg in args)
    if result.when == NO and dtype.is_integer and dtype.bits == 64:
        result.low = _low_half(simd, op, args)
    # Where the low halves serve, the whole is often needed only to report an error.
    if (result.when == NO and result.low is None) or weight > _MAX_WEIGHT:
        result.vector = recipe()
    else:
        result.recipe, result.weight = recipe, weight
    if op == "cast" and dtype.is_integer and (origin := args[0].source) and origin.steps < _MAX_WEIGHT:
        result.source = Source(
            origin.when, lambda lane: spell(simd.out, op, source, dtype, [origin.lane(lane)]), origin.steps + 1
        )
    return result


def _low_half(simd: Simd, op: str, args: Sequence[Value]) -> Operand | None:
    source = args[-1].dtype
    if op == "cast" and source.is_integer:
        return spell(simd.out, op, source, i32, [simd.vector(args[0])]) if source.bits <= 32 else args[0].low
    if op not in _KEEP_LOW_BITS or not any(arg.low for arg in args):
        return None
    return spell(simd.out, op, i32, i32, [simd.vector(x) if x.dtype is bool_ else simd.low_half(x) for x in args])


def both(simd: Simd, a: Value, b: Value) -> Value:
    """The lanes that are true in two masks."""
    return b if a.holds == YES else a if b.holds == YES else operate(simd, "bit_and", bool_, a, b)


def _scalar_form(simd: Simd, op: str, dtype: DType, args: Sequence[Value]) -> Value | None:
    out, source = simd.out, args[-1].dtype
    if dtype.is_float or source.is_float or any(arg.when == NO for arg in args):
        return None
    when = out.both(*(arg.when for arg in args))
    base = spell(out, op, source, dtype, [arg.base for arg in args])
    if dtype is bool_ and source is bool_:
        if op == "bit_and":
            holds = out.both(*(arg.holds for arg in args))
        elif op == "bit_or":
            holds = out.either(*(arg.holds for arg in args))
        else:
            holds = out.both(when, base)
        return Value(dtype, base, 0, out.either(when, holds) if op == "bit_or" else when, holds)
    if not any(arg.stride for arg in args):
        return Value(dtype, base, 0, when, out.both(when, base) if dtype is bool_ else NO)
    if op in LOWERED_COMPARISONS:
        agree, holds = _compare(simd, op, base, *args)
        if agree == NO:
            return None
        return Value(dtype, base, 0, out.both(when, agree), out.both(when, holds))
    stride, condition = _stride(simd, op, dtype, args)
    if condition == NO:
        return None
    return Value(dtype, base, wrap(stride, dtype.bits), out.both(when, condition))


def _stride(simd: Simd, op: str, dtype: DType, args: Sequence[Value]) -> tuple[int, Operand]:
    """The result's stride, and the flag that says that it has it. Some operand has a stride."""
    out, a, b = simd.out, args[0], args[-1]
    match op:
        case "add":
            return a.stride + b.stride, YES
        case "sub":
            return a.stride - b.stride, YES
        case "neg" | "bit_not":
            return -a.stride, YES
        case "mul" if (factor := _known(b)) is not None:
            return a.stride * factor, YES
        case "mul" if (factor := _known(a)) is not None:
            return b.stride * factor, YES
        case "shl" if (count := _known(b)) is not None and 0 <= count < dtype.bits:
            return a.stride << count, YES
        case "cast" | "bitcast" if dtype.is_integer:
            return a.stride, YES if dtype.bits <= a.dtype.bits else _never_wraps(simd, a)
        case "select" if args[1].stride == b.stride:
            return b.stride, YES
        case "select":
            # Guess that the arm with a stride is the usual one, and the other a value for the edge.
            return (args[1].stride, a.base) if args[1].stride else (b.stride, out.negate(a.base))
        case "minimum" | "maximum":
            usual, edge = (a, b) if a.stride else (b, a)
            order = "le" if op == "minimum" else "ge"
            first = out.compare(predicate(order, dtype), usual.base, edge.base)
            return usual.stride, _compare(simd, order, first, usual, edge)[1]
        case "quot" | "rem" | "shr" if b.stride == 0:
            # Between two multiples of the divisor the quotient stands still, and the remainder runs on.
            kind = "quot" if op == "rem" else op
            first, last = (spell(out, kind, dtype, dtype, [x, b.base]) for x in (a.base, _last(simd, a)))
            sound = out.compare("ne", b.base, 0) if op == "rem" else YES
            same = out.both(_never_wraps(simd, a), sound, out.compare("eq", first, last))
            return a.stride if op == "rem" else 0, same
        case "bit_and" if (mask := _known(b)) is not None and mask >= simd.width - 1 and mask & mask + 1 == 0:
            first, last = (out.binary("and", x, ~mask) for x in (a.base, _last(simd, a)))
            return a.stride, out.both(_never_wraps(simd, a), out.compare("eq", first, last))
    return 0, NO


def _known(value: Value) -> int | None:
    return int(value.base.name) if value.is_uniform and value.base.is_constant else None


def _last(simd: Simd, value: Value) -> Operand:
    return simd.out.binary("add", value.base, value.stride * (simd.width - 1)) if value.stride else value.base


def _is_gentle(simd: Simd, value: Value) -> bool:
    """Whether the lanes span too little to wrap all the way round."""
    return abs(value.stride) * simd.width < 1 << value.dtype.bits - 1


def _never_wraps(simd: Simd, value: Value) -> Operand:
    if value.stride == 0 or not _is_gentle(simd, value):
        return NO if value.stride else YES
    order = predicate("lt" if value.stride > 0 else "gt", value.dtype)
    return simd.out.compare(order, value.base, _last(simd, value))


def _compare(simd: Simd, op: str, first: Operand, a: Value, b: Value) -> tuple[Operand, Operand]:
    """Flags that imply that all lanes agree with lane 0's result, `first`, and that all are true.

    The difference of two ramps that do not wrap is a straight line, so the two end lanes decide.
    """
    out = simd.out
    if op in ("eq", "ne"):
        if a.stride == b.stride:
            return YES, first
        ends = (a.base, b.base), (_last(simd, a), _last(simd, b))
        below, above = (
            out.both(*(out.compare(predicate(order, a.dtype), *end) for end in ends)) for order in ("lt", "gt")
        )
        apart = out.both(_never_wraps(simd, a), _never_wraps(simd, b), out.either(below, above))
        return apart, apart if op == "ne" else NO
    last = out.compare(predicate(op, a.dtype), _last(simd, a), _last(simd, b))
    if op == "in_range":
        # With both ends inside an extent, a gentle ramp has no room to wrap.
        fits = b.stride == 0 and a.dtype.is_signed and _is_gentle(simd, a)
        inside = out.both(first, last) if fits else NO
        return inside, inside
    straight = out.both(_never_wraps(simd, a), _never_wraps(simd, b))
    return out.both(straight, out.compare("eq", first, last)), out.both(straight, first, last)


def _divide_wide(simd: Simd, op: str, a: Value, b: Value) -> Operand:
    """64-bit division: as vectors if the operands fit 32 bits, and else one lane at a time."""
    out, dtype = simd.out, a.dtype
    x, y = simd.vector(a), simd.vector(b)
    if is_power_of_two(_known(b)):
        return spell(out, op, dtype, dtype, [x, y])

    def narrow() -> Operand:
        return out.convert("zext", spell(out, op, u32, u32, [simd.low_half(a), simd.low_half(b)]), "i64")

    def by_lane() -> Operand:
        readers: list[Callable[[Operand], Operand]] = [simd.reader("left", x), simd.reader("right", y)]
        results = simd.tray("results", x.type)

        def visit(lane: Operand) -> None:
            result = spell(out, op, dtype, dtype, [read(lane) for read in readers])
            out.store(result, out.offset(results, "i64", lane))

        simd.every_lane(visit)
        return out.load(x.type, results, 1)

    result = simd.choose(simd.all(out.compare("ult", out.binary("or", x, y), 1 << 32)), narrow, by_lane)
    assert result is not None
    return result
