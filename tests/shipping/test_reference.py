"""The reference lists every public name, and the docstrings that it shows are complete.

The examples in those docstrings run as doctests, and `make docs` fails on an unknown parameter.
"""

import inspect
import pkgutil
import re
import tomllib
from annotationlib import Format
from pathlib import Path

import pytest
from pydantic import BaseModel

import streamlr
from streamlr import AsyncClient, Client, adapters, client, files
from streamlr.client.producer import AsyncProducer, Producer

ROOT = Path(__file__).parents[2]
PAGES = "".join(page.read_text() for page in sorted(ROOT.glob("docs/reference/*.md")))
CONFIG = tomllib.loads((ROOT / "zensical.toml").read_text())["project"]
FILTERS = CONFIG["plugins"]["mkdocstrings"]["handlers"]["python"]["options"]["filters"]
ENTRIES = [pkgutil.resolve_name(name) for name in re.findall(r"^::: (.*)", PAGES, re.MULTILINE)]
BLOCKING_CLASSES = {AsyncClient: Client, AsyncProducer: Producer}
CONSTRUCTED_CLASSES = [Client, streamlr.Regression, streamlr.Worker, files.Layout]


def is_shown(name):
    return not any(re.search(pattern.removeprefix("!"), name) for pattern in FILTERS)


def get_methods(cls):
    return {
        name: member
        for name in filter(is_shown, dir(cls))
        if inspect.isroutine(member := getattr(cls, name, None))
        and (getattr(member, "__module__", None) or "").startswith("streamlr")
    }


def get_parameters(function):
    signature = inspect.signature(function, annotation_format=Format.STRING)
    return [name for name in signature.parameters if name != "self"]


def get_section(function, title):
    section = re.search(rf"^{title}:\n((?: .*\n|\n)*)", f"{inspect.getdoc(function)}\n", re.M)
    return section[1] if section else ""


def list_callables():
    """Yield each function, method and constructor that users call, with its name as the id."""
    for entry in ENTRIES:
        if inspect.isfunction(entry):
            yield pytest.param(entry, id=entry.__name__)
        elif inspect.isclass(entry) and entry not in BLOCKING_CLASSES:
            if entry in CONSTRUCTED_CLASSES:
                yield pytest.param(entry, id=entry.__name__)
            for name, method in get_methods(entry).items():
                yield pytest.param(method, id=f"{entry.__name__}.{name}")


@pytest.mark.parametrize(
    "module", [streamlr, adapters, client, files], ids=lambda module: module.__name__
)
def test_reference_lists_every_exported_name(module):
    listed = [*ENTRIES, streamlr.StreamlrError]  # the module `errors` is listed whole
    assert [name for name in module.__all__ if getattr(module, name) not in listed] == []


@pytest.mark.parametrize("function", list(list_callables()))
def test_docstring_has_parameters_errors_and_example(function):
    parameters = get_parameters(function)
    assert re.findall(r"^    \**(\w+):", get_section(function, "Args"), re.M) == parameters
    if set(parameters) - {"model"}:  # `Client` lists the errors that any method can raise
        assert re.search(r"\w+Error:", get_section(function, "Raises"))
    assert ">>>" in get_section(function, "Examples")


@pytest.mark.parametrize(
    "record",
    [entry for entry in ENTRIES if inspect.isclass(entry) and issubclass(entry, BaseModel)],
    ids=lambda record: record.__name__,
)
def test_every_field_is_described(record):
    """A field has a description, or another's description or the class's names it in backticks."""
    source = "".join(
        inspect.getsource(cls) for cls in record.__mro__ if "streamlr" in cls.__module__
    )
    described = {
        *re.findall(r'^    (\w+): .*\n    """', source, re.M),
        *re.findall(r"`(\w+)`", source),
        *(name for name, field in record.model_fields.items() if field.description),
    }
    assert set(filter(is_shown, record.model_fields)) - described == set()


@pytest.mark.parametrize("cls", BLOCKING_CLASSES, ids=lambda cls: cls.__name__)
def test_async_class_has_the_methods_of_its_blocking_class(cls):
    actual, expected = (
        {name: get_parameters(method) for name, method in get_methods(each).items()}
        for each in (cls, BLOCKING_CLASSES[cls])
    )
    assert actual == expected
