"""Launches that repeat, as a CUDA graph. Each then takes about a third of the time that the host needs to queue one."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from lanewise.backends.cuda.driver import Gpu, checked, handle

_ACTION = "run a loop as a CUDA graph"


class Node(NamedTuple):
    function: int
    sizes: Sequence[int]
    """The blocks and the threads on three axes, and the bytes of shared memory."""
    parameters: bytes
    """Each starts at a multiple of 8 bytes."""


def repeat(gpu: Gpu, nodes: Sequence[Node], times: int, stream: int) -> bool:
    """Queue these launches so many times over, unless the stream is being captured.

    The graph is built node by node. During a capture of our own, another thread's wait for the GPU would fail.
    """
    api = gpu.api
    with gpu.beside_capture(), ExitStack() as cleanup:
        if gpu.is_capturing(stream):
            return False
        graph, last = checked(api.cuGraphCreate(0), _ACTION), None
        cleanup.callback(api.cuGraphDestroy, graph)
        for node in nodes:
            last = [_add(api, graph, last, node)]
        executable = checked(api.cuGraphInstantiate(graph, 0), _ACTION)
        cleanup.callback(api.cuGraphExecDestroy, executable)  # The driver keeps it until it has run.
        for _ in range(times):
            checked(api.cuGraphLaunch(executable, handle(stream)), _ACTION)
    return True


def _add(api: Any, graph: Any, after: list[Any] | None, node: Node) -> Any:
    words = ctypes.create_string_buffer(node.parameters)
    places = range(ctypes.addressof(words), ctypes.addressof(words) + len(words), 8)
    pointers, about = (ctypes.c_uint64 * len(places))(*places), api.CUDA_KERNEL_NODE_PARAMS()
    about.func, about.kernelParams = api.CUfunction(node.function), ctypes.addressof(pointers)
    about.gridDimX, about.gridDimY, about.gridDimZ = node.sizes[:3]
    about.blockDimX, about.blockDimY, about.blockDimZ, about.sharedMemBytes = node.sizes[3:]
    return checked(api.cuGraphAddKernelNode(graph, after, len(after or ()), about), _ACTION)
