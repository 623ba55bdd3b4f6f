"""A running sum for kernels, whose error does not grow with the number of terms."""

from __future__ import annotations

from lanewise import lang as lw


@lw.func
def add_compensated(total: lw.Value, lost: lw.Value, term: lw.Value) -> lw.Value:
    """Kahan's step: the new total, and what it rounded away, which joins the next term."""
    term += lost
    after = total + term
    if total.dtype.is_float:
        lost = lw.select(lw.isfinite(after), term - (after - total), 0.0)
    return after, lost
