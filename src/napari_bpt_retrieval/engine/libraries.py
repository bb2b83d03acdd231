"""Libraries that are missing, too old or broken, and the command that mends them."""

import contextlib
import functools
import importlib.metadata
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec

from packaging.requirements import Requirement

from napari_bpt_retrieval.engine.errors import MissingExtraError

NETWORK_LIBRARIES = ("huggingface-hub", "torch", "transformers")

_OURS = "napari-bpt-retrieval"
_CONDA_NAMES = {"torch": "pytorch", "huggingface-hub": "huggingface_hub"}


def unmet_requirements(libraries: Iterable[str]) -> list[str]:
    """Return our requirement of each library that is absent, or of a version that we cannot use."""
    return [_read_requirement(library) for library in libraries if _find_shortfall(library)]


def is_from_conda() -> bool:
    """Whether conda installed this package, and so should install what it lacks.

    Examples
    --------
    >>> install_command(["torch"]).startswith("conda") == is_from_conda()
    True
    """
    return _read_installer() == "conda"


def conda_requirements(requirements: Iterable[str]) -> list[str]:
    """Return requirements under the names that conda-forge has for them.

    Parameters
    ----------
    requirements
        As pip takes them.

    Examples
    --------
    >>> conda_requirements(["torch>=2.6"])
    ['pytorch>=2.6']
    """
    parsed = map(Requirement, requirements)
    return [_CONDA_NAMES.get(each.name, each.name.lower()) + _spell_bounds(each) for each in parsed]


def install_command(requirements: Sequence[str], *, afresh: bool = False) -> str:
    """Return a command that installs into this very environment, from any shell and folder.

    It uses the program that installed this package, since an environment of uv's has no pip.

    Parameters
    ----------
    requirements
        As pip takes them.
    afresh
        Whether to replace what is there, as for a broken library.

    Examples
    --------
    >>> "torch>=2.6" in install_command(["torch>=2.6"])
    True
    """
    words = " ".join(
        [f'"{each}"' for each in (conda_requirements if is_from_conda() else list)(requirements)]
        + ["--force-reinstall", "--no-deps"] * afresh
    )
    if is_from_conda():
        return f"conda install {words} --channel conda-forge --prefix {_quote(sys.prefix)}"
    if _read_installer() == "uv":
        return f"uv pip install {words} --python {_quote(sys.executable)}"
    return f"{_quote(sys.executable)} -m pip install {words}"


@contextlib.contextmanager
def importing(purpose: str, libraries: Sequence[str]) -> Iterator[None]:
    """Guard the import of the `libraries` that `purpose` needs, with an error that has the cure."""
    if shortfalls := list(filter(None, map(_find_shortfall, libraries))):
        command = install_command(unmet_requirements(libraries))
        raise MissingExtraError(f"{purpose} needs {' and '.join(shortfalls)}. Run: {command}")
    try:
        yield
    except Exception as error:  # one that was built for another system raises almost anything
        raise explain_breakage(purpose, libraries, error) from error


def explain_breakage(purpose: str, libraries: Sequence[str], error: Exception) -> MissingExtraError:
    """Return the error for libraries that are installed, but do not load."""
    # A plain install brings a dependency that has gone.
    afresh = not isinstance(error, ModuleNotFoundError)
    command = install_command([*map(_read_requirement, libraries)], afresh=afresh)
    return MissingExtraError(
        f"{purpose} needs {' and '.join(libraries)}, which cannot be loaded "
        f"({first_line(error)}). Run: {command}"
    )


def first_line(error: BaseException) -> str:
    """Return what a library's error says, short enough to quote in a sentence."""
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


def _find_shortfall(library: str) -> str | None:
    module = library.replace("-", "_")
    if not (sys.modules.get(module) or find_spec(module)):
        return f"{library}, which is not installed"
    wanted = _read_requirement(library)
    found = _read_loaded_version(library) if module in sys.modules else _read_version(library)
    if found and not Requirement(wanted).specifier.contains(found, prereleases=True):
        return f"{wanted}, but {found} is installed"
    return None


def _read_version(library: str) -> str | None:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(library)
    return None


# Asked for every file that is opened. Once a library is imported, a new version has no effect.
_read_loaded_version = functools.cache(_read_version)


@functools.cache
def _read_requirement(library: str) -> str:
    declared = map(Requirement, importlib.metadata.requires(_OURS) or ())
    own = (each for each in declared if each.name.lower() == library.lower())
    return library + next(map(_spell_bounds, own), "")


def _spell_bounds(requirement: Requirement) -> str:
    return ",".join(sorted(map(str, requirement.specifier), reverse=True))  # the lower one first


def _read_installer() -> str:
    return (importlib.metadata.distribution(_OURS).read_text("INSTALLER") or "").strip()


def _quote(path: str) -> str:
    """PowerShell takes a quoted program for a string, so quotes are used only where needed."""
    return f'"{path}"' if " " in path else path
