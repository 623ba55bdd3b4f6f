"""Each fault of the kernel language, as the user reads it."""

import pickle

import numpy as np
import pytest
from support.sources import define

import lanewise as lw
from lanewise.lang.codes import CODES

# The body of `k(x, n)`, the code, the text that the caret marks, and words from the message or the fix.
FAULTS = [
    ("try:\n    pass\nfinally:\n    pass", "unsupported-syntax", "try:", "no exceptions"),
    ("y = {1: 2}", "unsupported-syntax", "{1: 2}", "A dict"),
    ("total = 1\nx[0] = totl", "unknown-name", "totl", "did you mean `total`?"),
    ("if n:\n    y = 1\nx[0] = y", "unset-name", "y", "`y` may not be set"),
    ("for k in range(n):\n    pass\nx[0] = k", "unset-name", "k", "`k` may not be set"),
    ("for k in range(n):\n    x[k] = y\n    y = 1", "unset-name", "y", "`y` may not be set"),
    ("x[0] = x.sum", "unknown-attribute", "x.sum", "`.shape`"),
    ("x[0] = lw.expo(1)", "unknown-attribute", "lw.expo", "did you mean `exp`?"),
    ("x[0] = TABLE[0]", "captured-array", "TABLE", "pass it as an argument"),
    ("BOX.v = n", "shared-struct", "BOX.v", "dataclasses.replace"),
    ("for v in lw.eye(2, lw.f32):\n    v *= 2", "lost-update", "v", "is a value"),
    ("x[0] = plain(1)", "not-callable", "plain(1)", "decorate `plain` with @lw.func"),
    ("x[0] = np.empty(n)", "not-callable", "np.empty(n)", "`lw.local("),
    ("x[0] = lw.fma(1, 2)", "bad-call", "lw.fma(1, 2)", "fma(x, y, z)"),
    ("x[0] = lw.global_id(3)", "bad-call", "lw.global_id(3)", "no axis 3"),
    ("x[0] = x + 1", "wrong-kind", "x + 1", "`x[i]`"),
    ("x[0] = 1.5 & n", "wrong-kind", "1.5 & n", "works on integers"),
    ("x[0] = x[0] + lw.u32(n)", "mixed-signedness", "x[0] + lw.u32(n)", "`lw.u32(...)`"),
    ("x[0] = x[0] + 2**31", "literal-overflow", "x[0] + 2**31", "2147483648 does not fit i32"),
    ("x[0] = n / 2", "needs-cast", "x[0]", "`lw.i32(...)`"),
    ("y = x if n else 1", "conflicting-values", "x if n else 1", "the array `x` on one"),
    ("y = x[0]\nwhile n:\n    x[0] = y\n    y = lw.u32(n)", "conflicting-values", "y", "i32 and u32"),
    ("y = lw.local(lw.f32, n)", "not-compile-time", "lw.local(lw.f32, n)", "`lw.comptime`"),
    ("assert n > 0", "not-compile-time", "n > 0", "before the launch"),
    ("y = (1, 2)[2]", "compile-time-error", "(1, 2)[2]", "IndexError"),
    ("assert x.ndim == 2, f'{x.ndim} axes'", "failed-assertion", "x.ndim == 2", "1 axes"),
    ("x[0, 0] = 1", "bad-index", "x[0, 0]", "takes 1 index, but got 2"),
    ("y = x[n / 2]", "bad-index", "x[n / 2]", "`//`"),
    ("y = x[n > 0]", "bad-index", "x[n > 0]", "0 or 1"),
    ("y = x[lw.global_id]", "bad-index", "x[lw.global_id]", "`global_id(...)`"),
    ("y = lw.global_id + 1", "wrong-kind", "lw.global_id + 1", "`global_id(...)`"),
    ("y = []\ny.append(n)", "unknown-attribute", "y.append", "`items += [v]`"),
    ("print(f'{x[0]!r:3}')", "bad-call", "x[0]", "leave out the `!`"),
    ("y = x[1:, :]", "bad-index", "x[1:, :]", "too many indices"),
    ("y = lw.tile_zeros((8, 8), lw.f32)", "tile-shapes", "lw.tile_zeros((8, 8), lw.f32)", "use (16, 16)"),
    ("y = lw.splat(1, 17)", "vector-width", "lw.splat(1, 17)", "1 to 16"),
    ("y = lw.splat(1, 2) + lw.splat(1, 3)", "vector-width", "lw.splat(1, 2) + lw.splat(1, 3)", "2 and 3"),
    ("a, b = 1, 2, 3", "bad-unpacking", "a, b", "2 targets for 3 values"),
    ("return n", "kernel-returns", "return n", "@lw.elementwise"),
    ("x[0] = endless(n)", "calls-too-deep", "endless(n)", "32 nested calls"),
    (
        "for k in lw.unroll(range(10**30)):\n    pass",
        "too-many-instructions",
        "lw.unroll(range(10**30))",
        "200,000",
    ),
    ("if n == 0:\n    pass\n" + "elif n == 1:\n    pass\n" * 100, "nesting-too-deep", "n == 1", "100 blocks"),
]
AT_LAUNCH = {"implicit-f64", "racing-update", "grid-for-groups"}
HELPERS = "TABLE = np.zeros(3000)\ndef plain(v):\n    return v\n@lw.func\ndef endless(n):\n    return endless(n)\n"
HELPERS += "import dataclasses\nBOX = dataclasses.make_dataclass('Box', ['v'])(1)\n"


