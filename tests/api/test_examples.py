"""Every export has a docstring with an example, and the example gives what it shows."""

import doctest
import re

import numpy as np
import pytest
from support.public import EXPORTS, docstring_of, examples_of

import lanewise as lw
from lanewise import ops
from lanewise.ops.catalog import registration


@pytest.fixture(autouse=True)
def registry_as_it_was():
    before = set(lw.registry)
    yield
    for id in set(lw.registry) - before:
        del registration._entries[id]


MADE_BY = {
    "lw.Array": "lw.asarray",
    "lw.Autotuned": "lw.autotune",
    "lw.DType": "lw.f32",
    "lw.Diagnostic": "lw.validate",
}
MADE_BY |= {"lw.Kernel": "lw.kernel", "lw.OpEntry": "lw.registry", "lw.Program": "lw.Builder", "lw.ops": "ops.softmax"}


@pytest.mark.parametrize("label", EXPORTS)
def test_a_docstring_says_what_it_is_and_shows_it_with_a_result(label):
    text = docstring_of(label)
    examples = doctest.DocTestParser().get_examples(text)
    assert text.partition(">>>")[0].strip()
    assert any(example.want for example in examples)
    assert re.search(rf"\b{MADE_BY.get(label, label)}\b", "".join(example.source for example in examples))


@pytest.mark.parametrize("test", [test for label in EXPORTS for test in examples_of(label)], ids=lambda test: test.name)
def test_an_example_gives_what_it_shows(test):
    test.globs, report = {"__name__": "example", "lw": lw, "np": np, "ops": ops}, []
    results = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(test, out=report.append)
    assert not results.failed, "".join(report)
