"""Where a network's trees are kept: in segments beside the index, which are safe to delete."""

import contextlib
import json
from collections.abc import Container, Sequence
from pathlib import Path

from napari_bpt_retrieval.engine.errors import DamagedIndexError
from napari_bpt_retrieval.engine.fitted import FITTED
from napari_bpt_retrieval.engine.index import Index, Item, Segment
from napari_bpt_retrieval.engine.index.columns import Columns
from napari_bpt_retrieval.engine.index.location import make_derived_dir
from napari_bpt_retrieval.engine.index.records import Row
from napari_bpt_retrieval.engine.index.segment import SegmentEntry
from napari_bpt_retrieval.engine.index.store import DirectoryStore, MemoryStore
from napari_bpt_retrieval.engine.unet.network import UNet

ItemKey = tuple[str, str, str, int]


def key_of(item: Item) -> ItemKey:
    return item.path, item.record.image.digest, item.record.segmentation.digest, item.number


class RowStore:
    """The rows that one network has given for one index. For arrays, they stay in memory."""

    def __init__(self, index: Index, unet: UNet) -> None:
        self.segments: list[Segment] = []
        self._folder = _folder_for(index, unet)
        self._store = DirectoryStore(self._folder, None) if self._folder else MemoryStore()

    def take(self, wanted: Container[ItemKey], *, is_all: bool) -> set[ItemKey]:
        """Open the rows that are wanted, and return their keys. With `is_all`, drop the others."""
        found = set[ItemKey]()
        for file in sorted(self._folder.glob("*.arrow")) if self._folder else ():
            # A file that is cut off was left by a crash, or is still being written.
            with contextlib.suppress(DamagedIndexError, OSError):
                columns = Columns.open(file)
                segment = Segment(
                    columns, SegmentEntry(file.name, len(columns), columns.buffer.size)
                )
                segment.verify(items_only=True)
                own = {key_of(segment.item(n)): n for n in range(len(segment))}
                own = {key: n for key, n in own.items() if key in wanted and key not in found}
                if own:
                    self.segments.append(segment.without({*range(len(segment))} - {*own.values()}))
                    found |= own.keys()
                elif is_all:
                    file.unlink()
        return found

    def add(self, rows: Sequence[Row]) -> set[ItemKey]:
        """Keep further rows, and return their keys."""
        self.segments += [self._store.add(rows)] if rows else []
        return {key_of(row.item) for row in rows}


def _folder_for(index: Index, unet: UNet) -> Path | None:
    if index.folder is None or index.index_dir is None:
        return None
    basis = unet.digest, FITTED["network"], index.digests, index.settings.to_json()
    text = json.dumps([*basis, index.space.to_json()], sort_keys=True)
    return make_derived_dir(index.folder, index.index_dir, "network", text)
