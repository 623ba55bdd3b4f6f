"""`lw.Builder`: a program written out instruction by instruction."""

from __future__ import annotations

import linecache
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from numbers import Integral, Real
from typing import Any, TypeVar

from lanewise.errors import ArgumentError, Site
from lanewise.ir.emitter import Emitter
from lanewise.ir.instructions import ATOMICS, GROUP_OPS, SUBGROUP_OPS, UPDATES, VALUELESS
from lanewise.ir.nodes import (
    ACCESS_MODES,
    MATH_MODES,
    Access,
    Block,
    Buffer,
    Instr,
    MathMode,
    Parameter,
    Program,
    Space,
)
from lanewise.ir.operations import OPERATIONS
from lanewise.ir.tiles import tile_type
from lanewise.ir.types import DType, as_real_dtype
from lanewise.ir.unfinished import GuardingEmitter, guard, release

Indices = Instr | Sequence[Instr]
T = TypeVar("T")
_ON_ONE_TILE = ("tile_transpose", "tile_sum", "tile_min", "tile_max")


def as_workgroup_size(size: Any) -> tuple[int, int, int]:
    """A size or a tuple of up to three, padded with ones."""
    sizes = _whole_numbers(size, "workgroup_size")
    if not 1 <= len(sizes) <= 3 or min(sizes) < 1:
        raise ArgumentError(
            f"workgroup_size is {size!r}.", "pass one to three positive integers, such as 256 or (16, 16)."
        )
    x, y, z = (*sizes, 1, 1)[:3]
    return x, y, z


def as_math_mode(math: Any) -> MathMode:
    for mode in MATH_MODES:
        if isinstance(math, str) and math == mode:
            return mode
    raise ArgumentError(f"math is {math!r}.", f"pass one of {', '.join(map(repr, MATH_MODES))}.")


def _whole_numbers(value: Any, what: str) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, value if isinstance(value, tuple | list) else (value,)))
    except TypeError:
        raise ArgumentError(f"{what} is {value!r}.", "pass an integer or a tuple of integers.") from None


def _require(value: Any, kind: Any, fix: str) -> Any:
    if not isinstance(value, kind):
        raise ArgumentError(f"The builder was given {value!r}, of type {type(value).__name__}.", fix)
    return value


def _values(*values: Any) -> tuple[Instr, ...]:
    fix = "pass a value that the builder returned; make a number into one with b.const(1, lw.i32)."
    return tuple(_require(value, Instr, fix) for value in values)


def _indices(index: Any) -> Sequence[Any]:
    return index if isinstance(index, tuple | list) else (index,)


def _name(name: Any) -> str:
    return str(_require(name, str, "pass the name as a string."))


def _axis(axis: Any) -> Any:
    """NumPy's integers as Python's. The validator reports whatever else is no axis."""
    return int(axis) if isinstance(axis, Integral) and not isinstance(axis, bool) else axis


def _array(buffer: Any) -> Any:
    return _require(buffer, Buffer, "pass an array from b.buffer, b.shared or b.local.")


def _member(family: str, name: Any, members: frozenset[str]) -> str:
    if f"{family}_{name}" not in members:
        known = ", ".join(sorted(op.removeprefix(f"{family}_") for op in members))
        raise ArgumentError(f"There is no {family} called {name!r}.", f"pass one of {known}.")
    return f"{family}_{name}"


