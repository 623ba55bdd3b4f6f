"""The ufuncs that are not one operation of the table, and the methods of all ufuncs."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from lanewise.graph.functions.elementwise import Elementwise
from lanewise.graph.trace import operators
from lanewise.graph.trace.operators import compute
from lanewise.graph.trace.traced import Traced
from lanewise.ir.types import DType, bool_, i8, i32, u8
from lanewise.ir.ufuncs import UFUNCS
from lanewise.lang.intrinsics import ufunc_forms
from lanewise.numpy_api import operations
from lanewise.numpy_api.functions import values
from lanewise.numpy_api.functions.registry import Family, Form, Function
from lanewise.numpy_api.functions.values import array_of, operand_of
from lanewise.numpy_api.spellings import Unsupported

stands_for = Family("Ufuncs", Form.MAP)

for _ufunc in UFUNCS:
    stands_for(_ufunc)(functools.partial(compute, _ufunc))


def _in_loop(ufunc: np.ufunc, *operands: Any) -> list[Traced]:
    """The operands in the types that NumPy computes this ufunc in."""
    lifted = [operand_of(x) for x in operands]
    lifted = list(map(array_of, lifted)) if all(x.is_weak for x in lifted) else lifted
    dtypes = operators.loop_types(ufunc, lifted)
    return [
        values.converted(given, dtype) if type(given) is int else x.astype(dtype)
        for given, x, dtype in zip(operands, lifted, dtypes, strict=False)
    ]


def _of_elements(ufunc: np.ufunc, form: ufunc_forms.Formula, result: DType | None = None) -> Function:
    """The stand-in that applies a formula of the kernel language. Its result has the first operand's type."""
    mapped = Elementwise(form.function, slopes=form.slopes)

    def stand_in(*operands: Any) -> Any:
        xs = _in_loop(ufunc, *operands)
        given = xs if form.keeps_width else [x.astype(x.dtype.widened) for x in xs]
        return mapped(*given).astype(result or xs[0].dtype)

    return stand_in


_RESULTS: dict[np.ufunc, DType] = {np.signbit: bool_, np.bitwise_count: u8}
for _ufunc, _form in ufunc_forms.FORMS.items():
    stands_for(_ufunc)(_of_elements(_ufunc, _form, _RESULTS.get(_ufunc)))

_exponent = _of_elements(np.fabs, ufunc_forms.exponent, i32)
_mantissa = _of_elements(np.fabs, ufunc_forms.mantissa)
_fraction = _of_elements(np.fabs, ufunc_forms.fraction)
stands_for(np.frexp)(lambda x: (_mantissa(x), _exponent(x)))
stands_for(np.modf)(lambda x: (_fraction(x), compute(np.trunc, *_in_loop(np.fabs, x))))


def _on_truths(ufunc: np.ufunc) -> Function:
    return lambda x1, x2: compute(ufunc, operand_of(x1).astype(bool_), operand_of(x2).astype(bool_))


@stands_for(np.reciprocal)
def _reciprocal(x: Any) -> Traced:
    if values.is_exact(value := array_of(x)):
        raise Unsupported(f"`np.reciprocal` of {value.dtype} would round to an integer.", "write `1 / x`.")
    return 1 / value


def _as_number(x: Any) -> Traced:
    return value.astype(i8) if (value := operand_of(x)).dtype is bool_ else value


stands_for(np.logical_and)(_on_truths(np.bitwise_and))
stands_for(np.logical_or)(_on_truths(np.bitwise_or))
stands_for(np.logical_xor)(_on_truths(np.bitwise_xor))
stands_for(np.logical_not)(lambda x: ~operand_of(x).astype(bool_))
stands_for(np.positive)(lambda x: operand_of(x))
stands_for(np.square)(lambda x: _as_number(x) * _as_number(x))
stands_for(np.fabs)(lambda x: abs(_in_loop(np.fabs, x)[0]))
stands_for(np.degrees, np.rad2deg)(lambda x: _in_loop(np.degrees, x)[0] * (180 / math.pi))
stands_for(np.radians, np.deg2rad)(lambda x: _in_loop(np.radians, x)[0] * (math.pi / 180))
stands_for(np.float_power)(lambda x1, x2: compute(np.power, *_in_loop(np.float_power, x1, x2)))
stands_for(np.divmod)(lambda x1, x2: (compute(np.floor_divide, x1, x2), compute(np.remainder, x1, x2)))
if np.conjugate not in UFUNCS:
    stands_for(np.conjugate)(lambda x: _as_number(x))


def _outer(ufunc: np.ufunc) -> Function:
    def stand_in(A: Any, B: Any, *, dtype: Any = None) -> Any:
        a, b = array_of(A), array_of(B)
        return operations.compute(ufunc, (a.reshape((*a.shape, *[1] * b.ndim)), b), dtype=dtype)

    return stand_in


for _ufunc in {each for each in vars(np).values() if isinstance(each, np.ufunc)}:
    if _ufunc.nin == 2 and _ufunc.signature is None:
        stands_for(_ufunc.outer, form=Form.NEW)(_outer(_ufunc))
