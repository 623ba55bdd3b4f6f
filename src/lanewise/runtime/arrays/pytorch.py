"""PyTorch tensors. This is used only once the caller has imported torch."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

from lanewise.backends.interface import HOST, Device, View
from lanewise.backends.script import Script
from lanewise.errors import ArgumentError
from lanewise.ir import DType
from lanewise.ir.types import BY_NUMPY_NAME
from lanewise.runtime.arrays.host import host_empty
from lanewise.runtime.arrays.library import DTypeTable, Library, allocated

_HUGE_PAGES_FROM = 4 << 20
"""From this size NumPy asks for huge pages and PyTorch does not, which makes the first write far slower."""


def _has_tangent(torch: Any, tensor: Any) -> bool:
    return torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None


def refuse_tangent(torch: Any, tensor: Any, name: str) -> None:
    if torch.autograd.forward_ad._current_level >= 0 and _has_tangent(torch, tensor):
        raise ArgumentError(
            f"`{name}` has a forward-mode tangent, which this call would lose.",
            "use reverse mode, as `backward()` does.",
        )


class PyTorch(Library):
    precedence = 5
    quick_key = (
        "{0}.dtype, {0}.shape, {0}.stride(), {0}.device, {0}.is_neg(), "
        "{0}.requires_grad and is_grad_enabled() or forward_ad._current_level >= 0 and has_tangent({0})"
    )
    quick_address = "{0}.data_ptr()"
    quick_mark = "increment_versions(({0},))"

    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.dtypes = DTypeTable()
        self.torch_dtypes = {dtype: getattr(torch, name) for name, dtype in BY_NUMPY_NAME.items()}

    def view(self, array: Any, name: str) -> View:
        try:
            return self._view(array, name)
        except ArgumentError:
            raise
        except (RuntimeError, ValueError) as error:
            raise ArgumentError(
                f"The memory of `{name}` cannot be read: {error}",
                "pass a tensor that holds its own data, outside torch.vmap and other transforms.",
            ) from None

    def _view(self, array: Any, name: str) -> View:
        if array.requires_grad and self.torch.is_grad_enabled():
            raise ArgumentError(
                f"`{name}` needs a gradient, which this call would lose.",
                "detach it, or call under `torch.no_grad()`. For a gradient, pass it as an argument to a fused "
                "function, or give a kernel one with `lw.custom_vjp`.",
            )
        refuse_tangent(self.torch, array, name)
        is_plain = array.layout is self.torch.strided and not array.is_nested and not array.is_neg()
        if not is_plain or not (array.is_cuda or array.is_cpu):
            raise ArgumentError(
                f"`{name}` is not a plain CPU or CUDA tensor: its layout is {array.layout}, on {array.device}.",
                "make it one with `.to_dense()`, `.resolve_neg()` or `.to(device)`.",
            )
        device = Device("cuda", array.get_device()) if array.is_cuda else HOST
        dtype, address = self.dtypes.find(array.dtype, name), array.data_ptr()
        if address % dtype.itemsize or (not address and array.numel()):
            raise ArgumentError(f"`{name}` has unaligned memory, or none.", f"pass `{name}.clone()`.")
        return View(address, dtype, tuple(array.shape), array.stride(), device, True, array)

    def empty(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType, device: Device) -> Any:
        torch_dtype = self.torch_dtypes[dtype]
        if device == HOST and math.prod(shape) * dtype.itemsize >= _HUGE_PAGES_FROM:
            storage = self.torch.from_numpy(host_empty((math.prod(shape),), dtype.signed.carrier)).untyped_storage()
            return self.torch.empty(0, dtype=torch_dtype, device="cpu").set_(storage, 0, shape, strides)
        if device == HOST:
            return self.torch.empty_strided(shape, strides, dtype=torch_dtype, device="cpu")
        make = self.allocator(shape, strides, dtype, device)
        return allocated(make, self.torch.cuda.OutOfMemoryError, shape, dtype, device)

    def keeper(self, view: View) -> Any:
        return view.owner.untyped_storage()  # Assigning to `.data` gives a tensor other memory.

    def quick_names(self) -> dict[str, Any]:
        return {
            "is_grad_enabled": self.torch.is_grad_enabled,
            "forward_ad": self.torch.autograd.forward_ad,
            "has_tangent": functools.partial(_has_tangent, self.torch),
            # The public wrapper takes as long again.
            "increment_versions": getattr(
                self.torch._C, "_increment_version", self.torch.autograd.graph.increment_version
            ),
        }

    def quick_test(self, script: Script, arrays: Mapping[str, Any]) -> str:
        """The guard that torch.compile uses tests all the tensors in one call, in a fifth of the time."""
        if self.torch.autograd.forward_ad._current_level >= 0:
            return super().quick_test(script, arrays)
        name_of = {id(tensor): name for name, tensor in arrays.items()}  # It refuses a tensor that comes twice.
        distinct = {name: arrays[name] for name in name_of.values()}
        try:
            make = self.torch._C._dynamo.guards.TensorGuards
            check = make(*distinct.values(), dynamic_dims_sizes=None, dynamic_dims_strides=None).check
        except (AttributeError, RuntimeError, TypeError):  # It is no public interface.
            return super().quick_test(script, arrays)
        tests = [f"{name} is {name_of[id(tensor)]}" for name, tensor in arrays.items() if name not in distinct]
        tests += [f"{script.bind(check)}({', '.join(distinct)})", "forward_ad._current_level < 0"]
        if any(tensor.requires_grad for tensor in arrays.values()):
            tests.append(f"is_grad_enabled() is {self.torch.is_grad_enabled()}")
        return " and ".join(tests)

    def stream_getter(self, device: Device) -> Callable[[], int]:
        return functools.partial(self.torch._C._cuda_getCurrentRawStream, device.ordinal)

    def allocator(
        self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType, device: Device
    ) -> Callable[[], Any]:
        if device == HOST:
            return super().allocator(shape, strides, dtype, device)
        where = self.torch.device("cuda", device.ordinal)
        return functools.partial(self.torch.empty_strided, shape, strides, dtype=self.torch_dtypes[dtype], device=where)

    def stream(self, device: Device) -> int:
        # The public `current_stream` takes longer than the launch itself.
        return 0 if device == HOST else int(self.torch._C._cuda_getCurrentRawStream(device.ordinal))

    def mark_written(self, array: Any) -> None:
        self.torch.autograd.graph.increment_version(array)
