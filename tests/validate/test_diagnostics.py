"""Each fault's rendered text. A case marks the line that must be blamed with `# here`."""

import dataclasses
import inspect

import pytest

import lanewise as lw
from lanewise.ir import Instr
from lanewise.validate import CODES, check, validate

CASES = {}


def case(code, message, fix, workgroup_size=64):
    def register(build):
        CASES[build.__name__] = (build, code, message, fix, workgroup_size)

    return register


def one(b, dtype=lw.i32):
    return b.const(1, dtype)


def first_lanes(b):
    return b.op("lt", b.local_id(), b.const(16, lw.index))


@case("duplicate-name", "Two parameters are named `x`.", "rename one.")
def duplicate_name(b):
    b.buffer("x", lw.f32)
    b.scalar("x", lw.f32)  # here


@case("array-shape", "The shared array `tile` has the shape (4, 0).", "make every extent 1 or more.")
def empty_axis(b):
    b.shared("tile", lw.f32, (4, 0))  # here


@case("array-shape", "`x` has -1 axes.", "give it from 0 to 64 axes.")
def negative_rank(b):
    x = b.buffer("x", lw.f32, ndim=-1)  # here
    b.load(x, b.global_id())


@case(
    "too-much-memory",
    "With `second`, the local arrays take 65,540 bytes, and the limit is 65,536.",
    "make them smaller, or pass an array argument as scratch space.",
)
def too_much_memory(b):
    b.local("first", lw.f32, 16384)
    b.local("second", lw.f32, 1)  # here
    b.local("third", lw.f32, 1)


@case("malformed", "This `const` has the attribute 256.", "build it through lw.Builder.")
def constant_too_wide(b):
    b.const(1, lw.u8).attr = 256  # here


@case("unknown-operation", "There is no operation called `sqtr`.", "did you mean `sqrt`?")
def misspelt(b):
    b.op("neg", b.op("sqtr", one(b, lw.f32)))  # here


@case("unknown-operation", "There is no operation called `Max`.", "did you mean `maximum`?")
def synonym(b):
    b.op("Max", one(b), one(b))  # here


@case(
    "internal-operation",
    "This `quot` is for the compiler's own use, because it skips checks.",
    "use floor_div.",
)
def lowered_row(b):
    b.op("quot", one(b), one(b))  # here


@case("internal-operation", "This `read` is for the compiler's own use, because it skips checks.", "use load.")
def lowered_instruction(b):
    b.load(b.buffer("x", lw.f32), b.global_id()).op = "read"  # here


@case("operand-count", "`add` takes 2 operands, and was given 1.", "pass 2 operands.")
def too_few_operands(b):
    b.op("add", one(b))  # here


@case(
    "operand-count",
    "`atomic_cas` on `x` takes 1 index and 2 values, and was given 2 operands.",
    "pass 1 index and 2 values.",
)
def cas_without_expected(b):
    b.atomic("cas", b.buffer("x", lw.i32), b.global_id(), one(b))  # here


@case("operand-type", "The operand of `sin` is u32, and must be f32 or f64.", "cast it to f32.")
def sine_of_an_integer(b):
    b.op("sin", one(b, lw.u32))  # here


@case(
    "operand-type",
    "Operand 1 of `add` is bf16, and must be a 32- or 64-bit number.",
    "cast it to f32: narrow types are for storage.",
)
def narrow_arithmetic(b):
    b.op("add", one(b, lw.bf16), one(b, lw.bf16))  # here


@case(
    "operand-type",
    "The operand of `popcount` is f32, and must be a 32- or 64-bit integer.",
    "cast it to an integer type, or bitcast it to u32 to work on its bits.",
)
def bits_of_a_float(b):
    b.op("popcount", one(b, lw.f32))  # here


@case(
    "operand-mismatch",
    "`mul` needs operands of one type, and was given u32 and f32.",
    "cast them to one type, such as f32.",
)
def mixed_operands(b):
    b.op("mul", one(b, lw.u32), one(b, lw.f32))  # here


@case(
    "result-type",
    "This `neg` gives i32, but is marked as f32.",
    "correct the marked type; only a cast converts.",
)
def false_result_type(b):
    b.op("neg", one(b)).dtype = lw.f32  # here


@case(
    "condition-type",
    "The condition of `if` is i32, and must be bool.",
    "compare it with 0, or cast it to bool.",
)
def integer_condition(b):
    with b.if_(one(b)):  # here
        pass


@case(
    "bitcast-type",
    "A bitcast keeps the width: i32 has 32 bits, f64 64.",
    "bitcast to a type of 32 bits, or convert the value with a cast.",
)
def widening_bitcast(b):
    b.bitcast(one(b), lw.f64)  # here


