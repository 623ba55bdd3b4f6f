"""A plan or a kernel as a C function: an object file and its header."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise.backends.cpu import jit
from lanewise.backends.cpu.target import Target
from lanewise.backends.cpu.writer import I32, I64, PTR, Type
from lanewise.backends.interface import Argument
from lanewise.export import header
from lanewise.export.bits import Bits, float_type
from lanewise.export.body import Body, Interface
from lanewise.export.code import Code, Module, Value
from lanewise.export.cpu import LinkedCpu
from lanewise.export.cuda import Cuda, Gpu
from lanewise.export.kernel import KernelBody
from lanewise.export.statuses import Status
from lanewise.ir import DType
from lanewise.runtime.kernels.specialization import Specialization
from lanewise.runtime.plan.steps import ArrayType, Plan


class Files(NamedTuple):
    object: bytes
    header: str


class Input(NamedTuple):
    """One of a call's run-time values."""

    name: str
    type: ArrayType | DType
    fixed: int | None = None
    """The bits of a scalar that is no parameter of the C function."""


class Function:
    """One export. `target` is the host's, and runs the kernels too unless there is a `gpu`."""

    def __init__(self, name: str, target: Target, gpu: Gpu | None, notes: Sequence[str]) -> None:
        self._name, self._target, self._gpu, self._notes = name, target, gpu, list(notes)
        self._module = Module(target.architecture)
        self._machine = LinkedCpu(self._module, target) if gpu is None else Cuda(self._module, gpu)
        self._code, self._parameters = Code(self._module), list[header.Parameter]()

    def of_plan(self, plan: Plan, interface: Interface, inputs: Sequence[Input], results: Sequence[str]) -> Files:
        """`results` has their names."""
        body, addresses, numbers = Body(plan, interface, self._machine), list[Value](), dict[int, Bits]()
        for k, (name, kind, fixed) in enumerate(inputs):
            if isinstance(kind, DType):
                numbers[k] = self._scalar(name, kind) if fixed is None else Bits.of(fixed)
            elif k in interface.arrays:
                role = "read and written" if k in plan.written else "read"
                addresses.append(self._array(name, kind.dtype, str(list(kind.shape)), role))
        for name, (_, _, kind) in zip(results, interface.results, strict=True):
            addresses.append(self._array(name, kind.dtype, str(list(kind.shape)), "a result"))
        body.write(self._code, self._code.record(addresses), numbers, self._stream())
        self._notes.append(f"A call takes {body.temporary_bytes:,} bytes for temporary arrays.")
        return self._finish()

    def of_kernel(
        self,
        specialization: Specialization,
        examples: Sequence[Argument],
        inputs: Sequence[Input],
        counts_groups: bool,
        is_private: bool,
    ) -> Files:
        code, body = self._code, KernelBody(specialization, examples, self._machine, is_private)
        given, imaginary = list[tuple[Value, Sequence[Value]] | Value](), list[Value]()
        for k, (name, kind, fixed) in enumerate(inputs):
            if isinstance(kind, DType):
                bits = self._scalar(name, kind) if fixed is None else Bits.of(fixed)
                real, *rest = bits.parts(kind.part.bits) if kind.is_complex else bits[:1]
                given.append(real)
                imaginary += rest
                continue
            role = "read and written" if k in specialization.written else "read"
            address = self._array(name, kind.dtype, f" with {len(kind.shape)} ax{'ei'[len(kind.shape) == 1]}s", role)
            own = self._parameters[-1].name
            shape: list[Value] = [self._size(f"{own}_{k}", f"{own}.shape[{k}]") for k in range(len(kind.shape))]
            given.append((address, shape + [2] * kind.dtype.is_complex))
        stem, unit = ("groups", "workgroups") if counts_groups else ("grid", "invocations")
        grid = [self._size(f"{stem}_{axis}", f"the {unit} along axis {k}") for k, axis in enumerate("xyz")]
        size = specialization.program.workgroup_size
        for axis in range(3) if counts_groups else ():
            grid[axis], has_wrapped = code.overflowing("mul", grid[axis], size[axis])
            grid[axis] = code.choose(has_wrapped, -1, grid[axis])
        if specialization.cooperates and not counts_groups:
            self._notes.append(f"The invocations work together, so the grid must be whole workgroups of {size}.")
        body.write(code, [*given, *imaginary], grid, self._stream())
        return self._finish()

    def _add(self, name: str, spelling: str, about: str) -> None:
        name = header.identifier(name, [each.name for each in self._parameters])
        self._parameters.append(header.Parameter(name, spelling, about))

    def _array(self, name: str, dtype: DType, shape: str, role: str) -> Value:
        self._add(name, header.pointer_type(dtype, role != "read"), f"{dtype}{shape}, {role}")
        return self._code.word(self._code.parameter(PTR))

    def _size(self, name: str, about: str) -> Value:
        self._add(name, "int64_t", about)
        return self._code.word(self._code.parameter())

    def _scalar(self, name: str, dtype: DType) -> Bits:
        code, dtype = self._code, dtype.concrete
        if dtype.is_complex:
            real, imag = (self._scalar(f"{name}_{part}", dtype.part).low for part in ("real", "imag"))
            return Bits.joined(real, imag, dtype.part.bits)
        is_bits = dtype.is_float and dtype.is_narrow
        self._add(name, header.scalar_type(dtype), f"the bits of one {dtype}" if is_bits else str(dtype))
        if dtype.is_float and not is_bits:
            return Bits(code.word(code.bitcast(code.parameter(float_type(dtype)), I64 if dtype.bits == 64 else I32)))
        return Bits(code.word(code.parameter(Type(f"i{dtype.bits}"))))

    def _stream(self) -> Value:
        if self._gpu is None:
            return 0
        self._add("stream", "void *", "a CUstream or a cudaStream_t, or NULL for the default stream")
        return self._code.word(self._code.parameter(PTR))

    def _finish(self) -> Files:
        self._code.define(self._name, self._code.status.value, I32, linkage="")
        if self._gpu is None:
            place = f"It runs on {self._target.cpu} and later processors, on LANEWISE_THREADS threads or all of them."
        else:
            place = f"It runs on an sm_{self._gpu.architecture} GPU, and the pointers are the device's."
        notes = [
            *self._notes,
            f"Arrays are dense, with the last axis fastest. {place}",
            f"It returns LANEWISE_{Status.OK.name}, or else another of the statuses above. Any thread may call it.",
        ]
        kernels = self._machine.kernels if isinstance(self._machine, LinkedCpu) else {}
        linked = jit.linkable_object(self._module.text(), kernels, self._target)
        return Files(linked, header.header(self._name, self._parameters, notes))
