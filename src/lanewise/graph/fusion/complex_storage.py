"""A complex array's memory as kernels see it: floats, with one more axis for the two parts."""

from __future__ import annotations

from dataclasses import replace

from lanewise.graph.fusion.storage import Storage
from lanewise.graph.model.index_maps import IndexMap

Access = tuple[Storage, IndexMap]


class RealAccesses:
    """Each storage has one counterpart, so that the parts share a kernel's parameter and make one wide access."""

    def __init__(self) -> None:
        self._storages: dict[Storage, Storage] = {}

    def __call__(self, storage: Storage, form: IndexMap) -> list[Access]:
        """The access itself for a real array, and otherwise one for each part."""
        if not storage.node.type.is_complex:
            return [(storage, form)]
        terms = frozenset(term._replace(step=2 * term.step) for term in form.terms)
        return [(self._of_floats(storage), IndexMap(2 * form.offset + k, terms)) for k in range(2)]

    def _of_floats(self, storage: Storage) -> Storage:
        if storage not in self._storages:
            node = storage.node
            self._storages[storage] = replace(
                storage,
                node=replace(node, shape=(*node.shape, 2), dtype=node.type.part),
                strides=(*(2 * stride for stride in storage.strides), 1),
                offset=2 * storage.offset,
                whole=storage.whole and self._of_floats(storage.whole),
            )
        return self._storages[storage]