@case("value-type", "`x` holds f32, and `store` was given i32.", "cast the value to f32.")
def store_converts_nothing(b):
    b.store(b.buffer("x", lw.f32), b.global_id(), one(b))  # here


@case("value-type", "The variable `n` holds i32, and `set` was given i64.", "cast the value to i32.")
def set_converts_nothing(b):
    b.set(b.var(one(b), "n"), one(b, lw.i64))  # here


@case(
    "out-of-scope",
    "`add` uses the loop counter of line {there}, which is visible only inside its own block.",
    "make a variable ahead of that block with b.var, set it inside, and get it here.",
)
def counter_after_its_loop(b):
    with b.for_(one(b), one(b)) as k:  # there
        pass
    b.op("add", k, k)  # here


@case(
    "out-of-scope",
    "`neg` uses the `lane_id` of line {there}, which is visible only inside its own block.",
    "make a variable ahead of that block with b.var, set it inside, and get it here.",
)
def value_of_the_other_arm(b):
    with b.if_(first_lanes(b)):
        lane = b.lane_id()  # there
    with b.else_():
        b.op("neg", lane)  # here


@case(
    "undefined-value",
    "`neg` uses the `lane_id` of line {there}, which is defined later, or in another program.",
    "use a value that this program has already made.",
)
def value_of_another_program(b):
    lane = lw.Builder("other").lane_id()  # there
    b.op("neg", lane)  # here


@case(
    "not-a-value",
    "`neg` uses the `var` of line {there}, which is a variable, not a value.",
    "read it with b.get.",
)
def variable_as_value(b):
    n = b.var(one(b))  # there
    b.op("neg", n)  # here


@case(
    "not-a-variable",
    "`get` uses the `lane_id` of line {there}, which is not a variable.",
    "pass a variable made with b.var.",
)
def value_as_variable(b):
    lane = b.lane_id()  # there
    b.get(lane)  # here


@case(
    "undeclared",
    "`x` is not a parameter or an array of `example`.",
    "declare it with the builder of this program.",
)
def array_of_another_program(b):
    b.length(lw.Builder("other").buffer("x", lw.f32))  # here


@case("access-mode", "`x` is read-only, and `store` writes to it.", 'declare `x` with access="read_write".')
def store_to_read_only(b):
    b.store(b.buffer("x", lw.i32, "read"), b.global_id(), one(b))  # here


@case("access-mode", "`x` is write-only, and `load` reads it.", 'declare `x` with access="read_write".')
def load_from_write_only(b):
    b.load(b.buffer("x", lw.i32, "write"), b.global_id())  # here


@case(
    "access-mode",
    "`x` is write-only, and `atomic_or` reads and writes it.",
    'declare `x` with access="read_write".',
)
def atomic_on_write_only(b):
    b.atomic("or", b.buffer("x", lw.i32, "write"), b.global_id(), one(b))  # here


@case(
    "index-count",
    "This access to `x` takes 2 indices, and was given 1.",
    "give one index for each axis, or one flat index.",
)
def too_few_indices(b):
    b.load(b.buffer("x", lw.f32, ndim=2), b.global_id())  # here


@case("index-type", "An index of `x` is u32, and must be index.", "cast it to lw.index.")
def unsigned_index(b):
    b.load(b.buffer("x", lw.f32), one(b, lw.u32))  # here


@case("index-type", "The lane of `subgroup_shuffle` is i32, and must be index.", "cast it to lw.index.")
def shuffle_lane(b):
    b.op("subgroup_shuffle", one(b), one(b))  # here


@case(
    "negative-index",
    "`x` is indexed with -2, but the IR's indices do not count from the end.",
    "subtract from the extent, as in x[len(x) - 2].",
)
def negative_index(b):
    x, place = b.buffer("x", lw.i32), b.const(-2, lw.index)
    b.load(x, place, fill=one(b))
    b.load(x, place)  # here


@case("axis", "The grid has 3 axes, so there is no axis 3.", "use an axis from 0 to 2.")
def grid_axis(b):
    b.global_id(3)  # here


@case("axis", "`x` has 1 axis, so there is no axis 1.", "use axis 0.")
def array_axis(b):
    b.length(b.buffer("x", lw.f32), 1)  # here


@case(
    "atomic-type",
    "`x` holds f16, and `atomic_max` needs a 32- or 64-bit number.",
    "use an array of another type, such as f32.",
)
def half_atomic_max(b):
    b.atomic("max", b.buffer("x", lw.f16), b.global_id(), one(b, lw.f16))  # here


@case(
    "atomic-on-local",
    "`atomic_add` cannot be used on `x`, a local array.",
    "load and store: no other invocation can see it.",
)
def atomic_on_local(b):
    b.atomic("add", b.local("x", lw.i32, 4), b.global_id(), one(b))  # here


