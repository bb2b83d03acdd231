"""An object is found alike whatever the size of its image, its tiles or its pixels."""

import numpy as np
import pytest
import tifffile
from helpers import iou
from image_files import disc, disc_field

from napari_bpt_retrieval import Collection, Mark

SHAPE = (420, 1800)  # two tiles, which share the columns 820 to 980


def noisy(labels):
    return np.random.default_rng(0).poisson(100 + 900 * (labels > 0)).astype(np.uint16)


def matches(hits, labels):
    """The label under each hit, which must cover it closely."""
    found = []
    for hit in hits:
        mask = hit.mask() > 0
        found.append(int(np.median(labels[mask])))
        truth = labels == found[-1]
        assert iou(mask, truth) > 0.93
    return sorted(found)


def test_a_large_field_is_counted_like_a_small_one():
    small, labels = disc_field(0)
    large = np.random.default_rng(1).poisson(100, (256, 4096)).astype(np.uint16)
    large[:, 900:1156] = disc_field(1)[0]
    collection = Collection.from_arrays({"small": small, "large": large})
    found = collection.search(small, labels == 8).found()
    assert len(collection) == 2
    assert sorted(hit.path.name for hit in found) == ["large"] * 36 + ["small"] * 36


@pytest.mark.parametrize("radius", [60, 80, 140])
def test_an_object_on_a_seam_comes_back_whole_and_once(radius):
    centres = [(210, 200), (210, 900), (210, 1500)]
    labels = sum(n * disc(SHAPE, centre, radius) for n, centre in enumerate(centres, 1))
    image = noisy(labels)
    collection = Collection.from_arrays({"a": image})
    for painted in (1, 2):
        results = collection.search(image, labels == painted, top=4)
        assert matches(results[:3], labels) == [1, 2, 3]
        assert matches(results.found(), labels) == [1, 2, 3]
    (marked,) = results.hits_for([Mark.from_mask("a", (), labels == 2)])
    assert marked.distance < results.suggested_cutoff


def test_a_layout_wider_than_the_overlap_is_found_across_a_seam():
    def pair(column):
        return disc(SHAPE, (210, column - 130), 40) + 2 * disc(SHAPE, (210, column + 130), 25)

    image = noisy(pair(300) + pair(900))
    hits = Collection.from_arrays({"a": image}).search(image, pair(300), top=2)
    assert (hits[1].mask() == pair(900))[pair(900) > 0].mean() > 0.9


def halved(image, labels):
    """The same field at half the magnification."""
    binned = image.reshape(len(image) // 2, 2, -1, 2).mean(axis=(1, 3))
    return binned.round().astype(image.dtype), labels[::2, ::2]


@pytest.mark.parametrize("query", ["10x", "20x"])
@pytest.mark.parametrize("as_array", [False, True])
def test_sizes_are_compared_in_micrometres(tmp_path, query, as_array):
    fields = {
        "10x": (0.65, halved(*disc_field(0, 256, 18, 80))),
        "20x": (0.325, disc_field(1, 256, 18, 80)),
        "20x, smaller cells": (0.325, disc_field(2, 256, 9, 80)),
        "10x, larger cells": (0.65, halved(*disc_field(3, 512, 36, 160))),
    }
    for name, (side, (image, _)) in fields.items():
        metadata = {"axes": "YX", "PhysicalSizeX": side, "PhysicalSizeY": side}
        tifffile.imwrite(tmp_path / f"{name}.ome.tif", image, metadata=metadata)
    image, labels = fields[query][1]
    image = image if as_array else tmp_path / f"{query}.ome.tif"
    hits = Collection.build(tmp_path).search(image, labels == 5, top=18)
    assert sorted(hit.path.name for hit in hits) == ["10x.ome.tif"] * 9 + ["20x.ome.tif"] * 9
