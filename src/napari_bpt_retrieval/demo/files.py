"""Where the samples' pictures come from, and where they go."""

import os
import tempfile
from collections.abc import Callable, Iterable
from importlib.resources import files
from pathlib import Path

from PIL import Image
from platformdirs import user_cache_path

from napari_bpt_retrieval.errors import ExportError

_MARKER = ".bpt-demo"


def default_demo_folder() -> Path:
    """A folder in the user's cache, or a temporary one where there is no writable home."""
    folder = user_cache_path("napari-bpt-retrieval", appauthor=False) / "demo"
    nearest = next(place for place in (folder, *folder.parents) if os.path.lexists(place))
    writable = nearest.is_dir() and os.access(nearest, os.W_OK)
    return folder if writable else Path(tempfile.mkdtemp(prefix="bpt-demo-"))


def photograph(file: str) -> Image.Image:
    # Straight from the installed package: scikit-image's loaders may go to the network.
    with (files("skimage") / "data" / file).open("rb") as stream:
        return Image.open(stream).convert("RGB")


def write_missing(
    root: Path, own: Iterable[Path], pictures: Iterable[tuple[Path, Callable[[], Image.Image]]]
) -> None:
    """Draw the pictures that are not there yet. `own` are the paths in `root` that this takes."""
    try:
        _claim(root, own)
        for path, draw in pictures:
            if not os.path.lexists(path):
                path.parent.mkdir(exist_ok=True)
                draft = path.with_name(f".{os.getpid()}-{path.name}")
                draw().save(draft, quality=92)
                draft.replace(path)
    except OSError as error:
        raise ExportError(
            f"Cannot make the demo in {root}: {error.strerror or error}. Choose another folder."
        ) from error


def _claim(root: Path, own: Iterable[Path]) -> None:
    if (root / _MARKER).exists():
        return
    for path in own:
        if os.path.lexists(path):
            raise ExportError(f"{path} is not the demo's. Choose another folder for the demo.")
    root.mkdir(parents=True, exist_ok=True)
    (root / _MARKER).touch()
