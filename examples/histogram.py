"""How often each byte occurs: atomics on shared memory, then on the result."""

import numpy as np

import lanewise as lw

BINS = 256
CHUNK = 2**18
"""The bytes that one workgroup counts: many, so that merging its bins costs little."""


@lw.kernel(workgroup_size=BINS)
def count_bytes(data, counts):
    # Atomics on `counts` alone would queue up, so each workgroup first counts into bins of its own.
    bins = lw.shared(lw.u32, BINS)  # Shared memory starts as zeros.
    me, first = lw.local_id(), lw.group_id() * CHUNK
    for i in range(first + me, min(first + CHUNK, len(data)), BINS):
        lw.atomic_add(bins, data[i], 1)
    lw.barrier()
    lw.atomic_add(counts, me, bins[me])


def histogram(data, backend=None):
    counts = np.zeros(BINS, np.int64)
    count_bytes(data, counts, groups=-(-len(data) // CHUNK), backend=backend)
    return counts


def main():
    data = np.random.default_rng(0).binomial(255, 0.3, 600_000).astype(np.uint8)
    counts = histogram(data)
    np.testing.assert_array_equal(counts, np.bincount(data, minlength=BINS))
    print(f"The commonest byte is {counts.argmax()}: {counts.max()} of {len(data)}.")


if __name__ == "__main__":
    main()
