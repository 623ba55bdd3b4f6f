"""From a validated program to a cubin, through the disk cache. It needs no driver."""

from __future__ import annotations

from lanewise import cache
from lanewise.analysis.facts import Facts
from lanewise.backends import stored
from lanewise.backends.cuda import nvrtc
from lanewise.backends.cuda.generate import Source, generate
from lanewise.backends.cuda.target import Target
from lanewise.backends.cuda.tiles.tensor_maps import TensorMap
from lanewise.errors import BackendError
from lanewise.passes.coarsen import Coarsening
from lanewise.validate import Validated


def machine_code(program: Validated, facts: Facts, architecture: int, target: Target) -> tuple[Source, bytes]:
    """What a launch must know, less the text, and the cubin: `target`'s code, compiled for `architecture`."""

    def build() -> cache.Entry:
        source = generate(program, facts, target)
        if source.shared_bytes > target.shared_bytes:
            raise BackendError(
                f"{program.program.name} needs {source.shared_bytes:,} bytes of shared memory, and this GPU gives a "
                f"workgroup {target.shared_bytes:,}.",
                "use smaller shared arrays.",
            )
        coarsening = source.coarsening and tuple(source.coarsening)
        details = (
            source.entry,
            coarsening,
            sorted(source.axes),
            source.shared_bytes,
            source.dynamic_bytes,
            source.reports,
            source.threads,
            source.blocks,
            list(map(tuple, source.tensor_maps)),
        )
        return cache.Entry(details, nvrtc.compile_cubin(source.text, architecture))

    machine = nvrtc.identity(), architecture, tuple(target)
    details, cubin = stored.load_or_build(build, "cuda", machine, facts, stored.content(program.program))
    entry, coarsening, axes, *rest, maps = details
    rest.append(tuple(TensorMap(*each) for each in maps))
    return Source("", entry, coarsening and Coarsening(*coarsening), frozenset(axes), *rest), cubin
