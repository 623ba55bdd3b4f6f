"""Exported kernels, whose extents and grid come at run time."""

import numpy as np
import pytest
from support import exports
from support.exports import build, needs_gcc, run

import lanewise as lw

pytestmark = needs_gcc


@pytest.fixture
def exported(tmp_path, device):
    def export(kernel, *examples, **options):
        made = lw.export(kernel, *examples, path=tmp_path, backend=device, **options)
        return lambda *args, **more: exports.call(made, *args, gpu=device == "cuda", **more)

    return export


@lw.kernel
def axpy(a, x, y):
    row, column = lw.global_id(1), lw.global_id(0)
    y[row, column] = a * x[row, column] + y[row, column]


def test_one_export_serves_any_size(exported):
    launch = exported(axpy, np.float32(2), *np.ones((2, 4, 3), np.float32))
    for shape, shift in [((300, 512), 0), ((7, 3), 0), ((5, 33), 4), ((0, 3), 0)]:
        x, y = np.random.default_rng(0).integers(0, 99, (2, *shape)).astype(np.float32)
        status, (_, found) = launch(3.0, x, *shape, y, *shape, *shape[::-1], 1, shift=shift)
        assert status == exports.OK and np.array_equal(found, 3 * x + y)
    x = np.ones((2, 8), np.float32)
    status, (found, _) = launch(3.0, x, 2, 8, x, 2, 8, 8, 2, 1)
    assert status == exports.OK and (found == 4).all()
    assert launch(3.0, x, 2, 8, x.copy(), 2, 8, 9, 2, 1)[0] == exports.OUT_OF_BOUNDS
    assert launch(3.0, x, 2, -8, x.copy(), 2, 8, 8, 2, 1)[0] == exports.INVALID
    assert launch(3.0, 0, 2, 8, x, 2, 8, 8, 2, 1)[0] == exports.INVALID


@lw.kernel(workgroup_size=64)
def reverse_groups(x, total):
    kept = lw.shared(x.dtype, 64)
    kept[lw.local_id()] = x[lw.global_id()]
    lw.barrier()
    x[lw.global_id()] = kept[63 - lw.local_id()]
    total[0] += kept[lw.local_id()]


@pytest.mark.sample(1)
@pytest.mark.parametrize("counts_groups", [False, True])
def test_shared_arrays_and_atomics(exported, counts_groups):
    x, total = np.arange(64 * 2000), np.zeros(1, np.int64)
    launch = exported(reverse_groups, x[:64], total, **{"groups": 1} if counts_groups else {})
    status, found = launch(x, len(x), total, 1, 2000 if counts_groups else len(x), 1, 1)
    assert status == exports.OK and found[1] == x.sum()
    assert np.array_equal(found[0], x.reshape(-1, 64)[:, ::-1].ravel())
    assert launch(x, len(x), total, 1, 2**60 if counts_groups else 65, 1, 1)[0] == exports.INVALID


def test_a_python_int_must_fit(exported):
    @lw.kernel
    def fill(x, n):
        x[lw.global_id()] = n

    launch = exported(fill, x := np.zeros(3, np.uint8), 1)
    assert launch(x, 3, 255, 3, 1, 1)[1][0].tolist() == [255] * 3
    assert launch(x, 3, 256, 3, 1, 1)[0] == exports.INVALID


def test_complex_numbers_and_tuples(exported):
    @lw.kernel
    def turn(z, by):
        z[lw.global_id()] = z[lw.global_id()] * by[0] + by[1]

    z = np.array([1 + 2j, 3j])
    assert exported(turn, z, (1j, 1.0))(z, 2, 2j, 0.5, 2, 1, 1)[1][0].tolist() == (z * 2j + 0.5).tolist()


def test_names_that_c_and_cxx_refuse(tmp_path):
    @lw.kernel
    def double(int, new, größe, int_, EOF):
        int[lw.global_id()] = new + größe + int_ + EOF

    made = [lw.export(double, np.zeros(1), *[1.0] * 4, path=tmp_path)]
    made += [lw.export(lambda x, note: -x, np.zeros(1), "*/ ??/\n", path=tmp_path / name) for name in ("free", "2 é")]
    assert [each.name for each in made] == ["double_", "free_", "n2_e"]
    main = """int main(void) {
        double x, y, z;
        REQUIRE(!double_(&x, 1, 1, 2, 3, 4, 1, 1, 1) && !free_(&x, &y) && !n2_e(&y, &z) && y == -10 && z == 10);
    }"""
    for compiler in ("gcc", "g++"):
        run(build(tmp_path, main, *made, compiler=compiler))
