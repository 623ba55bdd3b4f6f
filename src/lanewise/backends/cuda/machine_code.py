"""From a validated program to a cubin, through the disk cache. It needs no driver."""

from __future__ import annotations

from lanewise import cache
from lanewise.analysis.facts import Facts
from lanewise.backends import stored
from lanewise.backends.cuda import nvrtc
from lanewise.backends.cuda.generate import Source, generate
from lanewise.errors import BackendError
from lanewise.passes.coarsen import Coarsening
from lanewise.validate import Validated


def machine_code(program: Validated, facts: Facts, architecture: int, shared_bytes: int) -> tuple[Source, bytes]:
    """What a launch must know, less the text, and the cubin for a GPU that gives a workgroup `shared_bytes`."""

    def build() -> cache.Entry:
        source = generate(program, facts)
        if source.shared_bytes > shared_bytes:
            raise BackendError(
                f"{program.program.name} needs {source.shared_bytes:,} bytes of shared memory, and this GPU gives a "
                f"workgroup {shared_bytes:,}.",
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
        )
        return cache.Entry(details, nvrtc.compile_cubin(source.text, architecture))

    target = nvrtc.identity(), architecture, shared_bytes
    details, cubin = stored.load_or_build(build, "cuda", target, facts, stored.content(program.program))
    entry, coarsening, axes, *rest = details
    return Source("", entry, coarsening and Coarsening(*coarsening), frozenset(axes), *rest), cubin
