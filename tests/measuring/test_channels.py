"""Objects are found by the channels that show them all, and measured in every channel."""

from collections import Counter

import numpy as np
import pytest
import tifffile
from drawn import disc
from scipy import ndimage

from napari_bpt_retrieval import Collection, SearchSettings

SHAPE = (130, 130)
NUCLEI = [disc((25 + 40 * (n // 3), 25 + 40 * (n % 3)), 11, SHAPE) for n in range(9)]
# In the first image, which is a control, every nucleus has the marker.
LEVELS = [np.ones(9), np.linspace(0, 1, 9), np.zeros(9)]


@pytest.fixture(scope="module")
def plate(tmp_path_factory):
    return build(tmp_path_factory.mktemp("plate"), LEVELS)


def build(folder, wells):
    """Index an image for each list of the marker's levels. None is a blank well."""
    for seed, levels in enumerate(wells):
        rng = np.random.default_rng(seed)
        clouds = ndimage.gaussian_filter(rng.normal(0, 10, SHAPE), 12).clip(-0.1)
        signals = np.zeros((3, *SHAPE))
        if levels is not None:
            signals[:] = np.tensordot(levels, NUCLEI, 1), 0.5 * sum(NUCLEI), clouds
        light = 100 + 900 * ndimage.gaussian_filter(signals, (0, 1, 1))
        about = {"axes": "CYX", "Channel": {"Name": ["marker", "stain", "clouds"]}}
        tifffile.imwrite(
            folder / f"{seed}.ome.tif", rng.poisson(light).astype("u2"), metadata=about
        )
    return Collection.build(folder, workers=1)


@pytest.mark.parametrize(("image", "nucleus"), [(0, 4), (1, 4), (2, 0)])
def test_dimness_in_a_marker_hides_no_object(plate, image, nucleus):
    results = plate.search(plate.folder / f"{image}.ome.tif", NUCLEI[nucleus])
    assert results.searched_channels == {"object": ["stain"]}
    table = results.tables().objects()
    assert len(table) == 27
    assert table.mean_marker.mean() == pytest.approx(100 + 900 * np.mean(LEVELS), rel=0.08)


def test_blank_wells_change_neither_the_channels_nor_the_counts(tmp_path, monkeypatch):
    monkeypatch.setattr("napari_bpt_retrieval.engine.search.query.channels._SAMPLED_TILES", 3)
    plate = build(tmp_path, [*LEVELS, *[None] * 9])
    results = plate.search(tmp_path / "0.ome.tif", NUCLEI[4])
    assert results.searched_channels == {"object": ["stain"]}
    assert Counter(hit.path.name for hit in results.found()) == {
        f"{n}.ome.tif": 9 for n in range(3)
    }


def test_an_example_that_shows_the_marker_to_vary_needs_no_other_image(plate, tmp_path):
    results = build(tmp_path, LEVELS[:1]).search(plate.folder / "1.ome.tif", NUCLEI[6])
    assert results.searched_channels == {"object": ["stain"]}


def test_a_weight_that_is_given_stands(plate):
    def channels(**weights):
        settings = SearchSettings(channel_weights=weights)
        results = plate.search(plate.folder / "0.ome.tif", NUCLEI[0], settings=settings)
        return results.searched_channels["object"]

    assert channels(marker=1) == ["marker", "stain"]
    assert channels(stain=0) == ["marker", "clouds"]
