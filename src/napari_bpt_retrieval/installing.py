"""What the learned method lacks, and how to install it."""

from napari_bpt_retrieval.engine.libraries import (
    NETWORK_LIBRARIES,
    conda_requirements,
    install_command,
    is_from_conda,
    unmet_requirements,
)

__all__ = ["conda_requirements", "install_command", "is_from_conda", "missing_for_networks"]


def missing_for_networks() -> list[str]:
    """Return the requirements that the learned method lacks here.

    Examples
    --------
    >>> advice = install_command(missing) if (missing := missing_for_networks()) else None
    """
    return unmet_requirements(NETWORK_LIBRARIES)
