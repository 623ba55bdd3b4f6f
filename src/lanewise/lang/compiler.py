"""Calls, and the two ways in: a whole kernel, and a function inlined into a program that a pass is making."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from types import BuiltinMethodType, FunctionType
from typing import Any

from lanewise.errors import CompileError, Diagnostic, InternalError
from lanewise.ir import Block, Buffer, DType, Emitter, Instr, Parameter, Program, limits, walk
from lanewise.ir.fragment import Fragment
from lanewise.ir.instructions import COLLECTIVES, POSITIONS, READERS, WRITERS
from lanewise.ir.nodes import MathMode
from lanewise.ir.types import index
from lanewise.lang import conversion, exits
from lanewise.lang.captures import Captures, cells_of
from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.counterparts import counterpart, library_of_function
from lanewise.lang.expressions import choose
from lanewise.lang.frame import Frame
from lanewise.lang.function import Func, Intrinsic, comptime, require_binding
from lanewise.lang.implicit_casts import check_implicit_casts, without_identity_casts
from lanewise.lang.indexing import access
from lanewise.lang.intrinsics.python import python_function
from lanewise.lang.joins import RESULT
from lanewise.lang.names import adopt, usable
from lanewise.lang.operators import at_compile_time
from lanewise.lang.records import Columns, Records
from lanewise.lang.sizes import Sizes
from lanewise.lang.statements import execute_all, return_
from lanewise.lang.structs.functions import struct_function
from lanewise.lang.structs.members import Super
from lanewise.lang.structs.objects import Struct, fields_in, new_origins
from lanewise.lang.structs.overloads import overloaded
from lanewise.lang.values import (
    ArrayValue,
    Complex,
    Scalar,
    Single,
    Value,
    as_number,
    describe,
    ir_type,
    is_complex,
    is_named,
    is_number,
    is_struct,
    known,
    type_of,
)
from lanewise.lang.views import as_view

Argument = Any
"""A `Buffer`, a `Parameter`, a compile-time value, or a tuple, an `Instance` or `Columns` of arguments."""


@dataclass(frozen=True)
class Instance:
    """A dataclass that is an argument."""

    kind: type
    fields: dict[str, Argument]


class Compiler(Context):
    def __init__(self, workgroup_size: tuple[int, int, int], math: MathMode) -> None:
        super().__init__(workgroup_size, math)
        self.frames: list[Frame] = []
        self.params: list[Buffer | Parameter] = []
        self._imaginary_parts: list[Parameter] = []

    def receive_all(self, arguments: dict[str, Argument]) -> dict[str, Value]:
        """The imaginary parts of scalars are the last parameters, so that each argument keeps its position."""
        received = {name: self._receive(argument, name) for name, argument in arguments.items()}
        self.params += self._imaginary_parts
        return received

    def _receive(self, argument: Argument, name: str) -> Value:
        if type(argument) is tuple or is_named(argument):
            elements = tuple(self._receive(element, name) for element in argument)
            if not is_named(argument):
                return elements
            return (
                argument
                if all(map(operator.is_, elements, argument))
                else argument._make(map(self._as_field, elements) if is_struct(argument) else elements)
            )
        if isinstance(argument, Instance | Columns):
            fields = {field: self._receive(each, f"{name}.{field}") for field, each in argument.fields.items()}
            if isinstance(argument, Columns):
                return Records(self, name, Columns(argument.ndim, fields))
            fields = {field: self._as_field(each) for field, each in fields.items()}
            return Struct(self, argument.kind, fields, new_origins(argument.kind, is_outside=True))
        if not isinstance(argument, Buffer | Parameter):
            return adopt(self, argument, name)
        argument.site = self.site
        if argument.dtype.is_complex:
            return self._receive_complex(argument)
        self.params.append(argument)
        if isinstance(argument, Buffer):
            return self._as_array(ArrayValue(argument))
        instr = self.emit("param", dtype=argument.dtype, ref=argument)
        return Scalar(instr, argument.dtype, is_python_int=argument.dtype is index)

    def _as_array(self, array: ArrayValue) -> ArrayValue:
        if array.axes:
            return array
        return Single(array.buffer, is_complex=array.is_complex, read=lambda: access(self, "load", array, ()))

    def _as_field(self, value: Value) -> Value:
        """An array with one axis is a view of itself, so that a short one, such as a position, acts as a vector."""
        return as_view(self, value) if type(value) is ArrayValue and value.axes == 1 and not value.is_complex else value

    def _receive_complex(self, argument: Buffer | Parameter) -> Value:
        part = argument.dtype.part
        if isinstance(argument, Buffer):
            self.params.append(buffer := replace(argument, dtype=part, ndim=argument.ndim + 1))
            return self._as_array(ArrayValue(buffer, is_complex=True))
        real, imag = replace(argument, dtype=part), replace(argument, name=f"{argument.name}.imag", dtype=part)
        self.params.append(real)
        self._imaginary_parts.append(imag)
        return Complex(*(Scalar(self.emit("param", dtype=part, ref=each), part) for each in (real, imag)))

    def call(self, callee: Value, /, *args: Value, **kwargs: Value) -> Value:
        if isinstance(callee, Func):
            return callee.invoke(self, self._bind(callee, args, kwargs))
        if isinstance(callee, DType):
            if len(args) != 1 or kwargs:
                raise Fault("bad-call", "A cast takes one value.", f"call it as `lw.{callee}(v)`.")
            return conversion.cast(self, as_number(args[0]), callee)
        if callee is super:
            return self._super(*args)
        intrinsic = callee
        if not isinstance(callee, Intrinsic):
            intrinsic = struct_function(self, callee, args)
            if intrinsic is None and (intrinsic := python_function(callee)) and callee is not len:
                args = tuple(map(as_number, args))
        if intrinsic is not None:
            try:
                return intrinsic.build(self, *args, **kwargs)
            except TypeError:
                # An option from another language, such as a mask, may be what the function does already.
                is_foreign = intrinsic is callee and kwargs.keys() - intrinsic.__signature__.parameters
                summary = (intrinsic.__doc__ or "").partition("\n")[0] if is_foreign else ""
                require_binding(intrinsic.__name__, intrinsic.__signature__, args, kwargs, summary)
                raise
        if isinstance(callee, BuiltinMethodType) and isinstance(callee.__self__, int | float | complex | str | tuple):
            return adopt(self, at_compile_time(callee, *known(args, "A method's argument"), **kwargs), "This")
        raise Fault("not-callable", f"A kernel cannot call {describe(callee)}.", _instead_of(callee))

    def _super(self, *args: Value) -> Super:
        frame = self.frames[-1]
        function = frame.function.function
        cells = cells_of(function)
        if not args and "__class__" in cells and function.__code__.co_argcount:
            args = cells["__class__"].cell_contents, usable(frame.variables[function.__code__.co_varnames[0]])
        if len(args) != 2:
            raise Fault("bad-call", "`super()` works only in a struct's method.", "call the function by its name.")
        return Super(*args)

    @property
    def variables(self) -> dict[Any, Value]:
        return self.frames[-1].variables

    def choose(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        return choose(self.frames[-1], conversion.truth(self, condition), lambda: if_true, lambda: if_false)

    def overloaded(self, name: str, *operands: Value) -> Value:
        return overloaded(self, name, *operands)

    def _bind(self, function: Func, args: Sequence[Value], kwargs: dict[str, Value]) -> dict[str, Value]:
        code, names = function.function.__code__, function.signature.parameters
        if len(args) == code.co_argcount == len(names) and not (kwargs or function.pins):
            return dict(zip(names, args, strict=True))  # The usual call, for which `bind` is slow.
        given = require_binding(function.__name__, function.signature, args, kwargs).arguments
        arguments = {}
        for name, parameter in function.signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                raise Fault("unsupported-syntax", f"`{function.__name__}` takes `**{name}`.", "name each parameter.")
            default = () if parameter.default is parameter.empty else parameter.default
            arguments[name] = given[name] if name in given else adopt(self, default, name)
            if function.pins.get(name) is comptime:
                known(arguments[name], f"`{name}` of `{function.__name__}`")
        return arguments

    def run(self, function: Func, arguments: dict[str, Value], is_kernel: bool = False) -> Value:
        if len(self.frames) > limits.NESTED_CALLS:
            raise Fault(
                "calls-too-deep",
                f"Calling `{function.__name__}` goes past the limit of {limits.NESTED_CALLS} nested calls.",
                "helpers are inlined, so recursion must end at compile time. Use a loop.",
            )
        tree, site, math = function.source.tree, self.site, self.math
        # A chain of calls shows the user's lines only.
        caller = self.frames[-1] if self.frames else None
        call = None if caller is None else caller.call if caller.function.is_library else site
        frame = Frame(self, function, arguments | fields_in(caller.variables if caller else {}), call)
        frame.is_kernel = is_kernel
        for name, pin in function.pins.items():
            if isinstance(pin, DType) and name in arguments and not isinstance(arguments[name], ArrayValue | tuple):
                frame.pins[name] = pin
                frame.variables[name] = conversion.pinned(self, arguments[name], pin)

        def body() -> None:
            execute_all(frame, tree.body)
            if frame.is_live:
                return_(frame, None)

        self.frames.append(frame)
        self.math = function.math or math
        block: Block = []
        with self.inside(block):
            frame.at(tree)
            frame.scope(frame.returns, body)
        self.block += exits.resolve(self, block) if frame.has_exits else block
        self.frames.pop()
        self.site, self.math = site, math
        if caller is not None and frame.is_live:
            caller.variables.update(fields_in(frame.variables))
        return usable(frame.variables[RESULT]) if frame.is_live else None

    @property
    def in_library(self) -> bool:
        return not self.frames or self.frames[-1].function.is_library

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Turn a fault into a `CompileError` at the place that was being compiled."""
        try:
            yield
        except Fault as fault:
            raise CompileError([Diagnostic(fault.code, fault.message, fault.fix, self.site)]) from None
        except RecursionError:
            message = "This nests more deeply than Python can follow."
            fix = "split it into several statements."
            raise CompileError([Diagnostic("nesting-too-deep", message, fix, self.site)]) from None

    def finish(self, results: Sequence[Instr] = ()) -> tuple[Block, list[Instr]]:
        """What was emitted, after the constants that it and `results` use, and what stands for `results` in it."""
        used = {*results, *(arg for instr in walk(self.block) for arg in instr.args)}
        body = [constant for constant in self.constants.values() if constant in used] + self.block
        self.captures.limits = check_implicit_casts(self, body, self.params)
        return body, without_identity_casts(body, results)


