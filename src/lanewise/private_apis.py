"""All that Lanewise takes from Python, NumPy, llvmlite and PyTorch without their promise that it will stay.

Each is here because the public way takes as long as a launch, or because there is none. Where a name is missing, a
slower public way stands in, or else the error says which name it is. Nothing here imports those packages until asked.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from lanewise.errors import BackendError

F = TypeVar("F", bound=Callable[..., Any])


def _find(owner: Any, path: str, default: Any = None) -> Any:
    try:
        return functools.reduce(getattr, path.split("."), owner)
    except AttributeError:
        return default


def environment_reader(name: str) -> Callable[[], object]:
    """A function whose result changes whenever the variable does. `os.environ.get` takes 25 times as long."""
    if isinstance(encoded := _find(os.environ, "_data"), dict):
        return functools.partial(encoded.get, os.environ.encodekey(name))
    return functools.partial(os.environ.get, name)


def reopen(lock: Any) -> None:
    """Open a `threading.Lock` in a forked child, whatever another thread of the parent was doing with it."""
    if reset := _find(lock, "_at_fork_reinit"):
        reset()
    elif lock.locked():
        lock.release()


def array_address(sample: Any) -> tuple[str, dict[str, Any]]:
    """An expression for the address of the data of a NumPy array `{0}`, and the names that it needs.

    NumPy's C interface fixes that address as the field after the object's header. `ctypes.data` takes 15 times as long
    as reading it. The field is tried on `sample`.
    """
    if sys.implementation.name == "cpython" and ctypes.sizeof(ctypes.c_void_p) == 8 and id(sample) < 2**56:
        after_header = ctypes.cast(object.__basicsize__, ctypes.POINTER(ctypes.c_uint64))
        if after_header[id(sample) >> 3] == sample.ctypes.data:
            return "after_header[id({0}) >> 3]", {"after_header": after_header}
    return "{0}.ctypes.data", {}


def llvm_locks(binding: Any) -> list[Any]:
    """The lock that llvmlite holds in each call, so that a fork can wait for it.

    Without it, a fork is unsafe only while another thread is in one of llvmlite's finalizers.
    """
    lock = _find(binding, "ffi.lib._lock._lock")
    return [lock] if hasattr(lock, "acquire") else []


def read_by_dynamo_as(stand_in: F) -> Callable[[F], F]:
    """Have torch.compile read `stand_in` in place of a function. It needs no torch, and any other reader ignores it."""

    def decorate(function: F) -> F:
        function._torchdynamo_inline = stand_in  # type: ignore[attr-defined]
        return function

    return decorate


EXPORT_READER = "torch._export.serde.serialize"
"""`torch.export.load` imports it, and `import torch` does not."""
_modules = sys.modules


def is_profiling() -> bool:
    """Whether PyTorch's profiler is on. Every call asks, and torch may not be imported."""
    return getattr(_modules.get("torch.autograd.profiler"), "_is_profiler_enabled", False)


def profiled(name: str) -> Any:
    """A context that the profiler shows. Unlike `record_function`, it adds nothing to a graph that is being traced."""
    torch = _modules["torch"]
    return _find(torch, "_C._profiler._RecordFunctionFast", torch.profiler.record_function)(name)


