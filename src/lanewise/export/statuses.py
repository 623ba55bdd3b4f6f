"""What native code returns. Headers name these numbers, so they never change."""

from __future__ import annotations

from enum import IntEnum

from lanewise.errors import ArgumentError


class Status(IntEnum):
    OK = 0
    OUT_OF_BOUNDS = 1
    OUT_OF_MEMORY = 2
    UNSUPPORTED_PROCESSOR = 3
    INVALID_ARGUMENT = 4
    OVERLAP = 5
    ARITHMETIC_ERROR = 6
    RAISED = 7
    DRIVER_ERROR = 8
    CAPTURING = 9


MESSAGES = {
    Status.OK: "success",
    Status.OUT_OF_BOUNDS: "an index was outside its array",
    Status.OUT_OF_MEMORY: "there was no memory for the temporary arrays",
    Status.UNSUPPORTED_PROCESSOR: "this processor cannot run the code",
    Status.INVALID_ARGUMENT: "a pointer, a size or a value is not one that the function takes",
    Status.OVERLAP: "an array that is written shares memory with another",
    Status.ARITHMETIC_ERROR: "a Python number was divided by zero, left its domain, or outgrew its type",
    Status.RAISED: "the function reached a raise statement, or an assertion failed",
    Status.DRIVER_ERROR: "the CUDA driver is missing, or one of its calls failed",
    Status.CAPTURING: "the function must wait for the GPU, which a graph capture cannot",
}


class NeedsPython(ArgumentError):
    """A plan has a step that native code cannot take."""

    def __init__(self, reason: str, fix: str) -> None:
        super().__init__(f"The function needs Python at each call, because {reason}.", fix)
        self.reason = reason
