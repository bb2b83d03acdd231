"""Planes, tiles, intensity ranges and segmentations."""

import numpy as np
import pytest
import tifffile
from image_files import write_turned
from index_helpers import build_counting, contents, discs, make_folder, paths, save

from napari_bpt_retrieval.engine import images
from napari_bpt_retrieval.engine.errors import SettingsError
from napari_bpt_retrieval.engine.index import IndexSettings, build_index, indexer, open_index
from napari_bpt_retrieval.engine.index.listing import list_files


def grey(seed, gain=4):
    return discs(seed)[..., 0].astype(np.uint16) * gain + 33_000


def holds_every_image(index):
    pictures = (index.open_source(path).read(plane) for path, plane in index.images())
    return not any(index.space.misfit(images.sample(picture)) for picture in pictures)


def square(size):
    labels = np.zeros((64, 80), np.uint16)
    labels[10 : 10 + size, 10 : 10 + size] = 1
    return labels


def test_a_large_image_is_indexed_in_tiles_that_cover_it(tmp_path):
    save(tmp_path / "strip.png", discs(0, (60, 5000)))
    index = build_index(tmp_path, settings=IndexSettings(smallest_object=10))
    windows = [segment.item(place).window for segment, place in index.items_of("strip.png")]
    assert len(windows) > indexer.ITEM_BATCH
    assert windows == [tile.window for tile in images.plan_tiles((60, 5000), 10)]
    assert (index.image_count, index.info().item_count) == (1, len(windows))


def test_the_content_key_follows_the_pixels_alone(tmp_path):
    pixels = discs(0)[..., 0]
    save(tmp_path / "a.png", pixels)
    save(tmp_path / "b.tif", np.dstack([pixels] * 3))
    save(tmp_path / "c.png", pixels[::-1])
    [segment] = build_index(tmp_path).segments
    a, b, c = segment.content_keys
    assert a == b != c


def test_an_image_within_the_range_is_simply_added(tmp_path):
    for seed in range(4):
        save(tmp_path / f"{seed}.tif", grey(seed))
    before = build_index(tmp_path)
    save(tmp_path / "dim.tif", grey(4, gain=2))
    index, described = build_counting(tmp_path)
    assert (described, index.notices, index.space) == (1, (), before.space)


@pytest.mark.parametrize("newcomer", [grey(9, gain=100), discs(9), discs(9)[..., 0]])
def test_a_misfit_brings_one_announced_rebuild(tmp_path, newcomer, caplog):
    for seed in range(4):
        save(tmp_path / f"{seed}.tif", grey(seed))
    build_index(tmp_path)
    save(tmp_path / "new.tif", newcomer)

    index, described = build_counting(tmp_path)

    assert described == index.image_count == 5
    assert "Rebuilding the whole index for new.tif" in index.notices[0]
    assert index.notices[0] in caplog.text
    assert holds_every_image(index)
    assert build_counting(tmp_path)[1] == 0


def test_an_outlier_that_the_first_sample_missed_is_not_clipped(tmp_path, monkeypatch):
    monkeypatch.setattr(indexer, "FIRST_SAMPLES_PER_FORMAT", 1)
    monkeypatch.setattr(indexer, "SAMPLES_PER_FORMAT", 1)
    for seed in range(10):
        save(tmp_path / f"{seed}.tif", grey(seed, gain=100 if seed == 9 else 4))
    index = build_index(tmp_path)
    assert (len(contents(index)), index.notices) == (10, ())
    assert holds_every_image(index)


def test_one_colour_image_among_many_grey_costs_no_second_pass(tmp_path):
    for seed in range(20):
        save(tmp_path / f"{seed:02}.png", discs(seed) if seed == 19 else discs(seed)[..., 0])
    reports = []
    index = build_index(tmp_path, progress=reports.append)
    assert any(index.space.signed)
    assert sum(report.message == "Indexing" and report.done == 0 for report in reports) == 1


def test_guessed_axes_are_announced_and_remembered(tmp_path):
    planes = np.stack([grey(seed) for seed in range(5)])
    tifffile.imwrite(tmp_path / "pages.tif", planes, metadata=None)
    assert "set axes to ZYX or CYX" in build_index(tmp_path).notices[0]
    (tmp_path / "pages.tif").rename(tmp_path / "stack.tif")
    assert build_index(tmp_path).notices == ()
    assert list(open_index(tmp_path).info().guesses) == ["stack.tif"]
    index = build_index(tmp_path, settings=IndexSettings(axes="CYX"))
    assert (index.image_count, len(index.space.names), index.guesses) == (1, 5, {})


