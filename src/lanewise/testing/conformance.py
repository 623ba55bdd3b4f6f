"""Runs one op's known answers, oracle comparisons and laws on one backend."""

from __future__ import annotations

import copy
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from lanewise import options
from lanewise.ir import DType
from lanewise.ops.catalog.entries import Case, OpEntry
from lanewise.ops.catalog.laws import Law
from lanewise.ops.catalog.oracles import FORMATS, Array, dtype_of, widen
from lanewise.ops.catalog.registration import registry
from lanewise.testing.comparison import compare, describe, locate
from lanewise.testing.differences import Difference, differences, flush_subnormals, stand_in, with_underflow_undone

Kind = Literal["known answer", "oracle", "law"]


@dataclass(frozen=True)
class Failure:
    """One check that failed: its kind, what it was run on, and what went wrong."""

    kind: Kind
    case: str
    problem: str

    def __str__(self) -> str:
        return f"{self.kind}, {self.case}: {self.problem}"


@dataclass
class Report:
    """What conformance found for one op on one backend. It is true when every check passed."""

    id: str
    backend: str
    checks: dict[Kind, int] = field(default_factory=lambda: {"known answer": 0, "oracle": 0, "law": 0})
    worst_ulps: dict[str, float] = field(default_factory=dict)
    """The largest error seen, by the name of the result's float type."""
    failures: list[Failure] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        headline = f"{self.id} on {self.backend}: {len(self.failures)} of {sum(self.checks.values())} checks failed"
        return "\n  ".join([headline, *map(str, self.failures)])


def conform(op: str | OpEntry, backend: str | None = None, *, seed: int = 0) -> Report:
    """Test a registered op: its known answers, its oracle over its inputs, and its laws.

    An exception from the op is a failure too, and so is a write to anything but its results.

    >>> report = lw.conform("lanewise.nn.relu", "reference")
    >>> report.passed, report.failures
    (True, [])
    """
    entry = op if isinstance(op, OpEntry) else registry[op]
    backend = backend or options.backend() or "cpu"
    # A missing backend is the caller's error, not a fault in the op.
    run = _Run(entry, Report(entry.id, backend), differences(backend))
    with np.errstate(all="ignore"):
        for case in map(run.adapted, map(_copied, entry.cases)):
            run.check("known answer", case, partial(run.against_oracle, case))
        rng = np.random.default_rng([seed, zlib.crc32(entry.id.encode())])
        law_cases = 0
        for case in map(run.adapted, entry.inputs(rng) if entry.inputs else ()):
            law_cases += run.laws(case)
            run.check("oracle", case, partial(run.against_oracle, case))
        if not law_cases and not sum(map(run.laws, entry.cases)):
            run.report.failures += [Failure("law", law.name, "no dense case tests it") for law in entry.laws]
    return run.report


