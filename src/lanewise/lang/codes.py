"""The faults that the kernel language finds before there is a program to validate."""

from __future__ import annotations

CODES = {
    "no-source": "Python kept no source text for the function.",
    "unsupported-syntax": "The statement or expression is not part of the kernel language.",
    "unknown-name": "A name is not defined.",
    "unset-name": "A variable may be read before it is set.",
    "unknown-attribute": "A value has no such attribute.",
    "captured-array": "A kernel writes an array that is not one of its arguments, or reads a large one.",
    "shared-struct": "A field is set on a dataclass that may have another name, or may be from outside the kernel.",
    "lost-update": "An update changes only a copy of a vector or a matrix, which is never read.",
    "not-callable": "Something is called that a kernel cannot call.",
    "bad-call": "A call's arguments do not fit the function.",
    "wrong-kind": "A value is of the wrong kind, such as an array where a number belongs.",
    "mixed-signedness": "Signed and unsigned integers meet, and neither type holds the other. "
    "Ids, lengths and counters are signed.",
    "literal-overflow": "An integer literal does not fit the type that it must take.",
    "needs-cast": "A float would become an integer, or a large counter an i32, without a cast.",
    "conflicting-values": "A variable holds values on different paths that no one type can hold.",
    "not-compile-time": "A run-time value stands where a compile-time one is needed.",
    "compile-time-error": "Working out a compile-time value failed.",
    "failed-assertion": "A compile-time assertion is false.",
    "bad-index": "An index has the wrong type or the wrong number of axes.",
    "vector-width": "A vector, a matrix or a view has a shape that does not fit its use.",
    "tile-shapes": "A tile is asked for in a shape that none can have, or tiles meet that do not fit each other.",
    "bad-unpacking": "The number of values differs from the number of targets.",
    "kernel-returns": "A kernel returns a value.",
    "calls-too-deep": "Helper calls nest too deeply, or recurse without end.",
    "implicit-f64": "A warning: each invocation computes in f64, which the kernel never asked for.",
    "racing-update": "Invocations surely race on one element, as in `total[0] = total[0] + x[i]`.",
    "grid-for-groups": "A kernel that goes by `lw.group_id` got its number of workgroups as `grid`.",
}


class Fault(Exception):
    """A user's mistake. The compiler adds the position that it had reached, and raises a `CompileError`."""

    def __init__(self, code: str, message: str, fix: str) -> None:
        super().__init__(code, message, fix)
        self.code, self.message, self.fix = code, message, fix
