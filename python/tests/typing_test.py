"""The stub tells the truth about the extension module, and the public API is documented."""

import ast
import enum
import inspect
from pathlib import Path

import pytest

import tensorweft as tw
from tensorweft import _core

PACKAGE = Path(tw.__file__).parent


def declarations(body):
    named = {node.name: node for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    named |= {node.target.id: node for node in body if isinstance(node, ast.AnnAssign)}
    return named | {node.targets[0].id: node for node in body if isinstance(node, ast.Assign)}


def public(names):
    return {name for name in names if not name.startswith("_")}


def parameters(function):
    return [argument.arg for argument in function.args.args]


def check(owner, body):
    declared = declarations(body)
    inherited = {"code"} if owner is _core.InvalidArgumentError else set()
    actual = owner.__members__ if isinstance(owner, enum.EnumType) else vars(owner)
    assert public(declared) == public(actual) - inherited, owner
    for name, node in declared.items():
        member = actual[name]
        if isinstance(node, ast.ClassDef):
            check(member, node.body)
        elif isinstance(node, ast.Assign):
            assert member.value == node.value.value, name
        elif isinstance(member, property):
            assert (member.fset is not None) == isinstance(node, ast.AnnAssign), name
        elif isinstance(node, ast.FunctionDef):
            ((signature, _, _),) = member.__nb_signature__
            (real,) = ast.parse(f"{signature}: ...").body
            real.args.args[:0] = real.args.posonlyargs
            assert parameters(real) == parameters(node), name
            assert "property" not in map(ast.unparse, node.decorator_list), name


def test_the_stub_matches_the_module():
    assert (PACKAGE / "py.typed").exists()
    check(_core, ast.parse((PACKAGE / "_core.pyi").read_text()).body)


@pytest.mark.parametrize(
    ("typed", "native"),
    [
        (tw._cluster.ClusterOptions, _core.ClusterOptions),
        (tw._group.GroupOptions, _core.GroupOptions),
    ],
)
def test_the_typed_options_are_the_real_ones(typed, native):
    assert set(typed.__annotations__) == public(vars(native)) | public(vars(_core.Credentials))


@pytest.mark.parametrize("name", tw.__all__)
def test_the_public_api_has_docstrings(name):
    exported = getattr(tw, name)
    assert exported.__doc__
    for member in public(vars(exported)):
        if inspect.isroutine(routine := getattr(exported, member)):
            assert routine.__doc__, member