def _instead_of(callee: Any) -> str:
    if library_of_function(callee):
        if fix := counterpart(getattr(callee, "__name__", "")):
            return fix
    elif isinstance(callee, FunctionType):
        return f"decorate `{callee.__name__}` with @lw.func."
    if isinstance(callee, type) and callee.__module__ != "builtins" and not library_of_function(callee):
        return f"make `{callee.__name__}` a dataclass or a named tuple."
    return "call a @lw.func, or one of Lanewise's own functions, such as `lw.exp`. Do other work before the launch."


def compile_kernel(
    function: Func,
    arguments: dict[str, Argument],
    workgroup_size: tuple[int, int, int],
    shown_as: Func | None = None,
    given: Sequence[Any] = (),
) -> tuple[Program, Captures]:
    """The program for these arguments, whose buffers and parameters become its own, in order.

    A template's program takes its name and place from the user's function, `shown_as`. `given` has a launch's value
    for each parameter. Views that act as values need the shapes.
    """
    shown_as = shown_as or function
    ctx = Compiler(workgroup_size, function.math or "accurate")
    site = ctx.site = shown_as.source.site(shown_as.source.tree, None, ())
    ctx.captures.sizes = Sizes(ctx.params, given)
    with ctx.reporting():
        ctx.run(function, ctx.receive_all(arguments), is_kernel=True)
        rest, ctx.block = ctx.block, []
        ctx.captures.sizes.emit_checks(ctx)
        ctx.block += rest
        body, _ = ctx.finish()
    _set_access_modes(ctx.params, body)
    return Program(shown_as.__name__, tuple(ctx.params), tuple(ctx.arrays), workgroup_size, body, site), ctx.captures


