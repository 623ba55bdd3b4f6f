"""What a GPU's architecture means for the code that is generated."""

from __future__ import annotations

from typing import NamedTuple

_SHARED_KIB = {70: 96, 72: 96, 75: 64, 80: 163, 87: 163, 90: 227, 100: 227, 103: 227, 110: 227}
_OTHERS_SHARED_KIB = 99


class Target(NamedTuple):
    architecture: int
    """A compute capability, such as 90."""
    shared_bytes: int
    """The most that a workgroup may have."""

    @classmethod
    def of(cls, architecture: int) -> Target:
        return cls(architecture, _SHARED_KIB.get(architecture, _OTHERS_SHARED_KIB) << 10)

    @property
    def has_tensor_cores(self) -> bool:
        """Whether it has `mma.sync` for bf16, `cp.async` and `mbarrier`."""
        return self.architecture >= 80

    @property
    def is_hopper(self) -> bool:
        """Only Hopper has `wgmma`. Its copy engine is used with that, and its bits are those of portable products."""
        return self.architecture == 90


HOPPER = Target.of(90)
