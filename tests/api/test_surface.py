"""What Lanewise offers is exactly what surface.txt lists."""

import ast
import inspect
import pkgutil
import queue
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import typer
from support.public import EXPORTS, exported

import lanewise as lw
from lanewise import ops
from lanewise.cli import app
from lanewise.ir import OPERATIONS
from lanewise.ir.instructions import GROUP_OPS, SUBGROUP_OPS
from lanewise.runtime import backends
from lanewise.testing.conformance import Failure

PACKAGE = Path(lw.__file__).parent
LISTING = [
    line
    for line in Path(__file__).with_name("surface.txt").read_text("utf-8").splitlines()
    if line and not line.startswith("#")
]
PRIVATE = {line.removeprefix("private ") for line in LISTING if line.startswith("private ")}
CONSTRUCTED_BY_USERS = (lw.Builder, lw.Case, lw.ElementwiseInputs, lw.Law, lw.Tolerance, ops.Matcher)
PROTOCOLS = (
    *("__array__", "__cuda_array_interface__", "__dlpack__"),
    *("__bool__", "__call__", "__getitem__", "__iter__", "__len__"),
)

BROKEN = """\
These lines of tests/api/surface.txt are promises to users, and the code no longer keeps them:

{}

The surface only grows. Keep the old name, arguments and defaults working. Edit a line only to add an optional
argument at its end or by keyword. A `private` line is no promise: delete it with its member."""
UNDECIDED = """\
These look public, and tests/api/surface.txt does not list them:

{}

Add each line there to promise it for good. Or else hide the name: start it with `_`, or, for a member, list it as
`private Class.member` and say in the class's docstring which members are public."""


def spelled(function):
    """Its parameters without annotations, which may improve."""
    declared = getattr(function, "_declaration", function)  # That has `out` and `backend` too.
    parameters = inspect.signature(declared).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def functions_in_the_stub():
    """test_the_stub_is_current ties these to the ops."""
    for node in ast.parse((PACKAGE / "ops" / "__init__.pyi").read_text("utf-8")).body:
        if isinstance(node, ast.FunctionDef):
            for argument in (*node.args.args, *node.args.kwonlyargs):
                argument.annotation = None
            yield f"ops.{node.name}", f"({ast.unparse(node.args)})"


def exports():
    stubbed = dict(functions_in_the_stub())
    yield f"lw.__version__: a {type(lw.__version__).__name__}"
    for label in EXPORTS:
        value = exported(label)
        if isinstance(value, type) and issubclass(value, BaseException):
            yield f"{label}: a kind of {', '.join(base.__name__ for base in value.__bases__)}"
        elif isinstance(value, type) and value not in CONSTRUCTED_BY_USERS:
            yield f"{label}: a class"
        elif isinstance(value, lw.DType):
            yield f"{label}: a DType"
        elif callable(value):
            yield label + (stubbed.get(label) or spelled(value))
        else:
            yield f"{label} = {value}" if isinstance(value, int) else label


def samples():
    """An object of each kind that users get."""

    def twice(x):
        return x * 2

    x, traced, builder = np.ones(2), queue.SimpleQueue(), lw.Builder("sample")
    lw.fuse(lambda x: traced.put(x) or x)(x, backend="reference")
    plan, entry = lw.fuse(twice).explain(x, backend="reference"), lw.registry["lanewise.nn.relu"]
    buffer, value = builder.buffer("x", lw.f32), builder.global_id()
    builder.op("nothing")
    program = builder.finish()
    faults = lw.validate(program)
    objects = [
        *(lw.zeros(1, lw.f32, backend="cpu"), lw.f32, builder, buffer, value, program, faults[0], faults[0].site),
        *(lw.autotune([{}])(twice), lw.func(twice), lw.elementwise(twice), lw.fuse(twice), plan, plan.kernels[0]),
        *(lw.custom_vjp(twice, twice), lw.vjp(twice, x, backend="reference")[1], traced.get(), ops.Matcher(["a"])),
        *(entry, entry.cases[0], entry.tolerance, entry.laws[0], lw.ElementwiseInputs([lw.f32])),
        *(lw.conform("lanewise.core.indexed_map", "reference"), Failure("law", "", "")),
        *(lw.Error("", ""), lw.CompileError(faults), lw.SanitizerError(faults[0])),
    ]
    labels = {"FusedFunction": "Fused", "TracedArray": "Traced", "ExplainedKernel": "Launch"}
    return {labels.get(type(each).__name__, type(each).__name__): each for each in objects} | {
        "Kernel": lw.kernel(twice)
    }


