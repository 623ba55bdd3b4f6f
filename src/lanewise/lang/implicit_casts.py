"""Where an `index` or a Python int takes a narrower type unasked: proved harmless, left to the launch, or refused.

An `index` beside a u32 has two readings. In one it wraps to u32, and in the other all is computed exactly. The
program is compiled in the first, and is refused if anything in it could tell the two apart.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile

from lanewise.analysis.reachability import reached
from lanewise.ir import OPERATIONS, Block, Buffer, DType, Emitter, Instr, Parameter, walk
from lanewise.ir.instructions import UPDATES
from lanewise.ir.operations import COMPARISONS
from lanewise.ir.sizes import is_power_of_two
from lanewise.ir.types import bool_, i32, index, u32, u64
from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.conversion import literal_overflow
from lanewise.lang.intervals import OF_THE_GRID, Interval, Intervals, hull, values_of
from lanewise.lang.launch_limits import Limit

_SUMS_AND_PRODUCTS = frozenset({"add", "sub", "mul", "neg", "bit_or", "bit_xor"})
_MODULAR = _SUMS_AND_PRODUCTS | {"bit_and", "bit_not", "select", "get"} | {
    f"{scope}_{name}" for scope in ("group", "subgroup") for name in ("sum", "scan")
}  # fmt: skip
"""The low bits of their results depend on the low bits of their operands alone."""
_MODULAR_IN_THE_FIRST = frozenset({"shl", "powi", "subgroup_shuffle", "group_broadcast"})
_32_BITS = hull(map(values_of, (i32, u32)))


def check_implicit_casts(ctx: Context, body: Block, params: Sequence[Buffer | Parameter]) -> list[Limit]:
    """Raise a `Fault`, or give what each launch must check."""
    return _Checker(ctx, body, params).run() if ctx.implicit_casts or ctx.narrowed_sums else []


def without_identity_casts(body: Block, results: Sequence[Instr]) -> list[Instr]:
    """Remove the casts that only said which reading is meant, and give what stands for `results` then."""
    same: dict[Instr, Instr] = {}

    def clean(block: Block) -> None:
        for instr in block:
            if same:
                instr.args = tuple([same.get(arg, arg) for arg in instr.args])
            if instr.op == "cast" and instr.args[0].dtype is instr.dtype:
                same[instr] = instr.args[0]
            for inner in instr.blocks:
                clean(inner)
        block[:] = [instr for instr in block if instr not in same]

    clean(body)
    return [same.get(result, result) for result in results]


class _Checker:
    def __init__(self, ctx: Context, body: Block, params: Sequence[Buffer | Parameter]) -> None:
        self._ctx, self._body, self._params = ctx, body, params
        self._intervals = intervals = Intervals(body, ctx.workgroup_size)
        self._small = Intervals(body, ctx.workgroup_size, small=True)
        self._users: dict[Instr, list[Instr]] = defaultdict(list)
        self._at_launch: dict[Instr, int] = {}
        """The integers that follow from constants and Python int arguments, numbered in order."""
        for instr in intervals.instructions:
            for arg in intervals.operands(instr) if instr.op == "get" else instr.args:
                self._users[arg].append(instr)
            is_given = instr.op == "const" or (instr.op == "param" and instr.dtype is index)
            follows = instr.op in OPERATIONS and instr.dtype in (index, bool_)
            if is_given or (follows and all(arg in self._at_launch for arg in instr.args)):
                self._at_launch[instr] = len(self._at_launch)
        self._unconditional = set(takewhile(lambda instr: not _may_return(instr), body))
        self._limits: dict[tuple[Instr, Interval], Limit] = {}

    def run(self) -> list[Limit]:
        mixed = []
        for cast in self._intervals.instructions:
            role = self._ctx.implicit_casts.get(cast)
            if role == "operand" and not self._is_python_int(cast.args[0]):
                mixed.append(cast)
            elif role:
                self._require_python_ints_to_fit(cast, values_of(cast.type), is_result=role == "result")
            elif (
                cast.op in UPDATES
                and cast.value.dtype is index
                and cast.ref.dtype.is_integer
                and cast.ref.dtype.bits < 64
            ):
                allowed = hull(map(values_of, (cast.ref.dtype, i32)))
                if cast.ref.dtype.bits < 32 and cast.op in ("update_add", "update_sub"):
                    allowed = _terms_that_can_fit(cast.ref.dtype, values_of(cast.ref.dtype))
                self._require_python_ints_to_fit(cast, allowed, is_term=True)
            elif cast in self._ctx.narrowed_sums:
                self._require_literals_that_can_fit(cast, self._ctx.narrowed_sums[cast])
        if self._telling_apart(mixed, self._intervals):
            filled = Intervals(self._body, self._ctx.workgroup_size, small=True, least_extent=1)
            if culprit := self._telling_apart(mixed, filled):
                self._ctx.site = culprit.site
                raise _needs_cast(culprit.type)
            for cast in mixed:
                if self._telling_apart([cast], self._intervals):
                    self._require_small(cast, least_extent=int(bool(self._telling_apart([cast], self._small))))
        for cast in mixed:
            if (
                cast.type.is_signed
                and self._may_multiply_up(cast)
                and self._telling_apart([cast], self._intervals, False)
            ):
                self._check_when_reached(cast, values_of(cast.type))
        return list(self._limits.values())

    def _may_multiply_up(self, cast: Instr) -> bool:
        """Whether a loop multiplies what it casts. Unlike a counter, that can outgrow 32 bits in a few turns."""
        intervals = self._intervals
        products = (each for each in intervals.behind([cast.value]) if each.op in ("mul", "shl", "powi"))
        return any(each.dtype is index and each in intervals.behind(each.args) for each in products)

    def _require_literals_that_can_fit(self, total: Instr, dtype: DType) -> None:
        """Such a sum may wrap, as in NumPy. But a Python int with which it always would is a mistake, there as here."""
        for term, other in zip(total.args, reversed(total.args), strict=True):
            allowed = _terms_that_can_fit(dtype, self._intervals[other])
            if term.op == "const" and not self._intervals[term].within(allowed):
                self._ctx.site = total.site
                raise literal_overflow(term.constant, dtype)

    def _is_python_int(self, value: Instr) -> bool:
        """Whether it is a literal, an argument or a choice of those, which take the other operand's type."""
        nothing = Interval(1, 0)
        return all(each in self._at_launch for each, _ in self._intervals.strays(value, nothing, self._at_launch))

    def _limit(self, value: Instr, allowed: Interval, cast: Instr) -> None:
        if (value, allowed) not in self._limits:
            steps = self._steps_to(value)
            self._limits[value, allowed] = Limit(steps, self._params, allowed, _type_of(cast), cast.site)

    def _steps_to(self, value: Instr) -> list[Instr]:
        needed = reached([value], lambda step: step.args)
        return sorted(needed, key=lambda step: self._at_launch.get(step, 0))

    def _may_be_guarded(self, value: Instr) -> bool:
        """Whether it is a Python int, and the kernel compares an argument that it comes from with another."""
        arguments = {each for each in self._intervals.behind([value]) if each.op == "param"}
        tests = (each for each in self._at_launch if each.op in COMPARISONS)
        return self._is_python_int(value) and any(not arguments.isdisjoint(self._steps_to(test)) for test in tests)

    def _check_when_reached(self, cast: Instr, allowed: Interval) -> None:
        """The launch cannot tell whether a guard keeps the value from getting here, so the kernel tests it."""
        emitter, dtype, value = Emitter(self._ctx.workgroup_size), _type_of(cast), cast.value
        emitter.site = cast.site
        for op, end in (("ge", max(allowed.low, index.min)), ("le", min(allowed.high, index.max))):
            emitter.require(
                emitter.op(op, value, emitter.const(end)),
                f"A Python int is out of range where it meets {dtype}.",
                f"give the other values a type that holds it, or wrap it on purpose with `lw.cast(..., lw.{dtype})`.",
            )
        blocks = [self._body, *(block for instr in self._intervals.instructions for block in instr.blocks)]
        block = next(block for block in blocks if cast in block)
        block[block.index(cast) : block.index(cast)] = emitter.block

    def _require_python_ints_to_fit(
        self, cast: Instr, allowed: Interval, is_result: bool = False, is_term: bool = False
    ) -> None:
        source, dtype = cast.value, _type_of(cast)
        # A kernel that tests the value may well keep a marker such as -1 from getting here.
        is_tested = any(user.op in COMPARISONS for user in self._users[source])
        if (source.op == "get" or cast not in self._unconditional) and self._may_be_guarded(source):
            self._check_when_reached(cast, allowed)
            return
        pending, seen = [(source, allowed, not is_term)], set()
        while pending:
            value, allowed, is_unchanged = pending.pop()
            for stray in self._intervals.strays(value, allowed, self._at_launch):
                instr, allowed = stray
                if stray in seen:
                    continue
                seen.add(stray)
                if instr.op == "const":
                    if is_unchanged and not is_tested:
                        self._ctx.site = cast.site
                        raise literal_overflow(instr.constant, dtype)
                elif instr in self._at_launch:
                    self._limit(instr, allowed, cast)
                elif dtype.bits <= 32:
                    pending += ((*each, False) for each in self._terms(instr, allowed, dtype, is_result))

    def _terms(
        self, instr: Instr, allowed: Interval, dtype: DType, is_result: bool
    ) -> Iterator[tuple[Instr, Interval]]:
        """As in NumPy, a Python int must fit the type of the arithmetic that it is part of."""
        wider = hull((allowed, values_of(i32)))
        if instr.op in ("floor_div", "shr") and is_result:
            yield instr.args[0], wider
        elif instr.op in _SUMS_AND_PRODUCTS:
            for term, other in zip(instr.args, reversed(instr.args), strict=True):
                if (
                    not is_result
                    and instr.op in ("add", "sub")
                    and dtype.bits < 32
                    and self._small[other].within(allowed)
                ):
                    yield term, _terms_that_can_fit(dtype, allowed)
                elif is_result or self._small[other].within(_32_BITS):
                    yield term, allowed if is_result else wider

    def _require_small(self, cast: Instr, least_extent: int) -> None:
        for instr in self._intervals.behind([cast]):
            if instr.op == "extent":
                self._limit(instr, Interval(least_extent, i32.max), cast)
            elif instr.op in OF_THE_GRID or (instr.op == "param" and instr.dtype is index):
                self._limit(instr, values_of(i32), cast)

    def _spread(self, starts: Iterable[Instr], carries: Callable[[Instr, Instr], bool]) -> dict[Instr, Instr]:
        """The values that are reached from `starts`, each with the start that it was reached from."""
        found = {start: start for start in starts}
        pending = list(reversed(found))
        while pending:
            value = pending.pop()
            for user in self._users[value]:
                if user not in found and carries(value, user):
                    found[user] = found[value]
                    pending.append(user)
        return found

    def _telling_apart(self, casts: Sequence[Instr], intervals: Intervals, trusts_loops: bool = True) -> Instr | None:
        """An instruction whose two readings may differ, and whose result is used in a way that shows it."""

        def stays_exact(value: Instr, user: Instr) -> bool:
            # `^` is how a hash takes in an id: what comes of it is bits, and no longer a position.
            is_operand = user.op not in ("shl", "shr", "rotl", "rotr") or value is user.args[0]
            return is_operand and user.dtype is value.dtype and user.op not in ("cast", "bit_xor", "var")

        def may_wrap(instr: Instr) -> bool:
            if instr not in intervals.unwrapped:
                return False
            exact = intervals.unwrapped[instr]
            if instr.dtype is u64:  # Neither reading has room above it.
                return exact is not None and exact.low < 0
            if instr.type.is_signed:  # A Python int that a loop has made is trusted, as an i32's own sums are.
                return exact is not None and (not trusts_loops or (index.min < exact.low and exact.high < index.max))
            return True

        exact = self._spread((cast for cast in casts if not cast.type.is_signed), stays_exact)
        suspects = [*exact, *(cast for cast in casts if cast.type.is_signed)]
        differing = self._spread(filter(may_wrap, suspects), _keeps_low_bits)
        # A mask drops the high bits, unless it may have some itself.
        masks = {each for each in differing if each.op == "bit_and" and not set(each.args) <= differing.keys()}
        differing = self._spread(
            filter(may_wrap, suspects), lambda value, user: user not in masks and _keeps_low_bits(value, user)
        )
        for value, origin in differing.items():
            if not all(_keeps_low_bits(value, user) or _drops_high_bits(value, user) for user in self._users[value]):
                return origin
        return None


