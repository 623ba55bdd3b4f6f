"""Small axes are unrolled, and large maps are cut into parts. Whole numbers make every sum exact."""

from dataclasses import replace

import numpy as np
import pytest
from support.fusion import BF16, assert_as_numpy, assert_same, normal, whole

import lanewise as lw
from lanewise import ops
from lanewise.graph.fusion import nests, recomputing, turning
from lanewise.graph.fusion.families import Family, families
from lanewise.runtime import backends


@pytest.fixture
def as_if_large(monkeypatch):
    """Launches cost nothing, so small arrays get the plans of large ones."""
    monkeypatch.setattr(nests, "_FEWEST_SPLIT", {True: 0, False: 0})
    monkeypatch.setattr(turning, "_FEWEST_READS", 0)
    monkeypatch.setattr(nests, "_FEWEST_ROWS", 2)
    monkeypatch.setattr(recomputing, "_CPU_LAUNCH", 0)
    monkeypatch.setattr(recomputing, "_GPU_LAUNCH", 0)


def star(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] - u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def distances(p, q):
    return ((p[:, None] - q[None]) ** 2).sum(axis=2)


def forces(p, q):
    apart = p[:, None] - q[None]
    return (apart * abs(apart).max(axis=2, keepdims=True)).sum(axis=1)


FORMULAS = {
    "pooling": (lambda x: x.reshape(3, 5, 3, 19, 3).max(axis=(2, 4)), (3, 15, 57)),
    "stencil": (star, (13, 45)),
    "two stencils": (lambda u: star(star(u)), (15, 45)),
    "periodic": (lambda u: np.roll(u, 1, 0) - np.roll(u, (-2, 30), (0, 1)), (9, 37)),
    "distances": (distances, (37, 3), (35, 3)),
    "nearest": (lambda p, q: distances(p, q).argmin(axis=1), (33, 5), (70, 5)),
    "centred pairs": (lambda p, q: (d := distances(p, q)) - d.min(axis=1, keepdims=True), (11, 2), (130, 2)),
    "batches of pairs": (lambda p, q: (p[:, :, None] * q[:, None]).sum(axis=2), (3, 8), (3, 100)),
    "forces": (forces, (33, 3), (41, 3)),
    "pulls": (lambda p, q: forces(q, p).T + (p[:, None] * q).sum(axis=0).T, (70, 3), (21, 3)),
    "to planes": (lambda x: x.transpose(2, 0, 1).reshape(-1) + 1, (5, 27, 3)),
    "to pixels": (lambda x: x.transpose(1, 2, 0).reshape(-1) + 1, (5, 3, 27)),
    "reversed axes": (lambda x: x.T.reshape(-1) + 1, (35, 2, 37)),
    "to channels last": (lambda x: x.transpose(0, 2, 1).reshape(-1) + 1, (3, 32, 50)),
    "group means": (lambda x: x - x.sum(axis=(1, 3), keepdims=True), (2, 70, 3, 12)),
    "pixel shuffle": (lambda x: x.transpose(0, 3, 1, 4, 2).reshape(-1) + 1, (2, 2, 2, 5, 21)),
    "interleaved": (lambda a, b: np.stack([a, b * 2, a - b], -1), (7, 19), (7, 19)),
    "narrow parts": (lambda a, b: np.concatenate([a, b * 2], 1) + 1, (45, 7), (45, 11)),
    "wide parts": (lambda a, b: np.concatenate([a, b * 2, a[:, :0], a], 1)[:, 3:] + 1, (9, 70), (9, 33)),
    "blocks": (lambda a, b: np.vstack([np.hstack([a, b]), np.hstack([b, -a])]), (5, 40), (5, 33)),
    "reduced parts": (lambda a, b: np.concatenate([a, b], 1).sum(axis=1), (9, 5), (9, 4)),
    "channel means": (lambda x: x - x.sum(axis=(0, 1)), (9, 11, 3)),
    "small products": (lambda a, b: (a @ b @ a).sum(axis=2), (37, 3, 3), (37, 3, 3)),
}


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.float64], ids=lambda dtype: dtype.__name__)
@pytest.mark.sample(19, host=4)
def test_exact_answers(name, dtype, backend, as_if_large):
    function, *shapes = FORMULAS[name]
    assert_as_numpy(function, *(whole(*s, seed=k, dtype=dtype) for k, s in enumerate(shapes)), backend=backend)


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("is_serial", [False, True])
def test_the_debug_backend_finds_nothing(name, is_serial, as_if_large, monkeypatch):
    (function, *shapes), traits_of = FORMULAS[name], backends.traits_of
    monkeypatch.setattr(backends, "traits_of", lambda *args: replace(traits_of(*args), serial_workgroups=is_serial))
    assert_as_numpy(function, *(whole(*s, seed=k) for k, s in enumerate(shapes)), backend="debug")


