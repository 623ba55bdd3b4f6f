"""`lanewise run`."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from numpy.typing import NDArray

from lanewise import options
from lanewise.cli.array_files import read_array, saving
from lanewise.cli.programs import Dump, File, read_program
from lanewise.errors import ArgumentError
from lanewise.ir import Buffer, Parameter, Program, numerics
from lanewise.ir.text.literals import read_literal
from lanewise.runtime.arrays.host import host_empty
from lanewise.runtime.kernels.kernel import kernel

Shape = tuple[int, ...]


def run(
    file: File,
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME=VALUE]...", help="A .npy file for each array, and a number for each scalar."),
    ] = None,
    grid: Annotated[str | None, typer.Option(metavar="N[,N[,N]]", help="Run exactly this many invocations.")] = None,
    groups: Annotated[str | None, typer.Option(metavar="G[,G[,G]]", help="Run this many whole workgroups.")] = None,
    backend: Annotated[
        str | None, typer.Option(metavar="NAME", help="The default is LANEWISE_BACKEND, or cpu.")
    ] = None,
    zeros: Annotated[
        list[str] | None, typer.Option(metavar="NAME=SHAPE", help="Start an output as zeros of a shape such as 8,4.")
    ] = None,
    save: Annotated[
        list[str] | None, typer.Option(metavar="NAME=FILE", help="Save an output here, and leave its own file alone.")
    ] = None,
    dump: Dump = False,
) -> None:
    """Run a program on .npy files. Each array that it writes is saved to that array's file."""
    if (grid is None) == (groups is None):
        raise ArgumentError(
            f"The launch has {'neither' if grid is None else 'both'} of --grid and --groups.",
            "pass --grid N for N invocations, or --groups G for G whole workgroups.",
        )
    invocations = None if grid is None else _sizes(grid, "--grid")
    workgroups = None if groups is None else _sizes(groups, "--groups")
    program = read_program(file)
    launch = kernel(program)
    call = _Call(program, arguments or (), zeros or (), save or (), invocations)
    if file != "-" and _resolved(file) in call.outputs:
        raise ArgumentError(f"An output would replace the program, {file}.", "save it to a .npy file.")
    with saving(call.outputs), options.dumping(dump):
        launch(*call.values, grid=invocations, groups=workgroups, backend=backend)
    for line in call.summary:
        print(line)


class _Call:
    """A launch's values from the words of a command, and where its results go."""

    def __init__(
        self, program: Program, words: Sequence[str], zeros: Sequence[str], save: Sequence[str], grid: Shape | None
    ) -> None:
        written = [buffer for buffer in program.buffers if buffer.access != "read"]
        self._grid = grid
        self._given = _by_name(words, program.params, "parameter")
        self._shapes = _by_name(zeros, written, "output")
        self._files: dict[Path, NDArray[Any]] = {}
        """Each file is read once, so that parameters which name one file share their memory."""
        if missing := [param for param in program.params if param.name not in self._given]:
            examples = (f"{p.name}={'FILE.npy' if isinstance(p, Buffer) else 'NUMBER'}" for p in missing)
            raise ArgumentError(
                f"Nothing was given for {', '.join(f'`{param.name}`' for param in missing)}.",
                f"add {' '.join(examples)}.",
            )
        # Outputs that start as zeros come last, to see whether another argument has their file.
        values = {p: self._value(p) for p in sorted(program.params, key=lambda p: p.name in self._shapes)}
        self.values = [values[param] for param in program.params]
        self.outputs: dict[Path, NDArray[Any]] = {}
        self.summary: list[str] = []
        places = self._given | _by_name(save, written, "output")
        for buffer in written:
            self._keep(buffer, values[buffer], places[buffer.name])

    def _value(self, param: Buffer | Parameter) -> Any:
        text = self._given[param.name]
        if isinstance(param, Buffer):
            return self._array(param, Path(text))
        try:
            return numerics.decode(read_literal(text, param.dtype), param.dtype)
        except ArgumentError as error:
            raise ArgumentError(f"`{param.name}` is a scalar. {error.message}", error.fix) from None

    def _array(self, buffer: Buffer, path: Path) -> NDArray[Any]:
        key = _resolved(path)
        if buffer.name in self._shapes:
            if key in self._files:
                raise ArgumentError(
                    f"`{buffer.name}` starts as zeros, but {path} is another argument too.",
                    "give it a file of its own.",
                )
            array = _zeros(buffer, _sizes(self._shapes[buffer.name], "--zeros") if buffer.ndim else ())
            old = read_array(path, buffer.dtype) if os.path.exists(key) else array
            if (old.shape, old.dtype) != (array.shape, array.dtype):
                raise ArgumentError(
                    f"{path} holds {old.dtype} {old.shape}, which would be lost to {array.dtype} {array.shape}.",
                    f"name another file for `{buffer.name}`, or delete this one.",
                )
            self._files[key] = array
        elif key not in self._files:
            is_new = buffer.access != "read" and not os.path.exists(key)
            self._files[key] = self._new(buffer, path) if is_new else read_array(path, buffer.dtype)
        return self._files[key]

    def _new(self, buffer: Buffer, path: Path) -> NDArray[Any]:
        if buffer.access == "write" and self._grid is not None and len(self._grid) == buffer.ndim:
            return _zeros(buffer, self._grid[::-1])  # The grid's axis 0 varies fastest, as an array's last does.
        raise ArgumentError(
            f"{path} does not exist, so `{buffer.name}` has no shape.",
            f"check the file's name, or start it as zeros with --zeros {buffer.name}=SHAPE.",
        )

    def _keep(self, buffer: Buffer, array: NDArray[Any], place: str) -> None:
        path = _resolved(place)
        if self._files.get(path, array) is not array or self.outputs.setdefault(path, array) is not array:
            raise ArgumentError(
                f"Saving `{buffer.name}` to {place} would replace another argument.", "give it a file of its own."
            )
        self.summary.append(f"{buffer.name}: saved {buffer.dtype.concrete} {array.shape} to {place}")


def _zeros(buffer: Buffer, shape: Shape) -> NDArray[Any]:
    return host_empty(shape, buffer.dtype.numpy, zeroed=True)


def _resolved(path: str | Path) -> Path:
    """With links followed, so that saving replaces the file and not the link to it."""
    return Path(os.path.realpath(path))


def _sizes(text: str, option: str) -> Shape:
    parts = [part.strip() for part in re.split("[,x]", text.strip("() ").removesuffix(","))]
    # A leading zero is refused because it is most likely from 1,000, which must not pass for the sizes 1 and 0.
    if not all(re.fullmatch("0|[1-9][0-9]{0,18}", part) for part in parts):
        raise ArgumentError(f"{option} has the size {text!r}.", "write whole numbers, such as 1000 or 640,480.")
    return tuple(map(int, parts))


def _by_name(words: Sequence[str], params: Sequence[Buffer | Parameter], what: str) -> dict[str, str]:
    """Split each NAME=VALUE. Either side may have `=` in it, so the longest name that fits is taken."""
    names = [param.name for param in params]
    found: dict[str, str] = {}
    for word in words:
        name = max((name for name in names if word.startswith(f"{name}=")), key=len, default=None)
        if name is None:
            fix = f"write NAME=VALUE with one of {', '.join(names)}." if names else f"remove it: there is no {what}."
            raise ArgumentError(f"{word!r} names no {what} of the program.", fix)
        if name in found:
            raise ArgumentError(f"`{name}` is given twice.", "give it once.")
        found[name] = word[len(name) + 1 :]
    return found
