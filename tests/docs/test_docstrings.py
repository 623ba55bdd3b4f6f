"""The examples in the public docstrings run."""

import doctest

import numpy as np
import pytest

import lanewise as lw
from lanewise import ops


def docstring_examples():
    finder = doctest.DocTestFinder()
    for module in (lw, ops):
        for name in module.__all__:
            if callable(value := getattr(module, name)):
                tests = finder.find(value, f"{module.__name__}.{name}", module=False, globs={})
                yield from (test for test in tests if test.examples)


@pytest.mark.parametrize("example", list(docstring_examples()), ids=lambda test: test.name)
def test_docstring_examples(example):
    example.globs = {"__name__": "example", "lw": lw, "np": np, "ops": ops}
    report = []
    results = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(example, out=report.append)
    assert not results.failed, "".join(report)