def _terms_that_can_fit(dtype: DType, other: Interval) -> Interval:
    """The numbers whose sum with some `other`, or whose difference from one, is a `dtype`."""
    most = max(abs(end + sign * each) for end in values_of(dtype) for each in other for sign in (1, -1))
    most = dtype.max - dtype.min if other.within(values_of(dtype)) else most
    return Interval(-most, most)


def _may_return(instr: Instr) -> bool:
    return any(each.op == "return" for each in walk([instr]))


def _type_of(cast: Instr) -> DType:
    """The type that a cast gives, or that an update such as `x[k] += n` stores."""
    return cast.dtype or cast.ref.dtype


def _keeps_low_bits(value: Instr, user: Instr) -> bool:
    return user.op in _MODULAR or (user.op in _MODULAR_IN_THE_FIRST and value not in user.args[1:])


def _drops_high_bits(value: Instr, user: Instr) -> bool:
    if user.op == "cast":
        return user.type.is_integer and user.type.bits <= value.type.bits
    if user.op == "mod":
        return is_power_of_two(user.args[1].constant)
    if user.op in UPDATES and user.op != "update_cas":
        return user.op.removeprefix("update_") in _MODULAR
    # An index is of another type, so an access has this as the value that it stores.
    return user.op in ("var", "set", "bitcast") or user.ref is not None


def _needs_cast(dtype: DType) -> Fault:
    return Fault(
        "mixed-signedness" if not dtype.is_signed else "needs-cast",
        f"An id, a length or a counter meets {dtype} here. The result may not fit {dtype}, "
        "and it is used where wrapping would show.",
        f"cast the {dtype} with `lw.index(...)` to be exact, or the other operand with `lw.{dtype}(...)` to wrap.",
    )
