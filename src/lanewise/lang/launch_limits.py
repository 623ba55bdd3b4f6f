"""What a compilation took for granted about a launch's integers, for the launch to check."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import Any

from lanewise.errors import ArgumentError, Site
from lanewise.ir import Buffer, DType, Instr, Parameter
from lanewise.ir.evaluate import fold
from lanewise.lang.intervals import Interval


def _is_users(site: Site) -> bool:
    return not site.file.startswith(os.path.dirname(os.path.dirname(__file__)) + os.sep)


class Limit:
    """An integer that the launch knows must lie in `allowed`, as it takes the type `dtype` at `site`.

    `steps` compute it, the last giving it, from constants and Python int arguments. Or it is one id or length.
    """

    def __init__(
        self, steps: Sequence[Instr], params: Sequence[Buffer | Parameter], allowed: Interval, dtype: DType, site: Site
    ) -> None:
        self.value, self.allowed, self.steps, self._dtype, self._site = steps[-1], allowed, steps, dtype, site
        self.inputs = [step for step in steps if step.ref is not None]
        self.positions = [params.index(step.ref) for step in self.inputs]
        """Of the parameters that it is computed from."""
        self.is_of_scalars = any(step.op == "param" for step in steps)
        self._number = functools.lru_cache(maxsize=64)(self._evaluate)

    def _evaluate(self, *words: int) -> int:
        known = {step: Instr("const", (), step.dtype, word) for step, word in zip(self.inputs, words, strict=True)}
        for step in self.steps:
            args = tuple(known[arg] for arg in step.args)
            if step.op == "powi":
                known[step] = Instr("const", (), step.dtype, pow(args[0].attr, args[1].attr, 2**64))
            elif step not in known:
                known[step] = Instr("const", (), step.dtype, fold(Instr(step.op, args, step.dtype))) if args else step
        return int(known[self.value].constant)

    def holds(self, *words: int) -> bool:
        """For the bits of the scalars at `positions`."""
        return self.allowed.low <= self._number(*words) <= self.allowed.high

    def require(self, *words: int) -> None:
        if not self.holds(*words):
            names = " and ".join(dict.fromkeys(f"`{step.ref.name}`" for step in self.inputs))
            what = names if self.value.op == "param" else f"An integer computed from {names}"
            self._refuse(what, self._number(*words))

    def __call__(self, *numbers: int) -> int:
        """`require`, as a step that gives the first of the scalars."""
        self.require(*(number % 2**64 for number in numbers))
        return numbers[0]

    def require_of_arguments(self, values: Sequence[Any]) -> None:
        """`values` has the bits of each scalar parameter, and a view for each array."""
        if self.is_of_scalars:
            self.require(*(values[k] for k in self.positions))
        elif self.positions and (size := values[self.positions[0]].shape[self.value.attr]) > self.allowed.high:
            self._refuse(f"A length of `{self.value.ref.name}`", size)

    def require_of_launch(self, values: Sequence[Any], grid: Sequence[int]) -> None:
        if not self.positions:
            if grid[self.value.attr] > self.allowed.high:
                self._refuse("The size of the grid", grid[self.value.attr])
        elif (
            not self.is_of_scalars and all(grid) and values[self.positions[0]].shape[self.value.attr] < self.allowed.low
        ):
            self._refuse(f"A length of `{self.value.ref.name}`", 0)

    def _refuse(self, what: str, number: int) -> None:
        site, dtype = self._site, self._dtype
        place = f" in `{site.source.strip()}` ({site.file}:{site.line})" if site.source and _is_users(site) else ""
        raise ArgumentError(
            f"{what} is {number}, which is out of range where it meets {dtype}{place}.",
            f"give the other values a type that holds it, as `lw.i64(...)` does, or wrap it on purpose with "
            f"`lw.cast(..., lw.{dtype})`.",
        )