class Builder:
    """Builds a `Program`. It converts nothing and records ill-typed operations; `lw.validate` lists them.

    >>> b = lw.Builder("copy", workgroup_size=64)
    >>> x, out = b.buffer("x", lw.f32, access="read"), b.buffer("out", lw.f32, access="write")
    >>> i = b.global_id()
    >>> b.store(out, i, b.load(x, i))
    >>> lw.validate(b.finish())
    []
    """

    def __init__(self, name: str, workgroup_size: int | Sequence[int] = 256, math: MathMode = "accurate") -> None:
        self._name = _name(name)
        self._emitter = GuardingEmitter(as_workgroup_size(workgroup_size), as_math_mode(math))
        self._params: list[Buffer | Parameter] = []
        self._regions: tuple[str, ...] = ()
        self._body = self._emitter.block
        self._awaiting_else: Instr | None = None
        self._finished = False
        self._unentered: dict[object, int] = {}
        self._site = self._here().site

    def _here(self) -> Emitter:
        """The emitter, placed at the user's line."""
        if self._finished:
            raise ArgumentError("This builder has finished its program.", "make a new lw.Builder.")
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__") in (__name__, "contextlib"):
            frame = frame.f_back
        file, line = frame.f_code.co_filename, frame.f_lineno
        self._emitter.site = Site(file, line, linecache.getline(file, line), regions=self._regions)
        return self._emitter

    def buffer(self, name: str, dtype: DType, access: Access = "read_write", ndim: int = 1) -> Buffer:
        """Add an array parameter."""
        if not isinstance(access, str) or access not in ("read", "write", "read_write"):
            raise ArgumentError(f"access is {access!r}.", 'pass "read", "write" or "read_write".')
        rank = int(_require(ndim, Integral, "pass the number of axes as an integer."))
        buffer = Buffer(_name(name), as_real_dtype(dtype), rank, access, site=self._here().site)
        self._params.append(buffer)
        return buffer

    def scalar(self, name: str, dtype: DType) -> Instr:
        """Add a scalar parameter, and return its value."""
        emitter = self._here()
        param = Parameter(_name(name), as_real_dtype(dtype), emitter.site)
        self._params.append(param)
        value = guard(Instr("param", dtype=param.dtype, ref=param, site=emitter.site))
        # Ahead of any open block, so that the whole program can see it.
        self._body.insert(len(self._body) - (emitter.block is not self._body), value)
        return value

    def shared(self, name: str, dtype: DType, shape: int | Sequence[int], zeroed: bool = True) -> Buffer:
        """Add an array that a workgroup shares."""
        return self._allocate("shared", name, dtype, shape, zeroed)

    def local(self, name: str, dtype: DType, shape: int | Sequence[int], zeroed: bool = True) -> Buffer:
        """Add an array that each invocation has to itself."""
        return self._allocate("local", name, dtype, shape, zeroed)

    def _allocate(self, space: Space, name: str, dtype: DType, shape: Any, zeroed: bool) -> Buffer:
        emitter, extents = self._here(), _whole_numbers(shape, "shape")
        array = Buffer(
            _name(name),
            as_real_dtype(dtype),
            len(extents),
            "read_write",
            space,
            extents,
            bool(zeroed),
            emitter.site,
        )
        emitter.arrays.append(array)
        return array

    def const(self, value: float, dtype: DType) -> Instr:
        """A constant. An integer must fit its type; a float rounds."""
        dtype = as_real_dtype(dtype)
        value = value.item() if hasattr(value, "item") and getattr(value, "ndim", 1) == 0 else value
        _require(value, Real, "pass a Python number.")
        if not dtype.is_float and not (dtype.min <= value <= dtype.max and value == int(value)):
            raise ArgumentError(f"{value!r} does not fit {dtype}.", f"pass an integer from {dtype.min} to {dtype.max}.")
        return self._here().const(value, dtype)

    def op(self, name: str, *operands: Instr) -> Instr:
        """A scalar operation such as "add", or a collective such as "subgroup_sum" or "tile_sum"."""
        emitter, args = self._here(), _values(*operands)
        if _name(name) in OPERATIONS:
            return emitter.op(name, *args)
        if name in SUBGROUP_OPS | GROUP_OPS:
            return emitter.collective(name, *args)
        if name in _ON_ONE_TILE and len(args) == 1:
            return emitter.on_tile(name, *args)
        return emitter.emit("unknown", *args, attr=name)

    def select(self, condition: Instr, if_true: Instr, if_false: Instr) -> Instr:
        """One of two values. Both are computed."""
        return self.op("select", condition, if_true, if_false)

    def fma(self, a: Instr, b: Instr, c: Instr) -> Instr:
        return self.op("fma", a, b, c)

    def cast(self, value: Instr, dtype: DType) -> Instr:
        return self._here().emit("cast", *_values(value), dtype=as_real_dtype(dtype))

    def bitcast(self, value: Instr, dtype: DType) -> Instr:
        return self._here().emit("bitcast", *_values(value), dtype=as_real_dtype(dtype))

    def global_id(self, axis: int = 0) -> Instr:
        return self._here().position("global_id", _axis(axis))

    def local_id(self, axis: int = 0) -> Instr:
        return self._here().position("local_id", _axis(axis))

    def group_id(self, axis: int = 0) -> Instr:
        return self._here().position("group_id", _axis(axis))

    def group_count(self, axis: int = 0) -> Instr:
        return self._here().position("group_count", _axis(axis))

    def lane_id(self) -> Instr:
        return self._here().position("lane_id")

    def length(self, buffer: Buffer, axis: int = 0) -> Instr:
        """The extent of one axis."""
        return self._here().extent(_array(buffer), _axis(axis))

    def load(self, buffer: Buffer, index: Indices, fill: Instr | None = None, flat: bool = False) -> Instr:
        """An element. Outside the array it is `fill`, or an error. With `flat`, one index counts in row-major order."""
        if fill is None:
            return self._access("load", buffer, index, (), flat)
        return self._access("load_or", buffer, index, (fill,), flat)

    def store(
        self, buffer: Buffer, index: Indices, value: Instr, flat: bool = False, skip_outside: bool = False
    ) -> None:
        """Set an element. One outside the array is an error, or with `skip_outside` is left out."""
        self._access("store", buffer, index, (value,), flat, skip_outside)

    def atomic(self, name: str, buffer: Buffer, index: Indices, *operands: Instr, skip_outside: bool = False) -> Instr:
        """An atomic update such as "add" or "cas". It returns the old value, or 0 where it is skipped."""
        return self._access(_member("atomic", name, ATOMICS), buffer, index, operands, False, skip_outside)

    def update(
        self, name: str, buffer: Buffer, index: Indices, value: Instr, flat: bool = False, skip_outside: bool = False
    ) -> None:
        """`buffer[index] op= value` as one step, for an operation such as "add". It computes in the value's type."""
        self._access(_member("update", name, UPDATES - {"update_cas"}), buffer, index, (value,), flat, skip_outside)

    def _access(
        self, op: str, buffer: Buffer, index: Indices, operands: Sequence[Instr], flat: bool, skips: bool = False
    ) -> Instr:
        args = _values(*_indices(index), *operands)
        dtype, mode = _array(buffer).dtype, ACCESS_MODES[bool(flat), bool(skips)]
        return self._here().emit(op, *args, dtype=None if op in VALUELESS else dtype, attr=mode, ref=buffer)

    def tile_load(self, buffer: Buffer, corner: Indices, shape: Sequence[int], fill: Instr | None = None) -> Instr:
        """A tile of the array's last axes. Outside the array it is `fill`, or 0."""
        emitter, dtype = self._here(), _array(buffer).dtype
        args = _values(*_indices(corner), emitter.const(0, dtype) if fill is None else fill)
        return emitter.emit("tile_load", *args, dtype=tile_type(dtype, _whole_numbers(shape, "shape")), ref=buffer)

    def tile_store(self, buffer: Buffer, corner: Indices, tile: Instr, rows: Instr | None = None) -> None:
        limit = () if rows is None else (rows,)
        self._here().emit("tile_store", *_values(*_indices(corner), *limit, tile), ref=_array(buffer))

    def tile_dot(self, a: Instr, b: Instr, acc: Instr | None = None) -> Instr:
        """acc + a @ b."""
        return self._here().tile_dot(*_values(a, b, *([] if acc is None else [acc])))

    def tile_map(self, shape: Sequence[int], function: Callable[..., Instr], *tiles: Instr) -> Instr:
        """The tile of what `function` builds from an element of each of `tiles`. It may use `tile_index`."""
        emitter, operands = self._here(), _values(*tiles)
        extents = _whole_numbers(shape, "shape")
        return emitter.tile_map(extents, lambda: _values(function(*map(emitter.tile_get, operands)))[0])

    def tile_index(self, axis: int = 0) -> Instr:
        """In a `tile_map`, the element's place."""
        return self._here().position("tile_index", _axis(axis))

    def check(self, condition: Instr, message: str, fix: str) -> None:
        """Make the launch raise `ArgumentError` if an invocation gets here with `condition` false."""
        texts = tuple(_require(text, str, "pass the message and the fix as strings.") for text in (message, fix))
        self._here().emit("check", *_values(condition), attr=texts)

    def check_index(self, index: Instr, extent: Instr, name: str) -> None:
        """Make the launch raise `BoundsError` about `name` unless 0 <= index < extent."""
        self._here().emit("check_index", *_values(index, extent), attr=(_name(name), ""))

    def barrier(self) -> None:
        self._here().emit("barrier")

    def print(self, *items: object, sep: str = " ", end: str = "\n") -> None:
        """Print values and fixed text as Python does, once for each invocation. WebGPU prints nothing."""
        sep, end = (_require(text, str, "pass `sep` and `end` as strings.") for text in (sep, end))
        texts, values = [""], []
        for position, item in enumerate(items):
            texts[-1] += sep if position else ""
            if isinstance(item, Instr):
                values.append(item)
                texts.append("")
            else:
                texts[-1] += str(_require(item, str | Real, "print strings, numbers and the builder's values."))
        texts[-1] += end
        self._here().emit("print", *values, attr=tuple(texts))

    def var(self, initial: Instr, name: str | None = None) -> Instr:
        """A variable that a loop or a branch may change. Use it through `get` and `set`."""
        return self._here().var(_values(initial)[0], None if name is None else _name(name))

    def get(self, variable: Instr) -> Instr:
        return self._here().get(*_values(variable))

    def set(self, variable: Instr, value: Instr) -> None:
        self._here().set(*_values(variable, value))

    def _block(self, manager: AbstractContextManager[T]) -> AbstractContextManager[T]:
        """`manager`, remembered until it is entered: without `with`, its body would run unconditionally."""

        @contextmanager
        def entered() -> Iterator[T]:
            del self._unentered[manager]
            with manager as value:
                yield value

        self._unentered[manager] = self._here().site.line
        return entered()

    def if_(self, condition: Instr) -> AbstractContextManager[None]:
        """A block that runs where `condition` holds."""
        return self._block(self._if(condition))

    @contextmanager
    def _if(self, condition: Instr) -> Iterator[None]:
        branch = self._here().control("if", *_values(condition))
        with self._emitter.inside(branch.blocks[0]):
            yield
        self._awaiting_else = branch

    def else_(self) -> AbstractContextManager[None]:
        """The other arm of the `if_` that has just ended."""
        block: Block = self._here().block
        if not block or block[-1] is not self._awaiting_else:
            raise ArgumentError("else_() follows no if_().", "put it right after a `with b.if_(...)` block.")
        self._awaiting_else = None
        return self._block(self._emitter.inside(block[-1].blocks[1]))

    def loop(self) -> AbstractContextManager[None]:
        """A block that repeats until `break_`."""
        return self._block(self._emitter.inside(self._here().control("loop").blocks[0]))

    def for_(self, start: Instr, stop: Instr, step: Instr | None = None) -> AbstractContextManager[Instr]:
        """A loop over Python's `range`. It gives the counter."""
        return self._block(self._for(start, stop, step))

    @contextmanager
    def _for(self, start: Instr, stop: Instr, step: Instr | None) -> Iterator[Instr]:
        emitter = self._here()
        start, stop = _values(start, stop)
        if step is None:
            step = emitter.const(1, start.dtype or as_real_dtype("index"))
        counter = emitter.control("for", start, stop, *_values(step))
        with emitter.inside(counter.blocks[0]):
            yield counter

    def break_(self) -> None:
        self._here().emit("break")

    def continue_(self) -> None:
        self._here().emit("continue")

    @contextmanager
    def region(self, name: str) -> Iterator[None]:
        """Name the operation that the enclosed instructions come from."""
        outer, self._regions = self._regions, (*self._regions, _name(name))
        try:
            yield
        finally:
            self._regions = outer

    def finish(self) -> Program:
        """The program. The builder takes nothing more."""
        emitter = self._here()
        if emitter.block is not self._body:
            raise ArgumentError("finish() was called inside a block.", "call it after the `with` has ended.")
        if self._unentered:
            raise ArgumentError(
                f"The block made at line {min(self._unentered.values())} was never entered.",
                "put `with` before it, as in `with b.if_(condition):`, and indent its body.",
            )
        self._finished = True
        release(self._body)
        arrays = tuple(emitter.arrays)
        return Program(self._name, tuple(self._params), arrays, emitter.workgroup_size, self._body, self._site)
