"""What a target cannot do, refused by name before any shader is compiled."""

from __future__ import annotations

from pathlib import PurePath

from lanewise.analysis.control import ControlEffects
from lanewise.backends.webgpu.shader_interface import ShaderInterface
from lanewise.backends.webgpu.target import STANDARD, Target
from lanewise.errors import BackendError
from lanewise.ir import Buffer, DType, Instr, Program, walk
from lanewise.ir.instructions import ATOMICS
from lanewise.ir.types import f64, i64, u64

_LONGEST_ARRAY = 65535


def _owner(target: Target) -> str:
    return "standard WebGPU" if target is STANDARD else "this WebGPU adapter"


def _stored_type(instr: Instr) -> DType | None:
    is_argument = isinstance(instr.ref, Buffer) and instr.ref.space == "global" and instr.args
    return instr.ref.dtype.concrete if is_argument else None


def check_types(program: Program, target: Target) -> None:
    """Refuse a lowered program whose types the target lacks. It names an array if one is at fault, or else a line."""
    features = {i64: target.has_int64, u64: target.has_int64, f64: target.has_float64}
    instrs = list(walk(program.body))
    uses = [(_stored_type(instr), instr) for instr in instrs] + [(instr.dtype, instr) for instr in instrs[::-1]]
    for dtype, instr in uses:
        if dtype not in features:
            continue
        if not features[dtype]:
            lacking, feature = str(dtype), "shader-f64" if dtype is f64 else "shader-int64"
        elif instr.op in ATOMICS and not target.has_atomics64:
            lacking, feature = "64-bit atomics", "shader-int64-atomic-all-ops"
        else:
            continue
        line = f" at {PurePath(instr.site.file).name}:{instr.site.line}" if instr.site.line else ""
        raise BackendError(
            f"{program.name} needs {lacking}{f' for `{instr.ref.name}`' if instr.ref else line}, "
            f"and {_owner(target)} lacks the feature {feature}.",
            f"use {'f32' if dtype is f64 else 'i32 or u32'} there, or another backend.",
        )


def check_sizes(interface: ShaderInterface, shared_bytes: int, depth: int, target: Target) -> None:
    if target.jumps_nest:
        depth += max(map(len, ControlEffects(interface.program.body).jumps.values()), default=0)
    needs = (
        (
            interface.threads,
            target.largest_workgroup,
            "invocations in a workgroup",
            "maxComputeInvocationsPerWorkgroup",
            "use a smaller workgroup.",
        ),
        (
            shared_bytes,
            target.shared_bytes,
            "bytes of shared memory",
            "maxComputeWorkgroupStorageSize",
            "use smaller shared arrays. Each element takes at least 4 bytes.",
        ),
        (
            len(interface.bindings),
            target.bindings,
            "buffers",
            "maxStorageBuffersPerShaderStage",
            "pass fewer arrays, or views of one array, which count once.",
        ),
        (
            4 * len(interface.fields),
            target.parameter_bytes,
            "bytes of scalars and sizes",
            "maxUniformBufferBindingSize",
            "pass fewer arguments.",
        ),
        (
            max((array.size for array in interface.program.arrays), default=0) if target is STANDARD else 0,
            _LONGEST_ARRAY,
            "elements in a local array",
            "Chromium's array count",
            "use a smaller one.",
        ),
        (depth, target.nesting, "nested blocks", "its nesting depth", "nest loops and branches less deeply."),
    )
    for needed, limit, what, name, fix in needs:
        if needed > limit:
            raise BackendError(
                f"{interface.program.name} needs {needed:,} {what}, and {_owner(target)} allows {limit:,} ({name}).",
                fix,
            )
