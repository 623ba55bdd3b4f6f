"""The kernel behind `lw.Array.copy`. Kernels take arrays, so the array's module cannot import it."""

from __future__ import annotations

from lanewise import lang as lw
from lanewise.runtime.arrays.own import OwnArray
from lanewise.runtime.kernels.kernel import library_kernel


def copy_elements(source: lw.Value, target: lw.Value) -> None:
    i = lw.global_id()
    target.flat[i] = source.flat[i]


copy_kernel = OwnArray._copy_kernel = library_kernel(copy_elements)


@library_kernel
def fill_kernel(array: lw.Value, value: lw.Value) -> None:
    array.flat[lw.global_id()] = value
