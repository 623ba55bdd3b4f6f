"""From a recipe to a function with views, aliases and writes.

NumPy runs each statement as it is written, once for each call. One that NumPy refuses, or after which the answer could
depend on the order of a sum, is drawn again. The arithmetic is plain so that kernels repeat: aliasing is what varies.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from random import Random
from typing import Any

import numpy as np

from lanewise.ir.types import BY_NAME, as_dtype
from lanewise.testing.fuzz.arrays.calls import Calls
from lanewise.testing.fuzz.arrays.functions import Function
from lanewise.testing.fuzz.arrays.layouts import Shape, cut
from lanewise.testing.fuzz.cases import NOTHING, Recipe
from lanewise.testing.fuzz.dialects import Dialect

_LARGEST, _GRAIN = 2**16, 2**-4
"""Every value is a multiple of the grain, and no larger than this."""
_ATTEMPTS = 8


class _Redraw(Exception):
    """The statement has no one right answer."""


def build(recipe: Recipe, dialect: Dialect, kind: str) -> Function:
    """`kind` is "writes", "gradients", or "views" for a function without writes."""
    writer = _Writer(Random(recipe.launch), dialect, kind)
    with np.errstate(all="ignore"):
        for k, seed in enumerate(recipe.steps):
            if seed != NOTHING:
                writer.step(Random(seed), is_last=k == len(recipe.steps) - 1)
        return writer.finish(Random(recipe.launch[::-1]))


class _Writer:
    def __init__(self, rng: Random, dialect: Dialect, kind: str) -> None:
        self._rng, self._dialect, self._kind, self._features = rng, dialect, kind, {f"kind: {kind}"}
        self._is_smooth = kind == "gradients"
        self._calls = Calls(rng, dialect, self._is_smooth, self._features)
        self._statements: list[str] = []
        self._pool = [name for name in self._calls.calls[0].arguments if name != "s0"]
        self._arguments = list(self._pool)
        self._witnesses: list[str] = []
        """For each write to a temporary, a name through which it shows."""
        self._owes_a_write = kind == "writes" or (self._is_smooth and rng.random() < 0.8)
        self._rewind()
        if rng.random() < 0.35:  # Otherwise few writes in short functions would be to temporaries.
            form, feature = rng.choice([("{} * 2", "a map"), ("{}.copy()", "view: copy")])
            self._let(form.format(rng.choice(self._pool)), feature)

    def step(self, rng: Random, is_last: bool) -> None:
        self._rng = rng
        reads: dict[Callable[[str], None], float] = {
            self._slice: 3, self._view: 5, self._reshape: 2.5, self._element: 0.8, self._split: 0.5,
            self._map: 4, self._reduce: 0.7, self._product: 1.2, self._concatenate: 0.3,
        }  # fmt: skip
        writes: dict[Callable[[str], None], float] = {
            self._assign: 4, self._augment: 4, self._ufunc: 1.2, self._fill: 0.6, self._swap: 0.6, self._loop: 0.6,
        }  # fmt: skip
        if self._kind == "views":
            kinds = reads
        else:
            kinds = writes if is_last and self._owes_a_write else reads | writes
        for _ in range(_ATTEMPTS):
            (kind,) = rng.choices(list(kinds), list(kinds.values()))
            try:
                kind(self._pool[-1] if rng.random() < 0.6 else rng.choice(self._pool))
                return
            except (_Redraw, TypeError, ValueError, IndexError, OverflowError):
                self._rewind()

    def finish(self, rng: Random) -> Function:
        self._rng, temporaries = rng, self._pool[len(self._arguments) :]
        results = self._witnesses[-2:] + temporaries[-1:] * (not self._witnesses or rng.random() < 0.5)
        if rng.random() < 0.3 or (not results and self._kind != "writes"):
            results.append(rng.choice(self._pool))
        results, calls = list(dict.fromkeys(results)), self._calls.calls
        options = {"arrays": self._calls.arrays}
        if self._is_smooth:
            ways = ["vjp", "vjp, then new arguments"] + ["autograd"] * 4 * self._calls.on_tensors
            options["gradient"] = rng.choice(ways)
        elif results and rng.random() < 0.15:
            self._features.add("out= on the call")
            calls = self._calls.with_outs([self._value(name) for name in results])
        elif self._kind == "writes" and rng.random() < 0.02:
            self._refused(rng.choice(self._pool))
        return Function(self._statements, results, calls, frozenset(self._features), options)

    def _rewind(self) -> None:
        """Give each call's variables the values that they have after the statements so far."""
        self._scopes = [call.values() | {"np": np} for call in self._calls.calls]
        for scope in self._scopes:
            exec("\n".join(self._statements), scope)

    def _value(self, expression: str) -> Any:
        return eval(expression, self._scopes[0])

    def _shape(self, expression: str) -> Shape:
        return tuple(self._value(expression).shape)

    def _require(self, condition: str | bool) -> None:
        """Source must hold in every call."""
        if not all(eval(str(condition), scope) for scope in self._scopes):
            raise _Redraw

    def _is_at_hand(self, dtype: Any) -> bool:
        return self._dialect.fit(as_dtype(dtype)) is as_dtype(dtype)

    def _run(self, statement: str, *new: str) -> None:
        for scope in self._scopes:
            exec(statement, scope)
            for name in new or self._pool:
                if self._calls.on_tensors and isinstance(scope[name], np.generic):
                    raise _Redraw  # PyTorch has a tensor there, which can be written.
                x = np.asarray(scope[name], np.float64)
                if not ((abs(x) <= _LARGEST) & (x % _GRAIN == 0)).all() or not self._is_at_hand(scope[name].dtype):
                    raise _Redraw

    def _let(self, expression: str, feature: str, count: int = 1) -> None:
        names = [f"v{len(self._pool) - len(self._arguments) + k}" for k in range(count)]
        self._run(statement := f"{', '.join(names)} = {expression}", *names)
        self._statements.append(statement)
        self._pool += names
        self._features.add(feature)

    def _write(self, x: str, statement: str, feature: str, has_run: bool = False) -> None:
        if not has_run:
            self._run(statement)
        self._statements.append(statement)
        aliases, self._owes_a_write = self._aliases(x), False
        is_argument = bool(set(aliases) & set(self._arguments))
        self._features |= {f"write: {feature}", f"write to {'an argument' if is_argument else 'a temporary'}"}
        if len(aliases) > 1:
            self._features.add("write to an array with aliases")
        if not is_argument:
            self._witnesses.append(self._rng.choice(aliases[:1] + aliases))

    def _aliases(self, x: str) -> list[str]:
        scope, value = self._scopes[0], self._value(x)
        return [name for name in self._pool if name == x or np.may_share_memory(scope[name], value)]

    def _cut(self, count: int, extent: int) -> str:
        """A slice of `count` elements out of `extent`."""
        step = self._rng.choice([s for s in (1, 1, 1, 1, 1, 1, -1, 2, 2, -2, 3, -3) if (count - 1) * abs(s) < extent])
        if count == extent:
            return ":" if step > 0 else "::-1"
        room = extent - 1 - (count - 1) * abs(step)
        return cut(count, self._rng.choice([0, room, self._rng.randint(0, room)]), step)

    def _index(self, shape: Shape) -> str:
        rng, items = self._rng, []
        for n in shape:
            choices = [":", ":", ":", "1:", "1:", ":-1", ":-1", "1:-1", "::-1", "::2", "1::2"]
            if n:
                choices += [self._cut(rng.randint(1, n), n) for _ in range(2)]
                choices += [str(rng.randrange(-n, n)) for _ in range(3 if len(shape) > 1 else 1)]
            items.append(rng.choice(choices))
        if self._calls.on_tensors and not any(":" in item for item in items):
            items.append("...")  # An element is a view in PyTorch, and a copy in NumPy.
        elif items and items[0] == ":" and rng.random() < 0.4:
            items[0] = "..."
        if rng.random() < 0.06:
            items.insert(rng.randint(0, len(items)), "None")
        return ", ".join(items) or "..."

    def _fitting(self, shape: Shape, x: str) -> str:
        """A view that broadcasts to the shape. It often shares memory with `x`."""
        rng = self._rng
        y = rng.choice(self._aliases(x) if rng.random() < 0.35 else self._pool)
        y += ".T" * (len(self._shape(y)) == 2 and rng.random() < 0.15)
        extents, items = self._shape(y), []
        for k, extent in enumerate(extents, len(shape) - len(extents)):
            if k < 0:
                items.append(str(rng.randrange(extent)))
            else:
                items.append(self._cut(shape[k], extent) if extent >= shape[k] and rng.random() < 0.94 else ":1")
        view = f"{y}[{', '.join(items)}]" if set(items) - {":"} else y
        self._require(self._is_at_hand(np.result_type(self._value(x), self._value(view))))
        return view

    def _scalar(self, x: str) -> str:
        return self._rng.choice(["2", "2", "3"] + ["s0"] * (self._value(x).dtype.kind == "f"))

    def _operand(self, shape: Shape, x: str) -> str:
        return self._scalar(x) if self._rng.random() < 0.3 else self._fitting(shape, x)

    def _slice(self, x: str) -> None:
        self._let(f"{x}[{self._index(self._shape(x))}]", "view: an index")

    def _element(self, x: str) -> None:
        self._require(bool(self._shape(x)) and not self._calls.on_tensors)
        self._let(f"{x}[{', '.join(str(self._rng.randrange(n)) for n in self._shape(x))}]", "an element as a scalar")

    def _view(self, x: str) -> None:
        rng, rank, dtype = self._rng, len(self._shape(x)), self._value(x).dtype.name
        others = ["f32"] if self._calls.on_tensors else ["f32", "f64"] if self._is_smooth else ["f32", "f64", "i32"]
        other = BY_NAME[rng.choice(others)].numpy.name
        forms = [
            ("a second name", x),
            ("copy", f"{x}.copy()"),
            ("copy", f"{x}.copy()"),
            ("astype", f"{x}.astype(np.{rng.choice([dtype, other])})"),
            ("astype, copy=False", f"{x}.astype(np.{rng.choice([dtype, dtype, other])}, copy=False)"),
            ("flip", f"np.flip({x}{f', {rng.randrange(rank)}' if rank and rng.random() < 0.6 else ''})"),
        ]
        if rank > 1:
            forms += [("transpose", f"{x}.T")] * 2 + [("swapaxes", f"{x}.swapaxes({rng.randrange(rank - 1)}, -1)")]
            forms += [("transpose", f"{x}.transpose({rng.sample(range(rank), rank)})")] * (not self._calls.on_tensors)
        forms += [("squeeze", f"{x}.squeeze()")] * (3 if 1 in self._shape(x) else rng.random() < 0.3)
        feature, expression = rng.choice(forms)
        self._let(expression, f"view: {feature}")

    def _reshape(self, x: str) -> None:
        rng, size = self._rng, math.prod(self._shape(x))
        rows = rng.choice([n for n in (2, 3, 4, 6) if size % n == 0] or [1])
        forms = [("ravel", ""), ("reshape", "-1"), ("reshape", f"{rows}, {size // rows}")] * 2
        forms += [("reshape", str(self._shape(x)[::-1]))] + [("flatten", "")] * (not self._calls.on_tensors)
        method, shape = rng.choice(forms)
        is_view = np.may_share_memory(self._value(expression := f"{x}.{method}({shape})"), self._value(x))
        self._let(expression, f"view: {method} that {'shares' if is_view else 'copies'}")

    def _split(self, x: str) -> None:
        axis = self._rng.randrange(len(self._shape(x)))
        extent = self._shape(x)[axis]
        where = self._rng.choice([f"[{self._rng.randint(0, extent)}]"] + ["2"] * (extent % 2 == 0))
        self._let(f"np.split({x}, {where}, {axis})", "view: split", count=2)

    def _map(self, x: str) -> None:
        y = self._operand(self._shape(x), x)
        forms = [f"{x} + {y}"] * 8 + [f"{x} * {y}"] * 5 + [f"{x} - {y}", f"-{x}"]
        form = self._rng.choice([*forms, f"np.maximum({x}, {y})", f"np.where({x} > 0, {x}, {y})"])
        if self._is_smooth and "maximum" in form:
            self._require(f"np.all({x} != {y})")
        self._let(form, "a map")

    def _reduce(self, x: str) -> None:
        rng, method = self._rng, self._rng.choice(["sum", "sum", "sum", "max"])
        self._require(bool(self._shape(x)) and f"{x}.itemsize != 2 and abs({x}).sum(dtype=float) < {2**24 * _GRAIN}")
        axis = rng.choice([-1, -1, 0, None])
        if self._is_smooth and method == "max":
            self._require(f"np.all(({x} == {x}.max({axis}, keepdims=True)).sum({axis}) == 1)")
        self._let(f"{x}.{method}(axis={axis}, keepdims={rng.random() < 0.5})", "a reduction")

    def _factor(self, x: str, columns: int) -> str:
        y = self._fitting((self._shape(x)[-1], columns), x)
        self._require(f"{x}.ndim == {y}.ndim == 2 and {x}.dtype == {y}.dtype == np.float32")
        self._require(f"(abs({x}) @ abs({y})).max() < {2**24 * _GRAIN**2}")
        return y

    def _product(self, x: str) -> None:
        columns = self._rng.choice(self._shape(x))
        first, second = (f"({x} @ {self._factor(x, columns)})" for _ in range(2))
        y = self._operand(self._shape(first), x)
        forms = [(first, ""), (f"{y} + {first}", " with an epilogue"), (f"{first} * 2 - {second}", " with another")]
        expression, feature = self._rng.choice(forms)
        self._let(expression, f"a matrix product{feature}")

    def _concatenate(self, x: str) -> None:
        axis = self._rng.randrange(len(self._shape(x)))
        self._let(f"np.concatenate([{x}, {self._fitting(self._shape(x), x)}], {axis})", "concatenate")

    def _target(self, x: str, whole: float) -> str:
        return x if self._rng.random() < whole else f"{x}[{self._index(self._shape(x))}]"

    def _require_in_range(self, source: str, x: str) -> None:
        """NumPy leaves open what a float becomes in an integer type that is too small."""
        if (dtype := self._value(x).dtype).kind == "i":
            self._require(f"np.all(np.abs({source}) < {min(np.iinfo(dtype).max, _LARGEST)})")

    def _assign(self, x: str) -> None:
        rng, target = self._rng, f"{x}[{self._index(self._shape(x)) if self._rng.random() < 0.85 else '...'}]"
        shape = self._shape(target)
        source = self._operand(shape, x)
        if rng.random() < 0.25:
            source = f"{self._fitting(shape, x)} + {source}"
        elif rng.random() < 0.08:
            source = rng.choice(["0", "-1.5"])
        self._require_in_range(source, x)
        value = self._value(source)
        way = "a scalar" if not np.ndim(value) else "a broadcast value" if value.shape != shape else "an array"
        way = "another dtype" if np.ndim(value) and value.dtype != self._value(x).dtype else way
        way = "an overlapping value" if np.may_share_memory(value, self._value(target)) else way
        before = [np.array(eval(source, scope)) for scope in self._scopes]
        self._run(statement := f"{target} = {source}")
        for scope, due in zip(self._scopes, before, strict=True):
            # Along one axis, with unequal steps, NumPy can overwrite an element before it reads it.
            self._require(bool(np.all(eval(target, scope) == due.astype(scope[x].dtype))))
        self._write(x, statement, f"assignment of {way}", has_run=True)

    def _augment(self, x: str) -> None:
        rng, target = self._rng, self._target(x, whole=0.5)
        if self._value(x).dtype.kind == "i":
            rare = ["//", "%", "**", "<<", ">>", "&", "|", "^"] * 2
        else:
            rare = ["@"] + ([] if self._dialect.is_narrow else ["/", "/", "**"] + ["//", "%"] * (not self._is_smooth))
        operator = rng.choice(["+"] * 14 + ["*"] * 6 + ["-"] * 3 + rare)
        if operator == "@":
            target, source = x, self._factor(x, self._shape(x)[-1])
        elif operator == "+" and len(shape := self._shape(target)) == 2 and rng.random() < 0.25:
            left = self._fitting((shape[0], rng.choice(shape)), x)
            source = f"{left} @ {self._factor(left, shape[1])}"
        elif operator in "+-*&|^":
            source = self._operand(self._shape(target), x)
        else:
            source = "3" if operator == "%" else "2"
        # On a scalar the name is bound again, perhaps to another type.
        self._require(f"np.result_type({x}, {source}) == {x}.dtype or isinstance({x}, np.ndarray)")
        self._write(x, f"{target} {operator}= {source}", f"{operator}=")

    def _ufunc(self, x: str) -> None:
        target = self._target(x, whole=0.6)
        # Not `np.negative`, which NumPy 2.4 gets wrong in place on some strides.
        shape, name = self._shape(target), self._rng.choice(["add", "add", "add", "multiply", "subtract"])
        operands = [self._fitting(shape, x), self._operand(shape, x)]
        self._require(self._is_at_hand(np.result_type(*map(self._value, operands))))
        self._write(x, f"np.{name}({', '.join(operands)}, out={target})", "a ufunc's out=")

    def _fill(self, x: str) -> None:
        target, source = self._target(x, whole=0.5), self._operand((), x)
        self._require(f"isinstance({target}, np.ndarray)")
        self._require_in_range(source, x)
        self._write(x, f"{target}.fill({source})", "fill")

    def _swap(self, x: str) -> None:
        """Without a copy this is no swap, unless the two are scalars."""
        rng, shape = self._rng, self._shape(x)
        self._require(len(shape) > self._calls.on_tensors)
        axis = rng.randrange(len(shape))
        a, b = (f"{x}[{':, ' * axis}{k}]" for k in rng.sample(range(shape[axis]), 2))
        self._write(x, f"{a}, {b} = {b}, {a}{rng.choice(['', '.copy()'])}", "a swap")

    def _loop(self, x: str) -> None:
        rng, shape = self._rng, self._shape(x)
        count = min(shape[0] - 1, rng.choice([2, 2, 3]))
        self._require(count > 0)
        bodies = [f"{x}[i + 1] += {x}[i]", f"{x}[i] = {x}[i + 1] * 2", f"{x}[1:] += {x}[:-1]", f"{x}[i:] *= 2"]
        bodies.append(f"{x}[i] += {self._operand(shape[1:], x)}")
        self._write(x, f"for i in range({count}):\n    {rng.choice(bodies)}", "a loop")

    def _refused(self, x: str) -> None:
        """End with a write that NumPy refuses."""
        value = self._value(x)
        if value.ndim and value.size:
            forms = [f"{x}[{len(value)}] = 0", f"{x} += {x}[None]", f"{x}[...] = np.concatenate([{x}, {x}])"]
            forms += [f"{x} += 0.5", f"{x} /= 2"] if value.dtype.kind == "i" else [f"{x} &= 1"]
            self._statements.append(self._rng.choice(forms))
            self._features.add("write that NumPy refuses")
