"""Scans, histograms, compaction and graphs, against NumPy and SciPy on the CPU, and torch and CuPy on a GPU."""

import importlib
import platform
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
from harness import OURS, Contender, Race, Target, cuda_events, main, wall_clock

from lanewise import ops

M = 1 << 20


def equal_to(expected):
    def check(result):
        assert torch.equal(torch.as_tensor(result), torch.as_tensor(expected)), "the results differ"

    return check


def near(expected, tolerance):
    """Relative to the largest result, since sums cancel."""

    def check(result):
        error = float((torch.as_tensor(result, device=expected.device) - expected).abs().max() / expected.abs().max())
        assert error <= tolerance, f"the error is {error:.3g}"

    return check


def race(device, ours, peer, check, traffic, floor=None, goal=None):
    name, run = peer
    contenders = {OURS: Contender(ours, check, traffic), name: Contender(run, check, traffic)}
    timer, calls = (cuda_events, 5) if device == "cuda" else (wall_clock, 1)
    return Race(contenders, [Target([name], floor, goal)], timer, calls, rounds=7)


def native(tensor):
    return tensor if tensor.is_cuda else tensor.numpy()


def cumsum(device, shape, axis=0, floor=None, goal=None):
    tensor = torch.randn(shape, device=device)
    x, check = native(tensor), near(tensor.double().cumsum(axis), 1e-3)
    peer = "torch" if tensor.is_cuda else "NumPy", lambda: x.cumsum(axis)
    return race(device, lambda: ops.cumsum(x, axis), peer, check, 2 * x.nbytes, floor, goal)


def bincount(device, floor):
    x = native(torch.randint(256, (256 * M,), dtype=torch.uint8, device=device))
    library = torch if device == "cuda" else np
    peer = "torch" if device == "cuda" else "NumPy", lambda: library.bincount(x)
    return race(device, lambda: ops.bincount(x), peer, equal_to(peer[1]()), x.nbytes, floor)


def compact(device, size, floor):
    x, mask = native(torch.randn(size, device=device)), native(torch.rand(size, device=device) < 0.5)
    peer = "torch" if device == "cuda" else "NumPy", lambda: x[mask]
    return race(device, lambda: ops.compact(x, mask), peer, equal_to(x[mask]), 7 * size, floor)


def power_law_matrix(device, rows):
    """Rows and columns of rank r are both drawn with a weight of r ** -0.75, and then shuffled. 16 entries a row."""

    def drawn():
        ranks = (torch.rand(16 * rows, device=device, dtype=torch.float64) ** 4 * rows).long()
        return torch.randperm(rows, device=device)[ranks]

    places = torch.unique(drawn() * rows + drawn())
    indptr = torch.searchsorted(places, torch.arange(rows + 1, device=device) * rows)
    return indptr.int(), (places % rows).int(), torch.randn(len(places), device=device)


def spmv(device, rows, floor):
    (indptr, indices, data), vector = power_law_matrix(device, rows), torch.randn(rows, device=device)
    running = torch.nn.functional.pad((data.double() * vector[indices]).cumsum(0), (1, 0))
    check = near(running[indptr].diff(), 1e-4)
    name, module = ("CuPy", "cupyx.scipy.sparse") if device == "cuda" else ("SciPy", "scipy.sparse")
    convert = importlib.import_module("cupy").asarray if device == "cuda" else native
    matrix = importlib.import_module(module).csr_matrix(tuple(map(convert, (data, indices, indptr))), (rows, rows))
    x, traffic = convert(vector), 8 * len(data) + 12 * rows
    return race(device, lambda: ops.spmv(matrix, x), (name, lambda: matrix @ x), check, traffic, floor)


def bfs(device, rows):
    """The peer runs on the host. It gives only the order of the visits, and a tree."""
    indptr, indices, _ = power_law_matrix(device, rows)
    sparse, graphs = map(importlib.import_module, ("scipy.sparse", "scipy.sparse.csgraph"))
    host = sparse.csr_matrix((np.ones(len(indices)), indices.cpu().numpy(), indptr.cpu().numpy()), (rows, rows))
    graph = SimpleNamespace(indptr=native(indptr), indices=native(indices), shape=host.shape)
    source = int(indptr.diff().argmax())
    order, parents = graphs.breadth_first_order(host, source)

    def check(hops):
        hops = torch.as_tensor(hops).cpu().numpy()
        assert hops[source] == 0 and (hops >= 0).sum() == len(order), "other vertices were reached"
        assert (hops[order[1:]] == hops[parents[order[1:]]] + 1).all(), "some hop counts are wrong"

    peer = Contender(lambda: graphs.breadth_first_order(host, source)[0], equal_to(order))
    return Race(
        {OURS: Contender(lambda: ops.bfs(graph, source), check), "SciPy": peer}, [Target(["SciPy"])], calls=1, rounds=3
    )


RACES = {
    "cpu/cumsum": partial(cumsum, "cpu", 16 * M, floor=2),
    "cpu/cumsum short rows": partial(cumsum, "cpu", (M // 4, 50), 1),
    "cpu/cumsum columns": partial(cumsum, "cpu", (4096, 4096)),
    "cpu/bincount": partial(bincount, "cpu", 2),
    "cpu/compact": partial(compact, "cpu", 16 * M, 2),
    "cpu/spmv": partial(spmv, "cpu", M // 2, 1.2),
    "cpu/bfs": partial(bfs, "cpu", M // 2),
    "cuda/cumsum": partial(cumsum, "cuda", 128 * M, floor=0.85, goal=1.25),
    "cuda/cumsum short rows": partial(cumsum, "cuda", (M, 64), 1),
    "cuda/cumsum long rows": partial(cumsum, "cuda", (2048, 32768), 1),
    "cuda/cumsum columns": partial(cumsum, "cuda", (8192, 8192)),
    "cuda/bincount": partial(bincount, "cuda", 5),
    "cuda/compact": partial(compact, "cuda", 128 * M, 1.2),
    "cuda/spmv": partial(spmv, "cuda", 4 * M, 0.7),
    "cuda/bfs": partial(bfs, "cuda", M),
}

if __name__ == "__main__":
    main(RACES, lambda: torch.cuda.get_device_name() if torch.cuda.is_initialized() else platform.machine())