@pytest.mark.parametrize(("orientation", "is_doubtful"), [(1, False), (3, True), (6, False)])
def test_labels_that_fit_a_picture_both_ways_are_announced(tmp_path, orientation, is_doubtful):
    write_turned(tmp_path / "a.png", discs(0), orientation)
    save(tmp_path / "a_masks.png", square(12))
    index = build_index(tmp_path, settings=IndexSettings(segmentations=tmp_path))
    assert ("taken as upright" in "".join(index.notices)) == is_doubtful


@pytest.mark.parametrize(
    ("image", "labels", "setting"),
    [
        ("a.tif", "a_cp_masks.png", "."),
        ("a.ome.tif", "a.ome_masks.tif", "."),
        ("a.png", "masks/a.png", "masks"),
        ("day 1/A.png", "../masks/day 1/a_labels.tif", "../masks"),
        ("day 1/a.png", "../masks/a_masks.png", "../masks"),
        ("a.png", "../a.png", ".."),
    ],
)
def test_segmentations_are_matched_by_name_and_are_not_images(tmp_path, image, labels, setting):
    folder = tmp_path / "images"
    save(folder / image, discs(0))
    save(folder / "unlabelled.png", discs(1))
    save(folder / labels, square(20))
    listed = list_files(folder, IndexSettings(segmentations=setting)).images
    assert {path: each.segmentation for path, each in listed.items()} == {
        image: (folder / labels).resolve(),
        "unlabelled.png": None,
    }


def test_a_segmentation_is_not_lent_to_a_namesake(tmp_path):
    for day in "12":
        save(tmp_path / day / "a.png", discs(0))
    save(tmp_path / "masks" / "1" / "a.png", square(20))
    listing = list_files(tmp_path, IndexSettings(segmentations="masks"))
    assert listing.images["2/a.png"].segmentation is None


def test_added_changed_and_removed_segmentations_are_noticed(tmp_path):
    folder, masks = make_folder(tmp_path / "images", 4), tmp_path / "masks"
    for name in "000", "001", "002":
        save(masks / f"{name}_cp_masks.png", square(20))
    before = contents(build_index(folder, settings=IndexSettings(segmentations=masks)))
    save(masks / "001_cp_masks.png", square(30))
    (masks / "002_cp_masks.png").rename(masks / "003_cp_masks.png")

    index, described = build_counting(folder)

    assert described == 3
    after = contents(index)
    assert [after[key] == before[key] for key in sorted(before)] == [True, False, False, False]


def test_segmentations_move_with_the_folder_beside_them(tmp_path, monkeypatch):
    make_folder(tmp_path / "old" / "images", 1)
    save(tmp_path / "old" / "masks" / "000.png", square(20))
    monkeypatch.chdir(tmp_path)
    build_index("old/images", settings=IndexSettings(segmentations="old/masks"))
    (tmp_path / "old").rename(tmp_path / "new")
    index, described = build_counting("new/images")
    assert (described, index.settings.segmentations) == (0, "../masks")


def test_segmentations_that_do_not_fit_are_reported(tmp_path):
    folder, masks = make_folder(tmp_path / "images", 2), tmp_path / "masks"
    settings = IndexSettings(segmentations=masks)
    with pytest.raises(SettingsError, match="does not exist"):
        build_index(folder, settings=settings)
    save(masks / "other.png", square(20))
    with pytest.raises(SettingsError, match="named like an image"):
        build_index(folder, settings=settings)
    save(masks / "000.png", square(20)[:50])
    assert "shape" in build_index(folder, settings=settings).skipped["000.png"]
    save(masks / "000.png", square(20))
    assert build_index(folder).skipped == {}


def test_cellpose_output_is_never_taken_for_an_image(tmp_path):
    make_folder(tmp_path, 1)
    outputs = ["000_cp_masks.png", "000_masks.tif", "000_seg.npy"]
    for name in *outputs[:2], "venetian_masks.png":
        save(tmp_path / name, square(20))
    np.save(tmp_path / outputs[2], {"masks": square(20)})
    index = build_index(tmp_path)
    assert paths(index) == ["000.png", "venetian_masks.png"]
    assert list(index.skipped) == outputs
    assert "segmentations" in index.skipped[outputs[0]]
    assert "Cellpose" in index.skipped[outputs[2]]