class TorchInternals:
    """What a call on tensors needs. The attributes are PyTorch's own functions where it has them, for replays."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self.is_zero_tensor: Callable[[Any], bool] = _find(torch, "Tensor._is_zerotensor", _has_size_but_no_memory)
        """Whether PyTorch has put off filling a tensor with zeros."""
        self.dual_level: Callable[[], int] = functools.partial(getattr, torch.autograd.forward_ad, "_current_level", 0)
        """Negative only if no tensor can have a forward-mode tangent."""
        self.increment_versions: Callable[[tuple[Any, ...]], None] = _find(
            torch, "_C._increment_version", torch.autograd.graph.increment_version
        )
        self.raw_stream: Callable[[int], int] = _find(
            torch, "_C._cuda_getCurrentRawStream", lambda ordinal: torch.cuda.current_stream(ordinal).cuda_stream
        )
        """The current stream of the GPU with this number."""
        self.count_dispatch_modes: Callable[[], int] = _find(torch, "_C._len_torch_dispatch_stack", lambda: 1)
        """0 only if there is none on this thread."""
        self.has_transforms: Callable[[], bool] = _find(torch, "_C._are_functorch_transforms_active", bool)
        """Whether torch.vmap or torch.func is at work. Without the name, their tensors are refused."""
        self._fake: Any = _find(torch, "_subclasses.FakeTensor", ())

    def is_hollow(self, tensor: Any) -> bool:
        """Whether it is a meta or a fake tensor."""
        return bool(tensor.is_meta or isinstance(tensor, self._fake))

    def is_before_dispatch(self) -> bool:
        """Whether a tracer is recording operators before autograd sees them, as torch.export's does."""
        key = _find(self._torch, "_C.DispatchKey.PreDispatch")
        return key is not None and bool(self._torch._C._dispatch_tls_is_dispatch_key_included(key))

    def is_traced(self) -> bool:
        """Whether PyTorch is recording its operators on this thread, or faking them."""
        torch = self._torch
        if torch.jit.is_tracing():
            return True
        try:
            core, keys = torch._C, torch._C._TorchDispatchModeKey
            if core._dispatch_tls_is_dispatch_key_included(core.DispatchKey.PreDispatch):
                return True
            return bool(self.count_dispatch_modes()) and any(
                core._get_dispatch_mode(key) is not None for key in (keys.PROXY, keys.FAKE, keys.FUNCTIONAL)
            )
        except (AttributeError, TypeError):
            from torch.fx.experimental.proxy_tensor import get_proxy_mode

            return get_proxy_mode() is not None or type(torch.empty(0)) is not torch.Tensor

    def tensor_guard(self, *tensors: Any) -> Callable[..., bool] | None:
        """torch.compile's test that as many other tensors are just like these, which must be distinct."""
        try:
            make = self._torch._C._dynamo.guards.TensorGuards
            check: Callable[..., bool] = make(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
        except (AttributeError, RuntimeError, TypeError):
            return None
        return check

    def is_transformed(self, tensor: Any) -> bool:
        """Whether torch.vmap or torch.func has wrapped a tensor."""
        if test := _find(self._torch, "_C._functorch.is_functorch_wrapped_tensor"):
            return bool(test(tensor))
        try:
            tensor.data_ptr()
        except RuntimeError:  # A wrapper has no memory.
            return True
        return False


def _has_size_but_no_memory(tensor: Any) -> bool:
    return not tensor.data_ptr() and tensor.untyped_storage().nbytes() > 0


torch_internals = functools.cache(TorchInternals)

TORCH_COMPILE_NAMES = {
    "FakeTensor": "torch._subclasses.fake_tensor:FakeTensor",
    "aot_autograd": "torch._dynamo.backends.common:aot_autograd",
    "min_cut_partition": "functorch.compile:min_cut_rematerialization_partition",
    "patch_partitioner": "torch._functorch.config:patch",
    "tracing_context": "torch._guards:TracingContext.try_get",
    "get_decompositions": "torch._decomp:get_decompositions",
    "OperatorBase": "torch._ops:OperatorBase",
    "is_fake": "torch._subclasses.fake_tensor:is_fake",
    "current_translator": "torch._dynamo.symbolic_convert:InstructionTranslator.current_tx",
    "disable_current_modes": "torch.utils._python_dispatch:_disable_current_modes",
    "check": "torch:_check",
    "below_autograd": "torch:_C._AutoDispatchBelowAutograd",
    "current_transform": "torch._functorch.pyfunctorch:retrieve_current_functorch_interpreter",
    "disable_transforms": "torch._functorch.pyfunctorch:temporarily_clear_interpreter_stack",
    "unwrap_batched": "torch:_C._functorch._unwrap_batched",
    "add_batch_dim": "torch:_C._functorch._add_batch_dim",
    "unwrap_for_grad": "torch:_C._functorch._unwrap_for_grad",
    "wrap_for_grad": "torch:_C._functorch._wrap_for_grad",
    "unwrap_if_dead": "torch:_C._functorch.unwrap_if_dead",
    "one_level": "torch._functorch.utils:enable_single_level_autograd_function",
    "OneLevelFunction": "torch.autograd.function:_SingleLevelFunction",
}
"""What only a call under torch.compile, another tracer or a transform needs. None has a public equal."""


def for_torch_compile(name: str) -> Any:
    """The private member of PyTorch that has this key in `TORCH_COMPILE_NAMES`."""
    module, _, path = TORCH_COMPILE_NAMES[name].partition(":")
    try:
        found = _find(importlib.import_module(module), path)
    except ImportError:
        found = None
    if found is None:
        raise BackendError(
            f"Lanewise needs {module}.{path} here, and this version of PyTorch does not have it.",
            "upgrade Lanewise, or make this call outside torch.compile, torch.export and torch.vmap.",
        )
    return found
