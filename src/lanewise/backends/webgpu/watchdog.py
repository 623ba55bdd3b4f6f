"""Mesa's software driver has one budget for all of an invocation's loops. Once it is spent, each loop runs once.

So a shader with loops ends with one more, and sets a word of the `status` if that is cut short.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from lanewise.backends.webgpu import status
from lanewise.errors import BackendError

ITERATIONS = 65535
LAST_LINES = [
    "var lw_laps = 0u;",
    "while lw_laps < 4u + args.zero { lw_laps++; }",
    f"if lw_laps < 4u {{ atomicStore(&{status.NAME}[0], 1u); }}",
]


def has_loops(code: Iterable[str]) -> bool:
    return any(re.search(r"^ *(loop \{|for \()", text, re.MULTILINE) for text in code)


def error(suspects: Iterable[str]) -> BackendError:
    return BackendError(
        f"The loops of {' or '.join(sorted(suspects))} were cut short, because llvmpipe allows an invocation "
        f"{ITERATIONS:,} iterations in all. What was written since the last wait is wrong.",
        'spread the work over more invocations, or use a GPU or backend="cpu".',
    )
