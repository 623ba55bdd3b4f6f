"""The operations that take complex numbers, under the language's type rules."""

from __future__ import annotations

from lanewise.ir.types import bool_, weak_complex
from lanewise.lang import arithmetic
from lanewise.lang.codes import Fault
from lanewise.lang.complex_numbers import algebraic, inverses, powers, transcendental
from lanewise.lang.context import Context
from lanewise.lang.conversion import as_complex, cast, parts_of
from lanewise.lang.function import Func
from lanewise.lang.promotion import storage_type
from lanewise.lang.values import Complex, Value, any_type_of, is_complex

FORMS: dict[str, Func] = {
    name.rstrip("_"): form
    for module in (algebraic, transcendental, inverses, powers)
    for name, form in vars(module).items()
    if isinstance(form, Func) and not name.startswith("_") and form.function.__module__ == module.__name__
}
"""By the name of the operation, which is that of the table's row where there is one."""
_SYMBOLS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "floor_div": "//", "mod": "%", "shl": "<<", "shr": ">>"}
_SYMBOLS |= {"bit_and": "&", "bit_or": "|", "bit_xor": "^", "bit_not": "~"}


def apply(ctx: Context, name: str, *operands: Value) -> Value:
    """A real operand becomes a complex one first, as in NumPy."""
    if name == "logical_not":
        return arithmetic.apply(ctx, name, cast(ctx, operands[0], bool_))
    if name == "select":
        return _select(ctx, *operands)
    if name in ("pow", "powi") and type(operands[1]) in (int, float) and (form := powers.form_for(operands[1])):
        return ctx.call(form, *promoted(ctx, operands[0]), int(operands[1]))
    if name not in FORMS:
        raise Fault(
            "wrong-kind",
            f"`{_SYMBOLS.get(name, name)}` is not defined for complex numbers.",
            "apply it to `z.real`, `z.imag` or `abs(z)`.",
        )
    return ctx.call(FORMS[name], *promoted(ctx, *operands))


def promoted(ctx: Context, *numbers: Value) -> list[Complex]:
    dtype = storage_type([weak_complex, *map(any_type_of, numbers)])
    return [as_complex(ctx, each, dtype) for each in numbers]


def _select(ctx: Context, condition: Value, if_true: Value, if_false: Value) -> Value:
    condition = cast(ctx, condition, bool_) if is_complex(condition) else condition
    if not (is_complex(if_true) or is_complex(if_false)):
        return arithmetic.apply(ctx, "select", condition, if_true, if_false)
    first, second = promoted(ctx, if_true, if_false)
    parts = zip(parts_of(first), parts_of(second), strict=True)
    return joined(ctx, *(arithmetic.apply(ctx, "select", condition, *pair) for pair in parts))


def joined(ctx: Context, real: Value, imag: Value) -> Complex:
    """The number with these parts."""
    first, second = promoted(ctx, real, imag)
    return Complex(first.real, second.real)
