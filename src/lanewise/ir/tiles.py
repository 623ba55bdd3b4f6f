"""The types of tiles, and the rules on their shapes that the language and the validator share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise.ir import limits
from lanewise.ir.types import FLOAT8S, DType, as_dtype, bf16, bool_, f16, f32, i8, u8

Shape = tuple[int, ...]

SIDE = 16
"""Every side of a tile is a multiple of this, but for the 1 of a column."""
HOPPER_STEP = 16
"""How many products a tensor core of Hopper adds to a sum at once."""
BYTE_STEP = 32
"""The same for 8-bit integers. Only that instruction multiplies i8 by u8."""
LEAST_EXPONENTS = {f16: -14, bf16: -126}
"""Of a normal number, for the types whose portable products are Hopper's."""


@dataclass(frozen=True, eq=False, repr=False)
class TileType(DType):
    """The type of a value that a whole workgroup holds. It is no number: its kind is none of a scalar's."""

    element: DType
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.element.itemsize

    @property
    def rows(self) -> int:
        """A tile with one axis is a row."""
        return self.shape[0] if len(self.shape) == 2 else 1

    @property
    def columns(self) -> int:
        return self.shape[-1]

    @property
    def is_matrix(self) -> bool:
        return self.rows > 1 and self.columns > 1

    def __reduce__(self) -> tuple[Any, ...]:
        return tile_type, (self.element, self.shape)


_TYPES: dict[tuple[str, Shape], TileType] = {}


def tile_type(element: DType, shape: Shape) -> TileType:
    """There is one object for each, as for scalar types."""
    kind: Any = "t"
    made = TileType(f"{element}[{', '.join(map(str, shape))}]", kind, 64, element, shape)
    return _TYPES.setdefault((element.name, shape), made)


def shape_problem(shape: Shape) -> tuple[str, str] | None:
    """A message and a fix, if no tile has this shape."""
    sides = shape[:1] if shape[1:] == (1,) else shape
    if len(shape) not in (1, 2):
        return f"A tile has one or two axes, and the shape {shape} has {len(shape)}.", (
            "use (rows, columns), (rows, 1) or (columns,). Leading indices in the corner pick a slice of an array."
        )
    if len(shape) == 2 and shape[0] == 1:
        return f"A tile cannot have the shape {shape}.", f"write a row as ({max(shape[1], SIDE)},), which broadcasts."
    if any(side < SIDE or side % SIDE for side in sides):
        rounded = (*(max(side + -side % SIDE, SIDE) for side in sides), *shape[len(sides) :])
        return f"The sides of a tile are multiples of {SIDE}, and this one has the shape {shape}.", (
            f"use {rounded}. A tile may overhang its array."
        )
    if max(shape) > limits.TILE_SIDE or math.prod(shape) > limits.TILE_ELEMENTS:
        most = f"{limits.TILE_ELEMENTS:,} elements, and {limits.TILE_SIDE:,} on a side"
        return f"A tile of shape {shape} is too large: the limits are {most}.", "use a smaller one, in a loop."
    return None


def broadcast(shapes: Sequence[Shape]) -> Shape | None:
    """The shape to which these broadcast, as in NumPy. None if they do not."""
    rank = max(map(len, shapes))
    sides = [set(axis) - {1} or {1} for axis in zip(*((1,) * (rank - len(s)) + s for s in shapes), strict=True)]
    return tuple(map(max, sides)) if all(len(each) == 1 for each in sides) else None


def transposed(tile: TileType) -> TileType:
    """A row and a column are each other's."""
    shape = tile.shape[::-1] if tile.is_matrix else (tile.rows,) if tile.columns == 1 else (tile.columns, 1)
    return tile_type(tile.element, shape)


def reduced(tile: TileType) -> TileType:
    return tile_type(tile.element, (tile.rows, 1))


def product_problem(a: TileType, b: TileType, acc: TileType | None) -> tuple[str, str] | None:
    """A message and a fix, if `acc + a @ b` is no `tile_dot`."""
    if not (a.is_matrix and b.is_matrix):
        return f"`tile_dot` multiplies two matrices, and was given the shapes {a.shape} and {b.shape}.", (
            "load a vector as a matrix that overhangs its array, or write `(a * v).sum(axis=1, keepdims=True)`."
        )
    if a.columns != b.rows:
        fix = "transpose the second with `.T`." if a.columns == b.columns else "make those two sizes equal."
        return f"`tile_dot` cannot multiply {a.shape} by {b.shape}: {a.columns} columns meet {b.rows} rows.", fix
    x, y = a.element, b.element
    if bool_ in (x, y):
        return "`tile_dot` cannot multiply tiles of bool.", "cast them to a number type, as in `lw.i8(a)`."
    if x is not y and not (x in FLOAT8S and y in FLOAT8S) and not ({x, y} == {i8, u8} and a.columns % BYTE_STEP == 0):
        common = _common_type(x.concrete, y.concrete)
        fix = f"cast to their common type, with `lw.{common}(t)`."
        if common is f32 and (half := next((each for each in (x, y) if each in LEAST_EXPONENTS), None)):
            fix += f" For tensor cores, round with `lw.{half}(t)`: arithmetic on {half} tiles gives f32."
        return f"`tile_dot` needs operands of one type, and was given {x} and {y}.", fix
    if acc is not None and acc is not (result := product_type(a, b)):
        return f"This product is {result}, and the tile that it is added to is {acc}.", (
            f"start the sum as `lw.tile_zeros({result.shape}, lw.{result.element})`, and cast it at the end."
        )
    return None


def _common_type(x: DType, y: DType) -> DType:
    """It holds the values of both, if any type does."""
    narrower, wider = sorted((x, y), key=lambda each: each.bits)
    if narrower.bits == 8 and wider in LEAST_EXPONENTS:
        return wider
    x, y = (f16 if each in FLOAT8S else f32 if each is bf16 else each for each in (x, y))
    return as_dtype(np.promote_types(x.numpy, y.numpy))


def product_type(a: TileType, b: TileType) -> TileType:
    return tile_type(a.element.widened, (a.rows, b.columns))