@pytest.mark.parametrize(("name", "kernels"), [("pooling", 1), ("distances", 1), ("nearest", 1), ("small products", 1)])
def test_a_short_reduction_costs_no_kernel(name, kernels):
    function, *shapes = FORMULAS[name]
    assert len(lw.fuse(function).explain(*(whole(*shape) for shape in shapes)).kernels) == kernels


def test_two_separate_axes_are_not_both_unrolled():
    assert len(lw.fuse(lambda x: x.sum(axis=(0, 2))).explain(whole(40, 16, 63), backend="reference").kernels) == 2


def test_a_stencil_is_stored_only_where_that_is_cheaper():
    twice = lw.fuse(FORMULAS["two stencils"][0])
    small, large = (twice.explain(np.empty((side, side), np.float32)) for side in (20, 4000))
    assert len(small.kernels) == 1 and len(large.kernels) == 2 and "would cost more" in str(large)


@pytest.mark.parametrize("dtype", [np.float32, BF16], ids=["f32", "bf16"])
@pytest.mark.parametrize("dim", [3, 20])
@pytest.mark.sample(1)
def test_a_pair_has_the_same_bits_alone_and_among_many(dtype, dim, backend, as_if_large):
    p, q = normal(64, dim, dtype=dtype), normal(40, dim, seed=1, dtype=dtype)
    fused = lw.fuse(lambda p, q: distances(p.astype(lw.f32), q.astype(lw.f32)))
    assert_same(fused(p[5:6], q[7:8], backend=backend), fused(p, q, backend=backend)[5:6, 7:8])


@pytest.mark.sample(host=1)
def test_rows_that_read_the_same_columns_are_reduced_together(backend, as_if_large):
    p, q, fused = normal(10, 3), normal(300, 3, seed=1), lw.fuse(lambda p, q: (1 / (1 + distances(p, q))).sum(axis=1))
    assert "another part" in str(fused.explain(p, q, backend=backend))
    assert_same(
        np.concatenate([fused(p[k : k + 1], q, backend=backend) for k in range(10)]), fused(p, q, backend=backend)
    )


@pytest.mark.parametrize("count", [40, 300, 2100])
@pytest.mark.sample(1)
def test_a_force_has_the_same_bits_as_its_stored_terms_add_up_to(count, backend):
    def terms(p, q):
        return (p[:, None] - q[None]) * abs(p[:, None] - q[None]).max(axis=2, keepdims=True)

    p, q = normal(5, 3), normal(count, 3, seed=1)
    stored = lw.fuse(terms)(p, q, backend=backend)
    assert_same(lw.fuse(forces)(p, q, backend=backend), ops.sum(stored, axis=1, backend=backend))


def test_offsets_that_follow_a_pattern_share_a_parameter():
    found = families([0, 1, 2, 100, 101, 102, 200, 202, 1000, 1300])
    assert set(found.values()) == {Family(0, 3, 3, 100), Family(1000, 1, 2, 300)}
    assert found[202].place_of(202) == (2, 2)


@pytest.mark.parametrize("key", [np.s_[1::2, ::3], np.s_[::-2, 4:11:4], np.s_[3:4, 1::5]], ids=str)
def test_the_gradient_of_a_stepped_slice(key, backend, as_if_large):
    x, expected = whole(6, 12), np.zeros((6, 12), np.float32)
    expected[key] = upstream = whole(*x[key].shape, seed=1)
    pull = lw.fuse(lambda x, upstream: lw.vjp(lambda x: x[key], x)[1](upstream)[0])
    assert_same(pull(x, upstream, backend=backend), expected)
