"""The processor that code is generated for."""

from __future__ import annotations

import platform
from dataclasses import dataclass

from lanewise import options
from lanewise.errors import ArgumentError

_V2 = frozenset({"sse4.2", "popcnt"})
_V3 = _V2 | {"avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"}
_V4 = _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}


@dataclass(frozen=True)
class Target:
    """An architecture, and LLVM's names for a processor and its features."""

    architecture: str
    cpu: str
    features: frozenset[str] = frozenset()

    @property
    def width(self) -> int:
        """How many independent invocations run together: two registers of f32, to hide latency."""
        return 32 if self.has_mask_registers else 16 if "avx2" in self.features else 8

    @property
    def register_bytes(self) -> int:
        """The size of all the vector registers together. Each holds half of `width` f32."""
        return (32 if self.has_mask_registers or self.architecture == "aarch64" else 16) * self.width * 2

    @property
    def has_mask_registers(self) -> bool:
        return self.features >= _V4

    @property
    def converts_f16(self) -> bool:
        return "f16c" in self.features or self.architecture == "aarch64"

    def has_masked_access(self, bits: int) -> bool:
        """Whether one instruction loads or stores some of a run of elements of this size."""
        return self.has_mask_registers or ("avx2" in self.features and bits >= 32)

    def has_gather(self, bits: int) -> bool:
        """Whether LLVM keeps a gather or scatter whole, and does not write out a branch for each lane."""
        return self.has_mask_registers and bits >= 32


# LLVM ends the process on a processor name that it does not know, so only these are passed to it.
NAMED = {
    target.cpu: target
    for target in (
        Target("x86_64", "x86-64"),
        Target("x86_64", "x86-64-v2", _V2),
        Target("x86_64", "x86-64-v3", _V3),
        Target("x86_64", "x86-64-v4", _V4),
        Target("aarch64", "generic"),
    )
}


def host_architecture() -> str:
    machine = platform.machine().lower()
    return _ARCHITECTURES.get(machine, machine)


def requested() -> Target | None:
    """The target that LANEWISE_CPU names, if it is set."""
    name = options.cpu_target()
    if name is not None and name not in NAMED:
        raise ArgumentError(
            f"LANEWISE_CPU is {name!r}, which is not a processor that Lanewise knows.",
            f"set it to one of {', '.join(NAMED)}, or unset it to use this machine's.",
        )
    return None if name is None else NAMED[name]


def typical() -> Target:
    """A target for showing code, chosen without asking LLVM about the host."""
    architecture = host_architecture()
    return requested() or (NAMED["x86-64-v4"] if architecture == "x86_64" else Target(architecture, "generic"))
