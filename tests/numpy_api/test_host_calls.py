"""Functions that run on the host, against the plain program."""

import numpy as np
import pytest

import lanewise as lw


def assert_as_plain(plain, *args):
    np.testing.assert_allclose(lw.fuse(plain)(*args), plain(*args), 1e-12, strict=True)


def test_a_callback_sees_its_variables_as_they_were():
    def plain(a):
        first = a[0]
        return np.stack([np.apply_along_axis(lambda row: row * k + first, 1, a) for k in (1, 2)])  # noqa: B023

    assert_as_plain(plain, np.arange(6.0).reshape(2, 3))


def test_integers_may_be_a_matrix_or_indices():
    assert_as_plain(lambda a: np.linalg.solve(a, np.polyfit(a[0], a[1], 1)), np.array([[2, 1], [1, 3]]))
    assert_as_plain(lambda k: np.add.reduceat(np.arange(2.0), k), np.array([0, 1, 0]))


def test_an_operand_is_not_overwritten():
    linalg = pytest.importorskip("scipy.linalg")

    def plain(b):
        return linalg.solve(np.array([[2.0, 1], [4, 3]]).T, b, overwrite_a=True)

    assert_as_plain(plain, np.array([1.0, 5]))


def test_scipys_filters():
    fft, ndimage = map(pytest.importorskip, ("scipy.fft", "scipy.ndimage"))
    assert_as_plain(lambda x: fft.dct(ndimage.laplace(x)), np.array([1.0, 5, 2]))
    with pytest.raises(lw.ArgumentError, match="laplace"):
        lw.fuse(lambda x: ndimage.laplace(x, output=np.zeros(3)))(np.ones(3))


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed, np.savetxt])
@pytest.mark.sample(1)
def test_made_up_values_reach_no_file(save, tmp_path):
    with pytest.raises(lw.ArgumentError, match=f"(?s)`np.{save.__name__}`.*save it outside"):
        lw.fuse(lambda x: save(f"{tmp_path}/x", x + 1))(np.ones(3))
    assert not list(tmp_path.iterdir())


def test_scipys_ufuncs_have_their_own_names():
    special = pytest.importorskip("scipy.special")
    assert "scipy.special.erf" in str(lw.fuse(lambda x: special.erf(x)).explain(np.ones(3)))
    with pytest.raises(lw.ArgumentError, match=r"^`scipy.special.j0` has no derivative"):
        lw.vjp(lambda x: special.j0(x).sum(), np.ones(3))[1](1.0)
    with pytest.raises(lw.ArgumentError, match=r"^`scipy.special.erf.at` cannot be traced"):
        lw.fuse(lambda x: special.erf.at(x, [0]))(np.ones(3))


@pytest.mark.parametrize(
    ("name", "call"), [("poly1d", lambda x: np.poly1d(x)), ("ma.masked_invalid", lambda x: np.ma.masked_invalid(x))]
)
def test_a_refusal_names_the_function_that_the_user_called(name, call):
    with pytest.raises(lw.ArgumentError, match=f"^`np.{name}` cannot take a traced array"):
        lw.fuse(call)(np.ones(3))