@dataclass
class _Run:
    """Each check gives what is wrong, or None."""

    entry: OpEntry
    report: Report
    differences: frozenset[Difference]

    def adapted(self, case: Case) -> Case:
        """The case without subnormals, if the device has none. That spoils a known answer, so the oracle gives it."""
        arrays = [_whole(each) for each in (*case.args, *case.kwargs.values()) if isinstance(each, np.ndarray)]
        if Difference.SUBNORMALS in self.differences and flush_subnormals(arrays):
            return replace(case, expected=None)
        return case

    def _lacks_a_type(self, case: Case) -> bool:
        values = (*case.args, *case.kwargs.values())
        dtypes = [dtype_of(each) if isinstance(each, np.ndarray) else each for each in values]
        return any(stand_in(each, self.differences) is not each for each in dtypes if isinstance(each, DType))

    def check(self, kind: Kind, case: Case, find_problem: Callable[[], str | None]) -> None:
        if self._lacks_a_type(case):
            return
        self.report.checks[kind] += 1
        try:
            problem = find_problem()
        except Exception as error:
            problem = f"raised {type(error).__name__}: {error}"
        if problem:
            keywords = "".join(f", {name}={describe([value])}" for name, value in case.kwargs.items())
            name = f"{case.label} ({describe(case.args)}{keywords})".lstrip()
            self.report.failures.append(Failure(kind, name, problem))

    def known_answer(self, case: Case) -> str | None:
        expected = _arrays(case.expected)
        if problem := self._compare(_arrays(self.entry.oracle(*case.args, **case.kwargs)), expected, case):
            return f"the oracle itself disagrees: {problem}"
        return self._call_and_compare(case, expected, None)

    def against_oracle(self, case: Case) -> str | None:
        if case.expected is not None:
            return self.known_answer(case)
        # Copied, because an oracle may return a view of an argument that the op then overwrites.
        expected = tuple(map(np.copy, _arrays(self.entry.oracle(*case.args, **case.kwargs))))
        scales: Any = (0,) * len(expected)
        if self.entry.tolerance.scale:
            deciding = case.args if self.entry.tolerance.by_operand else expected
            dtype = next((dtype for dtype in map(dtype_of, deciding) if dtype in FORMATS), None)
            keywords = {name: widen(value) for name, value in case.kwargs.items()}
            scales = _arrays(self.entry.tolerance.scale(dtype, *map(widen, case.args), **keywords))
        return self._call_and_compare(case, expected, scales * len(expected) if len(scales) == 1 else scales)

    def laws(self, case: Case) -> bool:
        """Test the laws if the case is dense: they are about values, and each new layout costs a compile."""
        arrays = [arg for arg in case.args if isinstance(arg, np.ndarray)]
        if case.out or not all(array.flags.c_contiguous for array in arrays):
            return False
        for law in self.entry.laws:
            self.check("law", case, partial(self._law, law, case))
        return True

    def _law(self, law: Law, case: Case) -> str | None:
        def op(*args: Any, **kwargs: Any) -> Any:
            results = self._call(copy.deepcopy(args) if self.entry.updates else args, {**case.kwargs, **kwargs})
            return results[0] if len(results) == 1 else results

        holds = np.asarray(law.holds(op, *case.args), bool)
        if holds.all():
            return None
        place = np.unravel_index(holds.argmin(), holds.shape)
        return f"{locate(place, holds.shape, case.args)} the law {law.name} does not hold"

    def _call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Array, ...]:
        returned = self.entry.function(*args, **kwargs, backend=self.report.backend)
        return _arrays(tuple(args[k] for k in self.entry.updates) or returned)

    def _call_and_compare(self, case: Case, expected: tuple[Array, ...], scales: Any) -> str | None:
        expected = tuple(map(self._in_device_types, expected))
        kwargs, outputs = dict(case.kwargs), [case.args[k] for k in self.entry.updates]
        if case.out:
            outputs = [case.out(like, *case.args) for like in expected[:1]]
            outputs += [np.ones_like(like) for like in expected[1:]]
            kwargs["out"] = outputs[0] if len(outputs) == 1 else tuple(outputs)
        arrays = [_whole(value) for value in (*case.args, *kwargs.values()) if isinstance(value, np.ndarray)]
        before, outputs_before = [array.tobytes() for array in arrays], [output.copy() for output in outputs]

        returned = self._call(case.args, kwargs)
        if case.out and any(result is not output for result, output in zip(returned, outputs, strict=True)):
            return "the op did not return `out`"
        got = tuple(map(np.copy, returned))
        for output, old in zip(outputs, outputs_before, strict=True):
            output[...] = old
        if [array.tobytes() for array in arrays] != before:
            return "the op wrote outside its results"
        return self._compare(got, expected, case, scales)

    def _in_device_types(self, array: Array) -> Array:
        dtype = dtype_of(array)
        return array.astype(stand_in(dtype, self.differences).numpy, copy=False) if dtype else array

    def _compare(self, got: Sequence[Array], expected: Sequence[Array], case: Case, scales: Any = None) -> str | None:
        """Without `scales` this is a known answer, which no scale excuses."""
        if len(got) != len(expected):
            return f"got {len(got)} results, expected {len(expected)}"
        for k, (result, right) in enumerate(zip(got, expected, strict=True)):
            dtype = dtype_of(right)
            if Difference.SUBNORMALS in self.differences:
                result = with_underflow_undone(result, right, case.args)
            ulps = self.entry.tolerance.ulps_for(dtype) if dtype else 0
            scale = scales[k] if scales else 0
            problem, worst = compare(result, right, case.args, ulps, scale, strict_ends=not scales)
            if dtype and dtype.is_float:
                self.report.worst_ulps[dtype.name] = max(worst, self.report.worst_ulps.get(dtype.name, 0))
            if problem:
                return f"result {k}: {problem}" if len(got) > 1 else problem
        return None


def _copied(case: Case) -> Case:
    """A case that an op may write to. A function among its arguments stays itself."""
    return copy.deepcopy(case, {id(arg): arg for arg in case.args if callable(arg)})


def _arrays(results: Any) -> tuple[Array, ...]:
    return tuple(map(np.asarray, results if isinstance(results, tuple) else (results,)))


def _whole(view: Array) -> Array:
    """The array that `view` was cut from."""
    while isinstance(view.base, np.ndarray):
        view = view.base
    return view
