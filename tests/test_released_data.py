"""What a released version stored opens, whole.

released/format-1 was written by commit fa09c99, from scikit-image's `coins`.
"""

import json
import shutil
from pathlib import Path

import pytest

from napari_bpt_retrieval import Collection, load_search

STORED = sorted((Path(__file__).parent / "released").glob("format-*/*"))


@pytest.mark.parametrize("stored", STORED, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_the_index_and_the_saved_search_open_whole(stored, tmp_path):
    if stored.name == "learned":
        pytest.importorskip("torch")
    root = shutil.copytree(stored, tmp_path / "copy")
    expected = json.loads((root / "expected.json").read_text())
    collection = Collection.open(root / "coins")
    assert "earlier release" in collection.notices[0]
    assert len(collection) == expected["images"]
    assert (collection.settings.method, collection.settings.smallest_object) == (stored.name, 12)
    assert collection.search(root / "query.png", root / "query-labels.png")[0].mask().any()
    results = collection.run(load_search(root / "coins.bptsearch").request_for(collection.index))
    accepted = [[hit.image[0], list(hit.box), hit.drawn.area] for hit in results.accepted]
    assert sorted(accepted) == expected["accepted"]
    assert len(results.request.marks) == expected["marks"]
    assert results.settings.mirrored
    assert not Collection.open(root / "coins").notices
