"""Installing packages through napari's plugin manager, which comes with most installs of napari."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec

from qtpy.QtCore import QObject

from napari_bpt_retrieval.installing import conda_requirements, is_from_conda


def has_installer() -> bool:
    return find_spec("napari_plugin_manager") is not None


def install(requirements: Sequence[str], owner: QObject, then: Callable[[bool], object]) -> None:
    """Install from where this plugin came, in another process, and tell `then` if that worked."""
    from napari_plugin_manager.base_qt_package_installer import InstallerTools
    from napari_plugin_manager.qt_package_installer import NapariInstallerQueue

    queue = NapariInstallerQueue(owner)
    queue.processFinished.connect(lambda ended: then(ended["exit_code"] == 0))
    if is_from_conda():
        queue.install(InstallerTools.CONDA, conda_requirements(requirements))
    else:
        queue.install(InstallerTools.PYPI, requirements)
