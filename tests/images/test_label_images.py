"""Painted queries and segmentations."""

import numpy as np
import pytest
from helpers import iou
from image_files import disc, noise, write, write_turned
from PIL import Image
from scipy import ndimage

from napari_bpt_retrieval.engine.errors import ImageError, QueryError
from napari_bpt_retrieval.engine.images import open_source
from napari_bpt_retrieval.engine.images.label_files import LabelFile
from napari_bpt_retrieval.images import read_example, reorient

IMAGE = noise(40, 56, 3)
LABELS = (disc((40, 56), (12, 12), 6) + 2 * disc((40, 56), (28, 40), 8)).astype(np.uint8)
STACK = noise(5, 40, 56)


def painted_in(plane, *lengths):
    labels = np.zeros((*lengths, *LABELS.shape), np.int32)
    labels[plane] = LABELS
    return labels


@pytest.mark.parametrize("name", ["m.png", "m.tif", "m.npy"])
@pytest.mark.parametrize("pixels", [LABELS, LABELS.astype(np.uint16), np.dstack([LABELS] * 3)])
def test_labels_come_from_any_file(tmp_path, name, pixels):
    _, plane, labels = read_example(IMAGE, write(tmp_path / name, pixels))
    assert plane == ()
    np.testing.assert_array_equal(labels, LABELS)


def test_a_palette_gives_indices_and_colours_are_numbered(tmp_path):
    indexed = Image.fromarray(LABELS)
    indexed.putpalette([0, 0, 0, 0, 90, 200, 250, 0, 0])
    indexed.save(tmp_path / "indexed.png", transparency=0)
    indexed.convert("RGB").save(tmp_path / "coloured.png")
    for name in ("indexed.png", "coloured.png"):
        np.testing.assert_array_equal(read_example(IMAGE, tmp_path / name)[2], LABELS)


@pytest.mark.parametrize("labels", [LABELS > 0, (LABELS > 0).astype(float)])
def test_masks_of_other_types_become_integers(labels):
    read = read_example(IMAGE, labels)[2]
    assert read.dtype.kind in "iu"
    np.testing.assert_array_equal(read, labels)


@pytest.mark.parametrize(
    ("image", "labels", "message"),
    [
        (IMAGE, LABELS * 0, "empty"),
        (IMAGE, LABELS[:30], r"shape \(30, 56\), but the image has \(40, 56\)"),
        (IMAGE, LABELS.T, "shape"),
        (IMAGE, painted_in(0, 2), "shape"),
        (IMAGE, LABELS / 4, "whole numbers"),
        (IMAGE, -LABELS.astype(int), "whole numbers"),
        (IMAGE, None, "whole numbers"),
        (STACK, painted_in(slice(2), 5), "painted in 2 planes"),
        (open_source(STACK, "ZYX"), LABELS, "labels of the stack's shape"),
    ],
)
def test_labels_that_do_not_fit_are_explained(image, labels, message):
    with pytest.raises(QueryError, match=message):
        read_example(image, labels)


def test_the_painted_plane_of_a_stack_is_found(tmp_path):
    _, plane, labels = read_example(STACK, write(tmp_path / "m.tif", painted_in(3, 5)))
    assert plane == (3,)
    np.testing.assert_array_equal(labels, LABELS)


def test_a_flat_mask_makes_a_bare_stack_channels():
    source, plane, _ = read_example(STACK, LABELS)
    np.testing.assert_array_equal(source.read(plane).values, np.dstack(STACK))


def test_paint_in_one_channel_counts_for_all(tmp_path):
    pixels = noise(5, 2, 40, 56)
    path = write(tmp_path / "a.tif", pixels, imagej=True, metadata={"axes": "ZCYX"})
    _, plane, labels = read_example(path, painted_in((4, 1), 5, 2))
    assert plane == (4,)
    np.testing.assert_array_equal(labels, LABELS)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_labels_may_fit_the_upright_or_the_stored_picture(tmp_path, orientation):
    path = write_turned(tmp_path / "a.jpg", IMAGE, orientation)
    info = open_source(path).planes[0]
    tagged = write_turned(tmp_path / "tagged.png", LABELS, orientation)
    stored = write(tmp_path / "stored.png", reorient(LABELS, orientation, back=True))
    for labels in (tagged, stored, write(tmp_path / "upright.png", LABELS)):
        np.testing.assert_array_equal(read_example(path, labels)[2], LABELS)
        np.testing.assert_array_equal(
            LabelFile(labels).read(info, (4, 8, 30, 50)), LABELS[4:30, 8:50]
        )


