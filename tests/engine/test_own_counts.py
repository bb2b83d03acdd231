"""An image's count does not depend on what else is in its folder."""

import numpy as np
import pytest
import tifffile
from nuclei import SIDE, indexed, label_of, nuclei

from napari_bpt_retrieval import Collection, IndexSettings, load_search

IMAGES, LABELS = zip(*map(nuclei, range(3)), strict=True)


def noise(seed):
    return nuclei(seed, count=0)[0]


def counted(collection, image=IMAGES[0]):
    """Return the distances of what is found in the first three images, from two examples."""
    results = [collection.search(image, LABELS[0] == label).found() for label in (1, 12)]
    return [hit.distance for each in results for hit in each if int(hit.path.stem) < 3]


@pytest.mark.parametrize("others", ["blank", "black", "stripes"])
def test_other_images_change_no_count(tmp_path, others):
    stripes = 600 * (np.indices((SIDE, SIDE))[0] // 7 % 2).astype(np.uint16)
    factor, added = {"blank": (1, 0), "black": (0, 0), "stripes": (1, stripes)}[others]
    more = [factor * noise(seed) + added for seed in range(10, 30)]
    alone = counted(indexed(tmp_path / "a", IMAGES))
    assert len(alone) == 150
    assert counted(indexed(tmp_path / "b", [*IMAGES, *more])) == pytest.approx(alone, abs=0.01)


def test_channels_of_noise_change_no_distance_until_one_shows_something(tmp_path):
    stacks = [np.stack([image, noise(7), noise(8), noise(9)]) for image in IMAGES]
    collection = indexed(tmp_path / "b", stacks, axes="CYX")
    alone = counted(indexed(tmp_path / "a", IMAGES))
    assert counted(collection, tmp_path / "b/0.tif") == pytest.approx(alone, rel=0.02)
    faint = nuclei(5, brightness=25)[0]
    stacks.append(np.stack([IMAGES[0], noise(7), faint, noise(9)]))
    assert indexed(tmp_path / "b", stacks, axes="CYX").index.space.empty == (1, 3)


def test_a_gap_in_a_mosaic_leaves_the_intensity_range(tmp_path):
    whole = IMAGES[0] + 3000
    gapped = whole.copy()
    gapped[:96, 144:] = 0
    (before,), (after,) = (
        indexed(tmp_path / name, [image]).index.space.ranges["uint16"]["0"]
        for name, image in (("a", whole), ("b", gapped))
    )
    assert after[:2] == pytest.approx(before[:2], abs=0.05 * before.width)


def plate(folder, seeds, n_positive, background):
    """Nuclei of which the first few have a bright marker, and the others `background`."""
    images = []
    for seed in seeds:
        image, labels = nuclei(seed)
        light = 100 + background * (labels > 0) + 900 * ((labels > 0) & (labels <= n_positive))
        images.append(np.stack([image, np.random.default_rng(seed).poisson(light)]).astype("u2"))
    return indexed(folder, images, axes="CYX", Channel={"Name": ["DAPI", "GFP"]})


@pytest.mark.parametrize("background", [40, 0])
def test_a_saved_search_judges_another_folder_in_the_first_ones_units(tmp_path, background):
    mixed, image = plate(tmp_path / "mixed", range(3), 12, background), tmp_path / "mixed/0.tif"
    classes = {"positive": [(image, LABELS[0] == 1)], "negative": [(image, LABELS[0] == 20)]}
    results = mixed.search_classes(classes)
    for hit in results.found():
        is_positive = label_of(hit, LABELS[int(hit.path.stem)]) <= 12
        assert is_positive == (hit.class_name == "positive")
    results.save(tmp_path / "a.bptsearch")
    control = plate(tmp_path / "control", range(3, 6), 0, background)
    for indexes_again in (True, False):
        steps, saved = [], load_search(tmp_path / "a.bptsearch")
        control = Collection.open(control.folder)
        again = control.run(saved.request_for(control.index), progress=steps.append)
        assert [hit.class_name for hit in again.found()] == ["negative"] * 75
        assert any(step.message == "Indexing" for step in steps) == indexes_again


def test_indexes_in_other_units_do_not_pile_up(tmp_path):
    collection = indexed(tmp_path / "own", IMAGES[:1])
    kept = []
    for gain in (2, 4, 2, 8):
        brighter = indexed(tmp_path / str(gain), [gain * IMAGES[0]])
        collection.run(brighter.search(gain * IMAGES[0], LABELS[0] == 1).request)
        kept.append({*collection.index.index_dir.glob("units-*")})
    assert [*map(len, kept)] == [1, 2, 2, 2]
    assert kept[0] < kept[-1] != kept[1]  # the one that was used longest ago has gone
    Collection.build(collection.folder, settings=IndexSettings(smallest_object=12))
    assert not [*collection.index.index_dir.glob("units-*")]


def test_marks_stay_when_a_further_channel_is_copied_in(tmp_path):
    def write(wavelength):
        for number, image in enumerate(IMAGES):
            tifffile.imwrite(tmp_path / f"B0{number}_w{wavelength}.tif", image // wavelength)

    write(2), write(3)
    results = Collection.build(tmp_path).search(tmp_path / "B00_w2.tif", LABELS[0] == 1)
    request = results.refine(results[1:6]).request
    write(1)
    collection = Collection.build(tmp_path, settings=IndexSettings(channels=("w2", "w3")))
    assert len(collection.run(request).accepted) == 5
