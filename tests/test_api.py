"""Every public name is documented in full, and its example runs."""

import dataclasses
import doctest
import inspect
import re
import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import yaml

import napari_bpt_retrieval as api
from napari_bpt_retrieval.demo import make_demo
from napari_bpt_retrieval.engine.declaring import Settings

ROOT = Path(__file__).parents[1]
REFERENCE = (ROOT / "docs/reference.md").read_text("utf-8")
MODULES = [
    import_module(api.__name__ + name)
    for name in ("", ".errors", ".frontend", ".images", ".installing")
]
NAMES = {name: getattr(module, name) for module in MODULES for name in module.__all__}
CALLABLES = {
    name: each for name, each in NAMES.items() if inspect.isclass(each) or inspect.isfunction(each)
}
CONFIG = yaml.safe_load((ROOT / "mkdocs.yml").read_text("utf-8"))
FILTERS = CONFIG["plugins"][1]["mkdocstrings"]["handlers"]["python"]["options"]["filters"]
HIDDEN = re.compile("|".join(each.removeprefix("!") for each in FILTERS))
TOLD_ONCE = {"self", "cls", "progress", "stop"}  # at the top of the reference


def list_members(kind):
    """The methods and properties that the reference shows of a class."""
    own = [base for base in kind.__mro__ if base.__module__.startswith(api.__name__)]
    for base in own:
        for name, member in list(vars(base).items()):
            for wrapped in ("fget", "func", "__func__"):
                member = getattr(member, wrapped, member)
            if inspect.isfunction(member) and not HIDDEN.search(name):
                yield name, member


def list_unexplained(names, doc, *, in_prose=False):
    headings = re.findall(r"(?m)^(\w+(?:, \w+)*)(?: : .*)?\n    \S", doc.replace("*", ""))
    told = {*TOLD_ONCE, *", ".join(headings).split(", ")}
    told |= set(re.findall(r"`(\w+)`", doc)) if in_prose else set()
    return [name for name in names if name not in told and not name.startswith("_")]


def list_fields(kind):
    if issubclass(kind, Settings):  # the page on settings is made from their declarations
        return []
    if dataclasses.is_dataclass(kind):
        return [each.name for each in dataclasses.fields(kind) if each.init]
    return getattr(kind, "_fields", [])


def test_the_reference_shows_every_module_and_main_name():
    shown = set(re.findall(r"(?m)^::: (\S+)", REFERENCE))
    assert shown >= {module.__name__ for module in MODULES[1:]}
    assert shown >= {f"{api.__name__}.{name}" for name in api.__all__}


@pytest.mark.parametrize("name", CALLABLES)
def test_a_name_has_its_parameters_and_an_example(name):
    thing = CALLABLES[name]
    doc = inspect.cleandoc(thing.__doc__)
    assert ">>>" in doc or (issubclass(thing, api.RetrievalError) and thing.__doc__)
    if not inspect.isclass(thing):
        assert not list_unexplained(inspect.signature(thing).parameters, doc)
        return
    told = "\n".join(inspect.cleandoc(base.__doc__ or "") for base in thing.__mro__)
    faults = {name: list_unexplained(list_fields(thing), told)}
    for own, member in list_members(thing):
        parameters, doc = inspect.signature(member).parameters, inspect.getdoc(member)
        faults[own] = list_unexplained(parameters, doc, in_prose=True) if doc else "no docstring"
    assert not {own: fault for own, fault in faults.items() if fault}


@pytest.fixture(scope="module")
def demo_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    api.Collection.build(make_demo(folder).folder)
    return folder


@pytest.mark.parametrize("name", [name for name in CALLABLES if ">>>" in CALLABLES[name].__doc__])
def test_the_examples_run(name, demo_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(demo_folder, tmp_path / "here"))
    monkeypatch.setenv("BPT_RETRIEVAL_DEVICE", "auto")  # which puts it back afterwards
    thing, collection = CALLABLES[name], api.Collection.open("photos")
    members = list_members(thing) if inspect.isclass(thing) else ()
    text = "\n\n".join(map(inspect.getdoc, [thing, *(each for _, each in members if each.__doc__)]))
    if ".train(" in text:
        pytest.importorskip("torch")
    known = NAMES | {"np": np, "collection": collection}
    if "results" in text:
        known["results"] = collection.search("query.png", "query-labels.png")
    test = doctest.DocTestParser().get_doctest(text, known, name, None, None)
    assert doctest.DocTestRunner().run(test) == (0, len(test.examples))
