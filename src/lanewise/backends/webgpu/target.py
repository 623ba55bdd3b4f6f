"""What an adapter can do, as far as it shapes a shader."""

from __future__ import annotations

from typing import NamedTuple


class Target(NamedTuple):
    """The defaults are standard WGSL, within the limits that every WebGPU device has."""

    int64: bool = False
    float64: bool = False
    atomics64: bool = False
    subgroups: bool = False
    """Whether each run of 32 invocations is one of the adapter's subgroups."""
    fused_fma: bool = True
    subnormals: bool = False
    """Whether f32 arithmetic keeps them."""
    exact_halves: bool = False
    """Whether packing f16 rounds to nearest even, and keeps subnormals, infinities and NaN."""
    special_values: bool = False
    """Whether `exp2`, `log2` and `inverseSqrt` are right for zeros, infinities and NaN."""
    workgroup_size: int = 256
    shared_bytes: int = 16384
    bindings: int = 8
    parameter_bytes: int = 65536
    nesting: int = 127
    jumps_nest: bool = False
    """Whether the driver puts what follows each `break` or `continue` in a block of its own."""
    cuts_loops: bool = False
    """Whether the driver ends long loops early. See `watchdog`."""
    vector_lanes: int = 1
    """The driver may round a workgroup up to a multiple of this, and keep a loop going for the lanes that it adds."""


STANDARD = Target()
