"""The errors that users see, and the source positions that they quote."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple


class Site(NamedTuple):
    """Where a piece of a program came from. Its public members are `file` and `line`."""

    file: str = "<unknown>"
    line: int = 0
    source: str = ""
    """The line's text. It is kept here so that rendering an error never opens a file."""
    column: int = 0
    width: int = 0
    """How many characters to underline. With 0, the whole line is."""
    function: str = ""
    caller: Site | None = None
    """The call that inlined `function`."""
    regions: tuple[str, ...] = ()
    """The enclosing regions' names, outermost first."""

    def quote(self) -> str:
        """Render the position, its line with a caret, and the calls that led there."""
        lines = [f"  --> {self.file}:{self.line}" + (f", in {self.function}" if self.function else "")]
        if text := self.source.strip():
            start = max(self.column - (len(self.source) - len(self.source.lstrip())), 0)
            before, marked = (text[:start], text[start : start + self.width]) if self.width else ("", text)
            gutter = " " * len(str(self.line))
            lines.append(f"  {self.line} | {text.replace(chr(9), ' ')}")
            lines.append(f"  {gutter} | {' ' * _cells(before)}{'^' * max(_cells(marked), 1)}")
        caller = self.caller
        while caller is not None:
            lines.append(f"  called from {caller.file}:{caller.line}, in {caller.function}")
            caller = caller.caller
        if self.regions:
            lines.append(f"  in region {' > '.join(self.regions)}")
        return "\n".join(lines)


def _cells(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


@dataclass(frozen=True)
class Diagnostic:
    """One fault in a program: a stable `code`, what is wrong, where, and what to do about it.

    Its public members are `code`, `message`, `fix`, `file` and `line`. As a string it quotes that line.

    >>> b = lw.Builder("mixed")
    >>> total = b.op("add", b.const(1, lw.i32), b.const(1, lw.f32))
    >>> [fault.code for fault in lw.validate(b.finish())]
    ['operand-mismatch']
    """

    code: str
    message: str
    fix: str
    site: Site

    @property
    def file(self) -> str:
        return self.site.file

    @property
    def line(self) -> int:
        return self.site.line

    def render(self, severity: str = "error") -> str:
        return f"{severity}[{self.code}]: {self.message}\n{self.site.quote()}\n  Fix: {self.fix}"

    def __str__(self) -> str:
        return self.render()


class Error(Exception):
    """The base of every error that a user can cause. Its text is its `message`, and then its `fix` after `Fix:`.

    >>> try:
    ...     lw.zeros(-1, lw.f32)
    ... except lw.Error as error:
    ...     print(error)
    -1 is not a shape.
    Fix: pass sizes that are integers, and not negative.
    """

    def __init__(self, message: str, fix: str) -> None:
        super().__init__(message, fix)
        self.message = message
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.message}\nFix: {self.fix}"


class CompileError(Error):
    """A kernel or program is not valid. `diagnostics` lists the faults.

    >>> @lw.kernel
    ... def middle(x):
    ...     x[0] = x[len(x) / 2]
    >>> try:
    ...     middle(np.ones(3), grid=1)
    ... except lw.CompileError as error:
    ...     print(error.diagnostics[0].code)
    bad-index
    """

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = list(diagnostics)
        super().__init__(self.diagnostics[0].message, self.diagnostics[0].fix)
        self.args = (self.diagnostics,)  # What pickle gives back to __init__.

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics))


class ArgumentError(Error, ValueError, TypeError):
    """A call's arguments are wrong. Nothing was written. It is also a `ValueError` and a `TypeError`.

    >>> try:
    ...     ops.residual_add(np.ones(2), np.ones(3))
    ... except lw.ArgumentError:
    ...     print("The shapes do not broadcast.")
    The shapes do not broadcast.
    """


def argument_error_and(built_in: type[Exception]) -> type[ArgumentError]:
    """An `ArgumentError` that Python's protocols take for `built_in`, and that tracebacks show by the public name."""
    members = {"__module__": __name__, "__reduce__": lambda error: (ArgumentError, error.args)}
    return type(ArgumentError.__name__, (ArgumentError, built_in), members)


class BackendError(Error):
    """A backend is missing, or its device cannot do what was asked.

    >>> try:
    ...     x = lw.zeros(3, lw.f32, backend="cuda")
    ... except lw.BackendError:  # Lanewise itself never falls back.
    ...     x = lw.zeros(3, lw.f32, backend="cpu")
    >>> x.tolist()
    [0.0, 0.0, 0.0]
    """


class BoundsError(Error, IndexError):
    """An index is outside its array. Its `diagnostic` has the line. It is also an `IndexError`.

    No memory outside the array was touched. The arrays that the call writes may be partly written.

    >>> @lw.kernel
    ... def differences(x, out):
    ...     i = lw.global_id()
    ...     out[i] = x[i] - x[i - 1]
    >>> try:
    ...     differences(np.ones(3), np.empty(3), grid=3)
    ... except lw.BoundsError as error:
    ...     print(error.message)
    The kernel reads `x[-1]`, outside `x`: its shape is (3,).
    """

    def __init__(self, diagnostic: Diagnostic) -> None:
        Error.__init__(self, diagnostic.message, diagnostic.fix)
        self.diagnostic = diagnostic
        self.args = (diagnostic,)  # What pickle gives back to __init__.

    def __str__(self) -> str:
        return str(self.diagnostic) if self.diagnostic.line else Error.__str__(self)


class SanitizerError(Error):
    """The debug backend found an out-of-bounds access, a race or a read of unset memory.

    Besides its `diagnostic` it has `notes`: a pair of a text and a place for each other access involved.

    >>> @lw.kernel
    ... def fill(x):
    ...     x[lw.global_id()] = 1
    >>> try:
    ...     fill(np.zeros(3), grid=4, backend="debug")
    ... except lw.SanitizerError as error:
    ...     print(error.diagnostic.code)
    out-of-bounds
    """

    def __init__(self, diagnostic: Diagnostic, notes: Iterable[tuple[str, Site]] = ()) -> None:
        Error.__init__(self, diagnostic.message, diagnostic.fix)
        self.diagnostic = diagnostic
        self.notes = list(notes)
        """The other places involved, each with what happened there."""
        self.args = (diagnostic, self.notes)  # What pickle gives back to __init__.

    def __str__(self) -> str:
        places = [(f"error[{self.diagnostic.code}]: {self.message}", self.diagnostic.site)]
        places += [(f"note: {text}", site) for text, site in self.notes]
        return "".join(f"{text}\n{site.quote()}\n" for text, site in places) + f"  Fix: {self.fix}"


class SanitizerBoundsError(SanitizerError, BoundsError):
    """An access outside its array on the debug backend, where it is a finding too."""


class InternalError(RuntimeError):
    """A fault in Lanewise itself. It is not an `Error`, so that it is never taken for the user's.

    >>> issubclass(lw.InternalError, lw.Error)
    False
    """

    def __str__(self) -> str:
        return f"{super().__str__()}\nThis is a bug in Lanewise, not in your program. Please report it."


class PerformanceWarning(UserWarning):
    """A kernel or a function is right, but far slower than its author probably meant.

    >>> import warnings
    >>> @lw.kernel
    ... def ramp(out):
    ...     out[lw.global_id()] = lw.sqrt(lw.global_id() / 3)  # This computes in f64.
    >>> with warnings.catch_warnings(record=True) as caught:
    ...     warnings.simplefilter("always")
    ...     ramp(np.empty(3, np.float32), grid=3)
    >>> caught[0].category is lw.PerformanceWarning
    True
    """