def compile_error(source, *arguments, file=None):
    with pytest.raises(lw.CompileError) as caught:
        define(source, file)["k"].program(*arguments)
    return caught.value


@pytest.mark.parametrize(("body", "code", "marked", "words"), FAULTS, ids=[fault[1] for fault in FAULTS])
def test_rendered_text(body, code, marked, words):
    source = HELPERS + "@lw.kernel\ndef k(x, n):\n" + "".join(f"    {line}\n" for line in body.splitlines())
    error = compile_error(source, np.zeros(3, np.int32), 1)
    heading, place, quoted, carets, *_, fix = str(error).splitlines()
    assert heading.startswith(f"error[{code}]: ")
    assert place.startswith(f"  --> {error.diagnostics[0].file}:{error.diagnostics[0].line}, in ")
    assert quoted.endswith(source.splitlines()[error.diagnostics[0].line - 1].strip())
    assert quoted[carets.index("^") : len(carets)] == marked
    assert fix.startswith("  Fix: ")
    assert words in heading + fix


def test_every_code_is_tested():
    assert set(CODES) - {fault[1] for fault in FAULTS} == {"no-source", *AT_LAUNCH}


def test_the_chain_of_helper_calls():
    source = """
        @lw.func
        def inner(加):
            return 加 + 加[0.5]

        @lw.func
        def outer(x):
            return inner(x)

        @lw.kernel
        def k(x):
            x[0] = outer(x)
    """
    error = compile_error(source, np.zeros(3), file="model.py")
    assert str(pickle.loads(pickle.dumps(error))).splitlines() == [
        "error[bad-index]: An index must be an integer, but this is `0.5`.",
        "  --> model.py:3, in inner",
        "  3 | return 加 + 加[0.5]",
        "    |             ^^^^^^^",
        "  called from model.py:7, in outer",
        "  called from model.py:11, in k",
        "  in region outer > inner",
        "  Fix: use `//` in place of `/`, or cast with `int(...)`.",
    ]


def test_a_function_without_source_names_a_way_that_works(tmp_path):
    text, namespace = "@lw.kernel\ndef k(x):\n    x[0] = 1\n", {"lw": lw}
    exec(text, namespace)
    x = np.zeros(1)
    with pytest.raises(lw.CompileError, match=r"(?s)error\[no-source\].*write it to a file"):
        namespace["k"](x, grid=1)
    path = tmp_path / "generated.py"
    path.write_text(text)
    exec(compile(text, str(path), "exec"), namespace)
    path.write_text("# Edited after the import.\n")
    namespace["k"](x, grid=1, backend="reference")
    assert x[0] == 1


@pytest.mark.parametrize(
    ("body", "is_accepted"),
    [
        ("if lw.local_id() < 16:\n        lw.barrier()", False),
        ("if x[lw.local_id()] > 0:\n        return\n    lw.barrier()", False),
        (
            "for k in range(4):\n        if k == lw.local_id():\n            continue\n        lw.barrier()",
            False,
        ),
        ("lw.barrier()\n    for k in range(9):\n        if k == lw.local_id():\n            return", True),
        ("if lw.group_id() == 0:\n        lw.barrier()", True),
        ("if x[0] > 0 and len(x) > 2:\n        return\n    lw.barrier()", True),
        ("for k in range(lw.local_id()):\n        if k > 2:\n            break\n    lw.barrier()", True),
    ],
)
def test_barriers_need_uniform_control(body, is_accepted):
    source = f"@lw.kernel\ndef k(x):\n    {body}\n"
    if is_accepted:
        assert lw.validate(define(source)["k"].program(np.zeros(3))) == []
    else:
        assert "lw.barrier()" in str(compile_error(source, np.zeros(3)))