@pytest.fixture(scope="module")
def objects():
    return samples()


def own_names(value):
    names = dir(value) if value.__class__ is type(value) else dir(type(value))  # A traced array claims NumPy's class.
    return set(names) - set(dir(Exception) if isinstance(value, Exception) else ())


def members(label, value):
    for name in sorted(own_names(value)):
        if name.startswith("_") and name not in PROTOCOLS:
            continue
        member = f"{label}.{name}"
        if member in PRIVATE:
            yield f"private {member}"
        elif label != "Traced" and inspect.isfunction(getattr(type(value), name, None)):
            yield member + spelled(getattr(value, name))
        else:
            yield member  # A traced array's methods take what NumPy's do.


def command_line():
    for name, command in typer.main.get_command(app).commands.items():
        yield f"lanewise {name}"
        for each in command.params:
            is_option = each.param_type_name == "option"
            words = [*each.opts, *each.secondary_opts] if is_option else [each.name.upper() + "..." * (each.nargs < 0)]
            yield f"lanewise {name} {' | '.join(words)}" + " (required)" * each.required


def names_in_text():
    sources = "".join(path.read_text("utf-8") for path in PACKAGE.rglob("*.py"))
    yield from (f"environment {name}" for name in sorted(set(re.findall(r"\bLANEWISE_[A-Z_]+", sources))))
    yield from (f"backend {name}" for name in backends.NAMES)
    yield from (f"target {name}" for name in backends.SOURCE_TARGETS)
    valid = {name for name, operation in OPERATIONS.items() if not operation.lowered}
    yield from (f"b.op {name}" for name in sorted({*valid, *SUBGROUP_OPS, *GROUP_OPS}))
    yield from (f"op {id}" for id in lw.registry if id.startswith("lanewise."))


def surface(objects):
    of_objects = [line for label, value in sorted(objects.items()) for line in members(label, value)]
    return [*exports(), *of_objects, *command_line(), *names_in_text()]


def test_every_promise_is_kept(objects):
    offered = set(surface(objects))
    if broken := [line for line in LISTING if line not in offered]:
        pytest.fail(BROKEN.format("\n".join(broken)), pytrace=False)


def test_nothing_is_offered_by_accident(objects):
    if undecided := [line for line in surface(objects) if line not in LISTING]:
        pytest.fail(UNDECIDED.format("\n".join(undecided)), pytrace=False)


def test_a_class_with_private_members_that_look_public_names_its_public_ones(objects):
    for label in {member.partition(".")[0] for member in PRIVATE}:
        said = re.search(r"public members?\b([^.]*)\.", inspect.getdoc(type(objects[label])).replace("\n", " "))
        assert said, label
        promised = {name for name in own_names(objects[label]) if f"{label}.{name}" not in PRIVATE and name[0] != "_"}
        assert set(re.findall(r"`(\w+)`", said[1])) == promised, label


@pytest.mark.parametrize("package", [lw, ops], ids=lambda package: package.__name__)
def test_dir_and_a_star_import_show_only_the_exports(package):
    namespace = {}
    exec(f"from {package.__name__} import *", namespace)
    for names in (dir(package), namespace):
        assert sorted(name for name in names if not name.startswith("__")) == sorted(package.__all__)


def test_only_three_exports_share_a_name_with_a_module():
    """Importing a module binds its name in its package. These are loaded with `lanewise`, before the functions."""
    modules = {package: {each.name for each in pkgutil.iter_modules(package.__path__)} for package in (lw, ops)}
    assert modules[lw] & set(lw.__all__) == {"backends", "export", "validate", "ops"}
    assert modules[ops] & set(ops.__all__) == set()


@pytest.mark.parametrize("first", ["lanewise", "lanewise.backends.cpu", "lanewise.validate.codes"])
@pytest.mark.sample(1)
def test_no_order_of_imports_puts_a_module_in_a_functions_place(first):
    script = f"""
import {first}, importlib, inspect, lanewise
for name in "backends backends.reference backends.debug validate runtime.kernels numpy_api.fuse cli testing".split():
    importlib.import_module("lanewise." + name)
print(*(name for each in (lanewise, lanewise.ops) for name in each.__all__ if inspect.ismodule(getattr(each, name))))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["ops"]
