"""Make a very large index out of a real one, to time searching it.

    python benchmarks/repeated_index.py INDEXED_FOLDER OUT_DIR TIMES

OUT_DIR becomes an indexed folder of TIMES links to the images. Its segments are real copies, which
share no memory. It opens far more slowly than a real index, since its manifest renames every item.
"""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from common.console import argument_parser

from napari_bpt_retrieval.engine.index import Index, open_index
from napari_bpt_retrieval.engine.index.location import INDEX_DIR_NAME, make_routes
from napari_bpt_retrieval.engine.index.manifest import Manifest
from napari_bpt_retrieval.engine.index.store import DirectoryStore, make_name


def repeat_index(index: Index, out_dir: Path, times: int) -> Index:
    """An index that holds every image of `index` under `times` names."""
    index_dir = out_dir / INDEX_DIR_NAME
    index_dir.mkdir(parents=True)
    entries = []
    for copy in (f"copy-{number:04}" for number in range(times)):
        (out_dir / copy).symlink_to(index.folder)
        for segment in index.segments:
            records = {place: segment.record(place) for place in segment.live_indices()}
            renamed = {i: each._replace(path=f"{copy}/{each.path}") for i, each in records.items()}
            entries.append(replace(segment.entry, name=make_name(), records=renamed))
            shutil.copy(index.index_dir / segment.name, index_dir / entries[-1].name)
    routes = make_routes(out_dir, index_dir)
    manifest = Manifest(
        routes, index.settings, index.space, tuple(entries), {}, {}, digests=index.digests
    )
    DirectoryStore(index_dir, None).publish(manifest)
    return open_index(out_dir)


def evict(index_dir: Path) -> None:
    """Drop an index that is not open from the page cache, on Linux."""
    for path in index_dir.iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("indexed_folder")
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("times", type=int)
    arguments = parser.parse_args()
    print(repeat_index(open_index(arguments.indexed_folder), arguments.out_dir, arguments.times))


if __name__ == "__main__":
    main()
