"""An executor on a dask.distributed cluster."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import Executor
from typing import Any

from napari_bpt_retrieval.engine.errors import SettingsError
from napari_bpt_retrieval.engine.libraries import importing

CONNECT_SECONDS = 10


@contextlib.contextmanager
def cluster_executor(address: str) -> Iterator[Executor]:
    """An executor on the scheduler at `address`.

    Its workers need this package, and must see the images and the index at the same paths.
    """
    with importing("A scheduler", ["distributed"]):
        import distributed
    connect: Any = distributed.Client
    try:
        client = connect(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SettingsError(
            f"No scheduler answers at {address}. Give the address that `dask scheduler` prints."
        ) from error
    # Not pure: the same task gives another result once a file has changed.
    with client, client.get_executor(pure=False) as executor:
        yield executor