@case("jump-outside-loop", "`break` is not inside a loop.", "move it into a loop, or use an if.")
def break_outside_loop(b):
    with b.if_(first_lanes(b)):
        b.break_()  # here


@case(
    "subgroup-size",
    "`subgroup_sum` needs whole subgroups of 32, and the workgroup has 48 invocations.",
    "use a workgroup size that is a multiple of 32, such as 64.",
    workgroup_size=(16, 3),
)
def partial_subgroup(b):
    total = b.op("subgroup_sum", b.op("group_sum", one(b)))  # here
    b.op("subgroup_max", total)


@case(
    "divergent-collective",
    "Every invocation of a workgroup must reach this `barrier`, but the condition at line {there} may differ "
    "between them.",
    "move it out of the branch and ahead of any return, or use a condition that the workgroup shares.",
)
def barrier_in_a_branch(b):
    with b.if_(first_lanes(b)):  # there
        with b.if_(first_lanes(b)):
            b.barrier()  # here


@case(
    "divergent-collective",
    "Every invocation of a workgroup must reach this `group_sum`, but the loop at line {there} may run a "
    "different number of times for each.",
    "loop over a range that the whole workgroup shares, and guard the other work with an if.",
)
def collective_in_an_uneven_loop(b):
    with b.for_(b.local_id(), b.const(99, lw.index)):  # there
        b.op("group_sum", one(b))  # here


@case(
    "divergent-collective",
    "Every invocation of a workgroup must reach this `barrier`, but the condition at line {there} lets some "
    "of them break, continue or return early.",
    "let every invocation carry on to it, and put only the other work under the condition.",
)
def barrier_ahead_of_a_divergent_break(b):
    with b.loop():
        b.barrier()  # here
        with b.if_(b.scalar("done", lw.bool)):
            b.break_()
        with b.if_(first_lanes(b)):  # there
            b.break_()


@pytest.mark.parametrize("name", CASES)
def test_rendered_text(name):
    build, code, message, fix, workgroup_size = CASES[name]
    b = lw.Builder("example", workgroup_size)
    build(b)
    lines, first = inspect.getsourcelines(build)
    marks = {text.split("# ")[-1].strip(): (first + k, text.strip()) for k, text in enumerate(lines)}
    (line, source), there = marks["here"], marks.get("there", (0,))[0]
    assert [str(fault) for fault in validate(b.finish())] == [
        f"error[{code}]: {message.format(there=there)}\n"
        f"  --> {__file__}:{line}\n"
        f"  {line} | {source}\n"
        f"  {' ' * len(str(line))} | {'^' * len(source)}\n"
        f"  Fix: {fix}"
    ]


def only_fault(program):
    (fault,) = validate(program)
    return fault.code, fault.message, fault.fix


def test_workgroup_size():
    assert validate(lw.Builder("full", (32, 32)).finish()) == []
    assert only_fault(lw.Builder("large", (32, 33)).finish()) == (
        "workgroup-size",
        "The workgroup size (32, 33, 1) makes 1056 invocations.",
        "use from 1 to 1024 invocations in all, such as 256 or (16, 16).",
    )


def test_too_many_instructions():
    body = [Instr("lane_id", dtype=lw.index) for _ in range(200_001)]
    assert only_fault(dataclasses.replace(lw.Builder("long").finish(), body=body)) == (
        "too-many-instructions",
        "`long` has more than 200,000 instructions, which is the limit.",
        "replace an unrolled loop with a run-time loop, or split the kernel.",
    )


@pytest.mark.parametrize("depth", [101, 5000])
def test_nesting_too_deep(depth):
    body = []
    for _ in range(depth):
        body = [Instr("loop", blocks=(body,))]
    assert only_fault(dataclasses.replace(lw.Builder("deep").finish(), body=body)) == (
        "nesting-too-deep",
        "This block is nested more than 100 deep, which is the limit.",
        "combine nested conditions into one, or choose between values with select.",
    )


def test_every_code_has_a_case():
    limits = {"workgroup-size", "too-many-instructions", "nesting-too-deep"}
    of_tiles = {"tile-shape", "tile-operand", "tile-map", "varying-operand"}  # Their cases are in tests/tiles.
    assert {code for _, code, *_ in CASES.values()} | limits | of_tiles == set(CODES)


def test_the_error_names_regions_and_says_a_repeated_fault_once():
    b = lw.Builder("unrolled")
    with b.region("outer"), b.region("inner"):
        for _ in range(3):
            b.op("sin", one(b))
    program = b.finish()
    assert len(validate(program)) == 3
    with pytest.raises(lw.CompileError, match="in region outer > inner") as raised:
        check(program)
    assert len(raised.value.diagnostics) == 1
