"""In format 1, an access outside its array gave 0 and wrote nothing. Text in that format still means so."""

import numpy as np
import pytest

import lanewise as lw

TEXT = """lanewise-ir {version}
kernel outside workgroup_size (4, 1, 1)
buffer @x: i32 ndim 2 read_write
buffer @out: i32 ndim 1 write
%i: index = global_id[0]
%one: index = const 1
%two: index = const 2
%column: index = sub %i, %one
%twice: index = mul %i, %two
%place: index = sub %twice, %one
%eleven: i32 = const 11
%fifty: i32 = const 50
{body}
end
"""
X = [[10, 11], [12, 13]]
# Four invocations reach the columns -1, 0, 1 and 2 of the last row, or the flat places -1, 1, 3 and 5.
ACCESSES = {
    "load": ("%v: i32 = load @x %one, %column", X, [0, 12, 13, 0]),
    "flat load": ("%v: i32 = load[flat] @x %place", X, [0, 11, 13, 0]),
    "store": ("store @x %one, %column, %fifty", [[10, 11], [50, 50]], [-1] * 4),
    "flat store": ("store[flat] @x %place, %fifty", [[10, 50], [12, 50]], [-1] * 4),
    "atomic": ("%v: i32 = atomic_add @x %one, %column, %fifty", [[10, 11], [62, 63]], [0, 12, 13, 0]),
    "flat atomic": ("%v: i32 = atomic_cas[flat] @x %place, %eleven, %fifty", [[10, 50], [12, 13]], [0, 11, 13, 0]),
}


def text_of(name, version):
    """The access is inside a block, which the migration must enter."""
    line = ACCESSES[name][0] + "\nstore @out %i, %v" * ACCESSES[name][0].startswith("%v")
    return TEXT.format(version=version, body=f"%always: bool = lt %one, %two\nif %always {{\n{line}\n}}")


def run(text, backend):
    """The array and the values, once it is known that the rows around the array are untouched."""
    padded, out = np.array([[7, 7], *X, [7, 7]], np.int32), np.full(4, -1, np.int32)
    try:
        lw.kernel(lw.loads(text))(padded[1:3], out, grid=4, backend=backend)
    finally:
        assert padded[::3].tolist() == [[7, 7], [7, 7]]
    return padded[1:3].tolist(), out.tolist()


@pytest.mark.parametrize("name", ACCESSES)
def test_format_1_keeps_its_meaning_even_when_stored_again(backend, name):
    old = text_of(name, 1)
    new = lw.dumps(lw.loads(old))
    assert new.startswith("lanewise-ir 2\n") and lw.dumps(lw.loads(new)) == new
    assert run(old, backend) == run(new, backend) == ACCESSES[name][1:]


@pytest.mark.parametrize("name", ACCESSES)
def test_the_same_text_in_format_2_raises(backend, name):
    with pytest.raises(lw.BoundsError, match="outside `x`"):
        run(text_of(name, 2), backend)


def test_a_launch_that_surely_races_is_refused_in_format_1_too():
    body = "%old: i32 = load @x %one, %one\n%new: i32 = add %old, %fifty\nstore @x %one, %one, %new"
    with pytest.raises(lw.CompileError, match="updates would be lost"):
        run(TEXT.format(version=1, body=body), "reference")