def test_a_segmentation_is_resized_by_nearest_pixel(tmp_path):
    labels = noise(2400, 2400, dtype=np.uint16)  # more than one band
    info = open_source(labels).planes[0]
    read = LabelFile(write(tmp_path / "m.tif", labels)).read(info, (0, 300, 2400, 2400), (800, 700))
    assert read.dtype == np.int32
    np.testing.assert_array_equal(read, labels[1::3, 301::3])


@pytest.mark.parametrize("options", [{"photometric": "rgb"}, {"imagej": True}])
def test_a_short_stack_of_labels_is_planes_whatever_its_tags(tmp_path, options):
    info = open_source(STACK[:3], "ZYX").info((2,))
    stack = painted_in(2, 3).astype(np.uint16)
    options = {"planarconfig": "separate"} | options if "photometric" in options else options
    np.testing.assert_array_equal(
        LabelFile(write(tmp_path / "m.tif", stack, **options)).read(info), LABELS
    )


@pytest.mark.parametrize(
    ("labels", "message"),
    [(LABELS[:30], "shape"), (painted_in(0, 5), "same planes"), (LABELS / 4, "not labels")],
)
def test_a_segmentation_that_does_not_fit_is_named(tmp_path, labels, message):
    with pytest.raises(ImageError, match=f"m.tif: .*{message}"):
        LabelFile(write(tmp_path / "m.tif", labels)).read(open_source(IMAGE).planes[0])


MASK = (LABELS > 0).astype(np.uint8)
SOFT = ndimage.gaussian_filter(MASK * 255.0, 0.7).round().astype(np.uint8)
BLACK_AND_WHITE = {
    "m.jpg": lambda path: Image.fromarray(MASK * 255).save(path, quality=70),
    "fine.jpg": lambda path: Image.fromarray(MASK * 255).convert("RGB").save(path, quality=100),
    "smooth.png": lambda path: write(path, SOFT),
    "red.png": lambda path: write(path, np.dstack([SOFT, 0 * SOFT, 0 * SOFT])),
    "chances.tif": lambda path: write(path, SOFT / np.float32(255)),
}


@pytest.mark.parametrize("name", BLACK_AND_WHITE)
def test_a_mask_with_soft_edges_is_one_region(tmp_path, name):
    BLACK_AND_WHITE[name](tmp_path / name)
    labels = read_example(IMAGE, tmp_path / name)[2]
    assert np.unique(labels).tolist() == [0, 1]
    assert iou(labels > 0, MASK > 0) > 0.95
    objects = LabelFile(tmp_path / name).read(open_source(IMAGE).info())
    assert objects.max() == 2
    assert all(iou(objects == label, label == LABELS) > 0.9 for label in (1, 2))


def test_several_labels_in_a_jpeg_are_refused_for_that_reason(tmp_path):
    Image.fromarray(LABELS * 120).save(tmp_path / "m.jpg")
    with pytest.raises(ImageError, match="JPEG has changed its labels"):
        read_example(IMAGE, tmp_path / "m.jpg")


def test_many_small_touching_labels_are_not_taken_for_soft_edges():
    labels = np.arange(1, 141, dtype=np.uint8).reshape(10, 14).repeat(4, 0).repeat(4, 1)
    np.testing.assert_array_equal(read_example(IMAGE, labels)[2], labels)


@pytest.mark.parametrize("white", [np.uint8(1), np.uint8(255), np.uint16(65_535)])
def test_a_black_and_white_segmentation_holds_its_pieces(tmp_path, white):
    mask = np.ones((40, 56), bool)
    mask[:, 28] = False  # a line that reducing would skip
    objects = LabelFile(write(tmp_path / "m.tif", mask * white))
    reduced = objects.read(open_source(IMAGE).info(), shape=(10, 14))
    assert reduced[0].tolist() == [1] * 7 + [2] * 7


def test_a_label_in_two_pieces_stays_one_object_in_any_window(tmp_path):
    labels = np.zeros((40, 56), np.uint8)
    labels[2:6, 2:6] = labels[10:14, 2:6] = 1
    labels[30:, 40:] = 2
    window = LabelFile(write(tmp_path / "m.png", labels)).read(
        open_source(IMAGE).info(), (0, 0, 20, 20)
    )
    np.testing.assert_array_equal(window, labels[:20, :20])
