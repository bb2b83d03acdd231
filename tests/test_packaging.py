"""What is said twice about the package agrees, and the engine stands alone."""

import ast
import importlib.metadata
import re
import sys
import tomllib
from itertools import chain
from pathlib import Path

import yaml
from index_helpers import python_command, run
from npe2 import PluginManifest

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
QT_BINDINGS = ("PyQt5", "PyQt6", "PySide2", "PySide6")


def read_yaml(name):
    return yaml.safe_load((ROOT / name).read_text(encoding="utf-8"))


def test_indexing_and_searching_load_no_qt_and_no_napari():
    code = """
        import pkgutil, sys
        import numpy as np
        from napari_bpt_retrieval import Collection, cli, engine
        for module in pkgutil.walk_packages(engine.__path__, engine.__name__ + "."):
            try:
                __import__(module.name)
            except ModuleNotFoundError as error:  # the networks are an extra
                assert error.name == "torch"
        labels = np.pad(np.ones((24, 24), np.uint8), 20)
        assert Collection.from_arrays({"square": labels * 200}).search(labels * 190, labels)
        print(*{name.partition(".")[0] for name in sys.modules})
    """
    loaded = set(run(python_command(code)).split())
    assert "numba" in loaded
    assert not loaded & {*QT_BINDINGS, "magicgui", "napari", "qtpy", "superqt", "vispy"}


def test_napari_finds_the_manifest_that_is_at_the_root():
    installed = PluginManifest.from_distribution(PROJECT["name"])
    assert installed.contributions == PluginManifest.from_file(ROOT / "napari.yaml").contributions
    assert "Framework :: napari" in installed.package_metadata.classifier
    installed.validate_imports()


def imported_modules(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


def test_the_source_imports_just_what_is_declared():
    modules = chain.from_iterable(map(imported_modules, ROOT.glob("src/**/*.py")))
    packages = {module.partition(".")[0] for module in modules}
    packages -= {*sys.stdlib_module_names, "napari_bpt_retrieval"}
    distributions = {"PIL": "pillow", "skimage": "scikit-image", "sklearn": "scikit-learn"}
    requirements = chain(PROJECT["dependencies"], *PROJECT["optional-dependencies"].values())
    declared = {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}
    declared -= {"xsdata"}  # it is only bounded, for bioio's sake
    assert {
        distributions.get(package, package.replace("_", "-")) for package in packages
    } == declared


def test_the_base_set_leaves_the_qt_binding_to_the_user():
    requirements = " ".join(PROJECT["dependencies"]).lower()
    assert not any(name.lower() in requirements for name in (*QT_BINDINGS, "napari["))


def test_the_version_is_the_same_everywhere():
    version = PROJECT["version"]
    assert importlib.metadata.version(PROJECT["name"]) == version
    assert read_yaml("CITATION.cff")["version"] == version
    assert read_yaml("conda-recipe/recipe.yaml")["context"]["version"] == version
    assert f"\n## {version} " in (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")


def test_the_conda_recipe_has_the_same_dependencies():
    recipe = read_yaml("conda-recipe/recipe.yaml")["requirements"]["run"]
    declared = [f"python{PROJECT['requires-python']}", *PROJECT["dependencies"]]
    assert [line.replace(" ", "").replace("-core", "[array]") for line in recipe] == [
        line.partition(";")[0].lower() for line in declared
    ]


def test_the_base_set_reads_every_microscope_format():
    base = {re.match(r"[\w-]+", requirement)[0] for requirement in PROJECT["dependencies"]}
    assert base >= {
        "liffile",
        "mrcfile",
        "nd2",
        "nibabel",
        "oiffile",
        "pydicom",
        "pylibCZIrw",
        "zarr",
    }
