"""PyTorch's autocast: the operands of a user's products become narrow, and those of some other functions f32.

Only a trace that meets such a function depends on the setting, so no other call pays for testing it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from lanewise.graph.trace.operands import Handle, graph_of, lift, read
from lanewise.ir import DType
from lanewise.ir.types import bf16, f16, f32
from lanewise.lang.captures import Captures
from lanewise.runtime.arrays import library_of
from lanewise.runtime.call.signature import Symbolic
from lanewise.runtime.call.trees import flatten, unflatten

if TYPE_CHECKING:
    from lanewise.runtime.call.arguments import Arguments

_PRODUCTS = "matmul linalg.matmul matvec vecmat vecdot linalg.vecdot linalg.multi_dot "
_PRODUCTS += "attention grouped_matmul linear_cross_entropy "
_NARROW = {"cpu": {*(_PRODUCTS + "tensordot linalg.tensordot").split()}, "cuda": {*(_PRODUCTS + "einsum").split()}}
_WIDE = {
    "cpu": {*"prod trace linalg.trace quantile nanquantile percentile nanpercentile".split()},
    "cuda": {
        *"acos arccos asin arcsin cosh sinh tan exp expm1 log log2 log10 log1p reciprocal rsqrt pow power powi square "
        "softplus softmax log_softmax logsumexp layer_norm rms_norm l2_norm sum prod cumsum cumprod "
        "linalg.norm linalg.vector_norm linalg.matrix_norm".split()
    },
}
"""By the names of ops, `lw` math and NumPy's functions. They follow the lists in PyTorch's `autocast_mode`."""
_LEADING = {"attention": 3}
"""How many of the operands are converted, if not all. A mask is added to sums, which are f32."""
_NAMES = set[str]().union(*_NARROW.values(), *_WIDE.values())


class Setting(Captures):
    """Autocast as a call found it."""

    def __init__(self, read: Callable[[], Any]) -> None:
        super().__init__()
        self.read, self._found = read, read()

    @classmethod
    def of(cls, arguments: Arguments) -> Setting | None:
        reader = arguments.library.autocast_reader(arguments.device)
        return None if reader is None else cls(reader)

    @property
    def is_empty(self) -> bool:
        return False

    def test(self, bind: Callable[[Any], str]) -> str:
        return f"{bind(self.read)}() is {bind(self._found)}"

    def unchanged(self) -> bool:
        return self.read() is self._found


def is_converted(name: str, arguments: Arguments) -> bool:
    """Whether autocast has a say in a call of the library's function of this name."""
    kind = arguments.device.kind
    if arguments.outs or not (name in _NARROW.get(kind, ()) or name in _WIDE.get(kind, ())):
        return False
    return (setting := Setting.of(arguments)) is not None and setting.read() is not None


def _type_of(value: Any) -> DType | None:
    """The dtype of an array, traced or real. None for a number, which takes the type of what it meets."""
    if isinstance(value, Symbolic):
        return None if (x := read(value)).node.is_scalar else x.dtype
    return library.view(value, "An operand").dtype if (library := library_of(value)) else None


def operands(name: str, values: Sequence[Any]) -> Sequence[Any]:
    """For a call that the user's code makes, and that has no `out`."""
    if name not in _NAMES or any(hasattr(type(x), "__lanewise_map__") for x in flatten(tuple(values)).values()):
        return values
    if (graph := graph_of(values)) is None or (setting := (tracing := graph.tracing).autocast) is None:
        return values
    # As in PyTorch, a call with `out` keeps its types. That of a taped call is only where its results go.
    if tracing.arguments.outs and not tracing.is_taped:
        return values
    kind = tracing.arguments.device.kind
    types = (f16, bf16, f32) if name in _NARROW[kind] else (f16, bf16) if name in _WIDE[kind] else ()
    found = flatten(tuple(values[: _LEADING.get(name)]))
    if not (found := {path: x for path, x in found.items() if types and _type_of(x) in types}):
        return values
    graph.depend_on(setting)
    if (narrow := setting.read()) is None:
        return values
    dtype, handle = narrow if f32 in types else f32, next(iter(flatten(tuple(values), Handle).values()), None)
    changed = {path: lift(graph, x).astype(dtype) for path, x in found.items() if _type_of(x) is not dtype}
    if handle is not None:
        changed = {path: handle.__lanewise_results__(x, [found[path]], None) for path, x in changed.items()}
    return unflatten(tuple(values), changed, changed.values())  # type: ignore[no-any-return]
