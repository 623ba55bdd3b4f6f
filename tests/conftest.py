"""One suite, run on every backend: a test that takes `backend` runs once on each."""

import pytest

import lanewise as lw

BACKENDS = ["reference", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and "cuda" not in lw.backends():
        pytest.skip("needs an NVIDIA GPU, its driver and the cuda extra")
