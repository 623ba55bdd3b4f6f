"""A file larger than a worker's memory, smoothed and summed by a Dask cluster. Each worker compiles for itself."""

import tempfile
from pathlib import Path

import numpy as np

import lanewise as lw

WORKER_BYTES = 400 << 20
CHUNK = 2 << 20
CHUNKS = 56
"""Of 8 MiB each, so the file has 448 MiB."""


@lw.elementwise
def loudness(sample):
    return lw.sqrt(abs(sample))


@lw.kernel
def three_point_mean(signal, out):
    i = lw.global_id()
    out[i] = (lw.load(signal, i - 1, fill=0) + signal[i] + lw.load(signal, i + 1, fill=0)) / 3


def smooth(block):
    out = np.empty_like(block)
    three_point_mean(block, out, grid=len(block))
    return out


def read_chunk(path, block_id):
    return np.fromfile(path, np.float32, CHUNK, offset=4 * CHUNK * block_id[0])


def total_with_numpy(path, chunks):
    """Each sample counts in three means, but for the first and the last."""
    levels = (np.sqrt(abs(read_chunk(path, (k,)))).sum(dtype=np.float64) for k in range(chunks))
    ends = np.sqrt(abs(np.memmap(path, np.float32, "r")[[0, -1]]))
    return sum(levels) - ends.sum(dtype=np.float64) / 3


def total_on_cluster(path, chunks):
    import dask.array as da
    from distributed import Client

    empty = np.empty(0, np.float32)
    with Client(n_workers=2, threads_per_worker=1, memory_limit=WORKER_BYTES, dashboard_address=None):
        signal = da.map_blocks(read_chunk, str(path), chunks=((CHUNK,) * chunks,), meta=empty)
        smoothed = signal.map_blocks(loudness, meta=empty).map_overlap(smooth, depth=1, boundary=0, meta=empty)
        return smoothed.sum(dtype=np.float64).compute()


def main():
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "signal.f32")
        with path.open("wb") as file:
            for _ in range(CHUNKS):
                (rng.random(CHUNK, np.float32) - 0.5).tofile(file)
        total = total_on_cluster(path, CHUNKS)
        np.testing.assert_allclose(total, total_with_numpy(path, CHUNKS), rtol=1e-7)
        print(f"{path.stat().st_size >> 20} MiB through workers of {WORKER_BYTES >> 20} MiB: the total is {total:.6g}.")


if __name__ == "__main__":
    main()
