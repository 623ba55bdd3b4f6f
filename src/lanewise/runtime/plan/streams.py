"""The order of a call among the streams of its arrays' libraries.

A call runs on the stream of the library that makes its results. It comes after what is queued on the other
libraries' streams, and they then wait for it. So every library may go on using and freeing its arrays on its own
stream, as if the call had run there. The stream of `lw.Array` is the default one.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from lanewise.backends.interface import HOST, Device
from lanewise.backends.script import Script
from lanewise.runtime import backends
from lanewise.runtime.arrays import library_of
from lanewise.runtime.arrays.library import Library
from lanewise.runtime.call.arguments import Arguments


def in_order(arguments: Arguments) -> AbstractContextManager[None]:
    """What to queue a call's work inside."""
    libraries = _to_join(arguments)
    return _joined(arguments.library, libraries, arguments.device) if libraries else nullcontext()


@contextmanager
def writing_in_order(script: Script, arguments: Arguments) -> Iterator[str]:
    """`in_order`, for a replay. It gives an expression for the call's stream."""
    leader, libraries, device = arguments.library, _to_join(arguments), arguments.device
    joined = functools.partial(_joined, leader, libraries, device)
    with script.block(f"with {script.bind(joined)}()") if libraries else nullcontext():
        yield "0" if device == HOST else script.let(f"{script.bind(leader.stream_getter(device))}()")


def is_in_step(array: Any, stream: int, device: Device) -> bool:
    """Whether an array that turns up in the middle of a call may be read on its stream, and then dropped."""
    library = library_of(array)
    return device == HOST or (library is not None and not library.hides_streams and library.stream(device) == stream)


def _to_join(arguments: Arguments) -> list[Library]:
    if arguments.device == HOST:
        return []
    kinds = {type(library): library for library, _ in arguments.arrays.values()}
    return [each for kind, each in kinds.items() if each.hides_streams or kind is not type(arguments.library)]


@contextmanager
def _joined(leader: Library, libraries: Sequence[Library], device: Device) -> Iterator[None]:
    backend, stream = backends.owner_of(device), leader.stream(device)
    others = {library.stream(device) for library in libraries} - {stream}
    must_finish = any(library.hides_streams for library in libraries)
    # Nothing runs while a graph is captured, and a graph cannot wait for work outside it.
    if not (others or must_finish) or backend.is_capturing(stream, device):
        yield
        return
    for other in others:
        backend.wait_for(stream, other, device)
    try:
        yield
    finally:
        if must_finish:
            backend.finish(stream, device)
        else:
            for other in others:
                backend.wait_for(other, stream, device)