def compile_fragment(function: Func, arguments: dict[str, Argument], math: MathMode) -> tuple[Fragment, bool, Captures]:
    """A function of scalars for these arguments, and whether it gives a tuple."""
    ctx = Compiler((1, 1, 1), math)
    site = ctx.site = function.source.site(function.source.tree, None, ())
    ctx.open_loops = 1  # It may be copied into a loop, where a local array must be zeroed each time.
    with ctx.reporting():
        given = function.invoke(ctx, ctx.receive_all(arguments))
        numbers, pairs = list[Value](), list[int]()
        for each in given if isinstance(given, tuple) else (given,):
            pairs += [len(numbers)] if is_complex(each) else []
            numbers += conversion.parts_of(each) if is_complex(each) else [each]
        if not numbers or not all(map(is_number, numbers)):
            raise Fault("wrong-kind", "This function does not give numbers.", "return a number, or a tuple of numbers.")
        dtypes = [ir_type(type_of(number)) for number in numbers]
        results = [ctx.cast(conversion.operand(ctx, n, t), t.concrete) for n, t in zip(numbers, dtypes, strict=True)]
        _require_self_contained(ctx)
        body, results = ctx.finish(results)
    program = Program(function.__name__, tuple(ctx.params), tuple(ctx.arrays), (1, 1, 1), body, site)
    return Fragment(program, tuple(results), pairs=tuple(pairs)), isinstance(given, tuple), ctx.captures


