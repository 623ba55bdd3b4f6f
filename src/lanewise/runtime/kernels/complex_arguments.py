"""A kernel's complex arguments as its program takes them.

An array is one of floats with one more axis, of size 2. A scalar leaves its real part in its own place, and the
imaginary parts come after all the other arguments.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from lanewise.backends.interface import Argument, View
from lanewise.ir import DType
from lanewise.runtime.call.signature import ArrayKind, ContainerKind, Kind

ComplexScalars = tuple[tuple[int, int], ...]
"""The position of each, and the number of bits in a part."""


def complex_scalars(kinds: Sequence[Kind]) -> ComplexScalars:
    found = enumerate(_run_time(kinds))
    return tuple((k, kind.part.bits) for k, kind in found if isinstance(kind, DType) and kind.is_complex)


def _run_time(kinds: Sequence[Kind]) -> Iterator[ArrayKind | DType]:
    for kind in kinds:
        if isinstance(kind, tuple | ContainerKind):
            yield from _run_time(kind if isinstance(kind, tuple) else kind.items)
        elif isinstance(kind, ArrayKind | DType):
            yield kind


def as_reals(values: Sequence[Argument], scalars: ComplexScalars) -> list[Argument]:
    reals = [_as_pairs(each) if isinstance(each, View) and each.dtype.is_complex else each for each in values]
    for k, bits in scalars:
        whole = values[k]
        assert isinstance(whole, int)
        imag, reals[k] = divmod(whole, 1 << bits)
        reals.append(imag)
    return reals


def _as_pairs(view: View) -> View:
    strides = (*(2 * stride for stride in view.strides), 1)
    return replace(view, dtype=view.dtype.part, shape=(*view.shape, 2), strides=strides)


def split_words(words: Sequence[str], scalars: ComplexScalars) -> list[str]:
    """`as_reals`, for the expressions of a replay."""
    split = [*words, *(f"({words[k]} >> {bits})" for k, bits in scalars)]
    for k, bits in scalars:
        split[k] = f"({words[k]} & {(1 << bits) - 1})"
    return split
