"""Users can import every type that a public signature names.

This reads the source, because at run time an alias such as `Duration` has lost its name.
"""

import ast
import functools
import importlib
from pathlib import Path

import pytest

import trioqueue
from trioqueue import testing

ROOT = Path(trioqueue.__file__).parent.parent
# The modules that the manual imports from, with the names that it shows.
PUBLIC = {
    "trioqueue": trioqueue.__all__,
    "trioqueue.testing": sorted(set(testing.__all__) - {"strategies", "sync"}),
    "trioqueue.testing.strategies": ["args", "errors", "jobs", "options"],
    "trioqueue.testing.sync": ["inserted", "published"],
    "trioqueue.dashboard": ["Dashboard", "with_token"],
    "trioqueue.integrations.django": ["DjangoApp"],
    "trioqueue.integrations.logging": ["Logging"],
    "trioqueue.integrations.otel": ["OpenTelemetry"],
    "trioqueue.integrations.prometheus": ["Prometheus"],
    "trioqueue.integrations.sentry": ["Sentry"],
    "trioqueue.integrations.trio_asyncio": ["AsyncioBridge"],
}
# Users are handed these, and never call their constructors.
MADE_BY_THE_PACKAGE = {"EventStream", "Function", "Insertable", "Job", "SyncJob"}
FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef


@functools.cache
def statements(module):
    path = ROOT.joinpath(*module.split("."))
    tree = ast.parse(
        (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text()
    )
    blocks = ast.If | ast.With
    return [s for top in tree.body for s in (top.body if isinstance(top, blocks) else [top])]


def definition(module, name):
    """The module and the statement that define a name; `None` if it is not the package's."""
    if module.partition(".")[0] != "trioqueue":
        return None
    first, _, rest = name.partition(".")
    for node in statements(module):
        match node:
            case ast.ImportFrom():
                for alias in node.names:
                    if (alias.asname or alias.name) == first:
                        if rest:
                            return definition(f"{node.module}.{alias.name}", rest)
                        return definition(node.module, alias.name)
            case (
                ast.Assign([ast.Name(id)])
                | ast.AnnAssign(ast.Name(id))
                | ast.TypeAlias(ast.Name(id))
            ):
                if id == name:
                    return module, node
            case ast.ClassDef() | ast.FunctionDef() | ast.AsyncFunctionDef() if node.name == name:
                return module, node
    return None


def names_in(annotation):
    match annotation:
        case ast.Name() | ast.Attribute():
            yield ast.unparse(annotation)
        case ast.Constant(value=str(text)):
            yield from names_in(ast.parse(text, mode="eval"))
        case ast.Subscript(value=ast.Name(id="Literal")) | None:
            return
        case _:
            for child in ast.iter_child_nodes(annotation):
                yield from names_in(child)


def attribute_types(constructor):
    """From `self.jobs = Jobs(self)` and `self.name: str = ...`."""
    for node in ast.walk(constructor):
        match node:
            case ast.Assign([ast.Attribute(attr=name)], ast.Call(ast.Name(id) as cls)):
                if not name.startswith("_") and id[0].isupper():
                    yield cls
            case ast.AnnAssign(ast.Attribute(attr=name), annotation) if not name.startswith("_"):
                yield annotation


def annotations(node):
    yield from getattr(node, "type_params", ())
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            yield node.returns
            yield from (arg.annotation for arg in ast.walk(node.args) if isinstance(arg, ast.arg))
        case ast.AnnAssign():
            yield node.annotation
        case ast.Assign() | ast.TypeAlias():
            yield node.value
        case ast.ClassDef():
            for member in node.body:
                if isinstance(member, ast.AnnAssign) and not member.target.id.startswith("_"):
                    yield member.annotation
                elif isinstance(member, FUNCTIONS) and member.name == "__init__":
                    yield from attribute_types(member)
                    if node.name not in MADE_BY_THE_PACKAGE:
                        yield from annotations(member)
                elif isinstance(member, FUNCTIONS) and not is_private(member.name):
                    yield from annotations(member)


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def unexported(public):
    exported = {definition(module, name) for module, names in public.items() for name in names}
    assert None not in exported
    # Not the package's own: Hypothesis's `SearchStrategy`, shortened.
    exported.add(definition("trioqueue.testing.strategies", "Strategy"))
    missing, seen, waiting = set(), set(), list(exported)
    while waiting:
        module, node = found = waiting.pop()
        if found in seen:
            continue
        seen.add(found)
        for name in (name for annotation in annotations(node) for name in names_in(annotation)):
            if used := definition(module, name):
                waiting.append(used)
                # The protocols that `JobArgs` and `JobKind` are made of are of no use alone.
                is_part = used[0] == "trioqueue.model.job_args" and is_private(name)
                if not (used in exported or is_part):
                    missing.add(f"{used[0]}.{name.rpartition('.')[2]}")
        for base in getattr(node, "bases", ()):
            waiting += filter(None, [definition(module, name) for name in names_in(base)])
    return sorted(missing)


def test_every_type_in_a_public_signature_is_exported():
    assert unexported(PUBLIC) == []


@pytest.mark.parametrize("name", ["Duration", "JobFilters", "Jobs", "SyncJob", "Connection"])
def test_a_type_that_is_left_out_is_found(name):
    rest = [other for other in trioqueue.__all__ if other != name]
    [found] = unexported(PUBLIC | {"trioqueue": rest})
    assert found.endswith(f".{name}")


@pytest.mark.parametrize("module", ["trioqueue", "trioqueue.testing"])
def test_every_exported_name_can_be_imported(module):
    package = importlib.import_module(module)
    assert [name for name in package.__all__ if not hasattr(package, name)] == []
