"""What a released version stored opens, whole.

released/format-1 was written by commit fa09c99 and format-2 by a29e8bd, from scikit-image's `coins`
and a drawn stack.
"""

import json
import shutil
from pathlib import Path

import pytest

from napari_bpt_retrieval import Collection, load_search

STORED = sorted((Path(__file__).parent / "released").glob("format-*/*"))


@pytest.mark.parametrize("stored", STORED, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_the_index_and_the_saved_search_open_whole(stored, tmp_path):
    root = shutil.copytree(stored, tmp_path / "copy")
    expected = json.loads((root / "expected.json").read_text())
    method = expected.get("method", stored.name)
    if method == "learned":
        pytest.importorskip("torch")
    collection = Collection.open(root / "coins")
    # Format 2 has the arrays of today, so it is not made again.
    assert ("earlier release" in "".join(collection.notices)) == (stored.parent.name == "format-1")
    assert len(collection.notices) == (stored.parent.name == "format-1")
    assert expected["images"] in (len(collection), None)
    assert (collection.settings.method, collection.settings.smallest_object) == (method, 12)
    assert collection.search(root / "query.png", root / "query-labels.png")[0].mask().any()
    results = collection.run(load_search(root / "coins.bptsearch").request_for(collection.index))
    accepted = [[hit.image[0], list(hit.box), hit.drawn.area] for hit in results.accepted]
    assert sorted(accepted) == expected["accepted"]
    assert len(results.request.marks) == expected["marks"]
    assert results.settings.mirrored
    if "classes" in expected:
        assert sorted(hit.class_name for hit in results.accepted) == expected["classes"]
    assert not Collection.open(root / "coins").notices
