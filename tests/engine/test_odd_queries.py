"""Queries and collections at the edges of what makes sense."""

import numpy as np
import pytest
from drawn import RED, SHAPE, disc, picture

from napari_bpt_retrieval import Collection, IndexSettings, SearchSettings

SPOT = disc((60, 80), 16)
PHOTO = picture((SPOT, RED))
ODD_IMAGES = {
    "photo": PHOTO[::-1],
    "flat": np.full((50, 60, 3), 80, np.uint8),
    "one pixel": PHOTO[:1, :1],
    "one row": PHOTO[60:61],
    "transparent": np.full((40, 40), np.nan, np.float32),
    "noise": np.random.default_rng(0).integers(0, 256, (70, 70, 3), np.uint8),
}
ODD_QUERIES = {
    "whole image": (PHOTO, np.ones(SHAPE, np.uint8)),
    "flat image": (np.full((*SHAPE, 3), 80, np.uint8), SPOT),
    "huge label": (PHOTO, SPOT * 2_000_000_000),
    "float labels": (PHOTO, SPOT * 2.0),
    "all but a spot": (PHOTO, ~SPOT),
    "both sides": (PHOTO, 1 + SPOT),
    "grey": (PHOTO[..., 0], SPOT),
    "thin line": (PHOTO, np.eye(*SHAPE, dtype=np.uint8)),
}


@pytest.fixture(scope="module", params=["classic", "default"])
def collection(request):
    return Collection.from_arrays(ODD_IMAGES, IndexSettings(method=request.param))


@pytest.mark.parametrize("structure_weight", [None, 1])
@pytest.mark.parametrize(("image", "labels"), ODD_QUERIES.values(), ids=ODD_QUERIES.keys())
def test_odd_queries_give_ranked_hits_with_their_labels(
    collection, image, labels, structure_weight
):
    settings = SearchSettings(structure_weight=structure_weight)
    results = collection.search(collection.query_image(image), labels, 8, 3, settings)
    distances = [hit.distance for hit in results]
    assert distances == sorted(distances)
    assert np.isfinite(distances).all()
    for hit in results:
        assert {0} < {0, *np.unique(hit.mask())} <= {0, *np.unique(labels)}
    refined = results.refine([results[1]], [results[0]])
    assert refined[0].key == results[1].key
    assert np.isfinite(refined.suggested_cutoff)


@pytest.mark.parametrize("method", ["classic", "default"])
def test_a_collection_with_nothing_to_find_gives_no_hits(method):
    images = {name: ODD_IMAGES[name] for name in ("one pixel", "transparent")}
    collection = Collection.from_arrays(images, IndexSettings(method=method))
    assert len(collection.search(PHOTO, SPOT)) == 0