def _require_self_contained(ctx: Compiler) -> None:
    for instr in walk(ctx.block):
        if instr.op in POSITIONS | COLLECTIVES or (isinstance(instr.ref, Buffer) and instr.ref.space == "shared"):
            ctx.site = instr.site
            raise Fault(
                "wrong-kind",
                "A function of elements has no position in a grid, and no workgroup to work with.",
                "pass the position in as an array, or write a @lw.kernel.",
            )


def _set_access_modes(params: Sequence[Buffer | Parameter], body: Block) -> None:
    accesses = [instr for instr in walk(body) if isinstance(instr.ref, Buffer)]
    read = {instr.ref for instr in accesses if instr.op in READERS}
    written = {instr.ref for instr in accesses if instr.op in WRITERS}
    for param in params:
        if isinstance(param, Buffer):
            param.access = "read" if param not in written else "read_write" if param in read else "write"


def inline(emitter: Emitter, function: Func, operands: Sequence[Instr]) -> Instr:
    """Compile a prelude function into `emitter`, at its current block and site."""
    ctx = Compiler(emitter.workgroup_size, emitter.math)
    ctx.site = emitter.site
    try:
        result = ctx.call(function, *(Scalar(instr, instr.type) for instr in operands))
        instr = conversion.operand(ctx, result, ir_type(type_of(result)))
    except Fault as fault:
        raise InternalError(f"The prelude's `{function.__name__}` failed: {fault.message}") from fault
    [instr] = without_identity_casts(ctx.block, [instr])
    emitter.block += [*ctx.constants.values(), *ctx.block]
    emitter.arrays += ctx.arrays
    return instr
