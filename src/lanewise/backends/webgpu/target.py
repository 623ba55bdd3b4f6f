"""What an adapter can do, as far as it shapes a shader."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from lanewise.analysis.facts import ALIGNMENT
from lanewise.backends.interface import Traits


@dataclass(frozen=True)
class Target(Traits):
    """Every backend's traits, and what only WGSL needs to know. The defaults are those of standard WebGPU."""

    has_atomics64: bool = False
    exact_halves: bool = False
    """Whether packing f16 rounds to nearest even, and keeps subnormals, infinities and NaN."""
    special_values: bool = False
    """Whether `exp2`, `log2` and `inverseSqrt` are right for zeros, infinities and NaN."""
    bindings: int = 8
    parameter_bytes: int = 65536
    nesting: int = 127
    jumps_nest: bool = False
    """Whether the driver puts what follows each `break` or `continue` in a block of its own."""
    cuts_loops: bool = False
    """Whether the driver ends long loops early. See `watchdog`."""
    inlines_uniforms: bool = False
    """Whether the driver may compile a shader again for the values of the uniforms that alone decide a branch."""
    vector_lanes: int = 1
    """The driver may round a workgroup up to a multiple of this, and keep a loop going for the lanes that it adds."""

    @cached_property
    def traits(self) -> Traits:
        """What is left for a program. Without subgroups, a shared word for each invocation stands in for them."""
        reserved = 0 if self.has_subgroups else 4 * self.largest_workgroup
        return replace(self, shared_bytes=self.shared_bytes - reserved)


STANDARD = Target(
    serial_workgroups=False,
    vector_bytes=ALIGNMENT,
    units=32,  # WebGPU does not say.
    shared_bytes=16384,
    shared_item_bytes=4,
    largest_workgroup=256,
    has_int64=False,
    has_float64=False,
    has_subgroups=False,
    has_subnormals=False,
    index_bits=32,
)
"""Standard WGSL, within the limits that every WebGPU device has."""
