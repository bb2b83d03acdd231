"""Growing one section into its object."""

import numpy as np
import pytest
from drawn_stacks import SHAPE, ball, stack
from helpers import iou
from scipy import ndimage

from napari_bpt_retrieval import Mask
from napari_bpt_retrieval.engine.images import open_source
from napari_bpt_retrieval.engine.search.volumes import stepping
from napari_bpt_retrieval.engine.search.volumes.blocks import Blocks
from napari_bpt_retrieval.engine.search.volumes.grower import grow_volume
from napari_bpt_retrieval.engine.search.volumes.rims import Rim
from napari_bpt_retrieval.engine.search.volumes.voxels import Voxels
from napari_bpt_retrieval.frontend import Stack

BALL = ball(12, 48, 50, 12)


def grown(values, truth, z, spacing=2.0, **options):
    source = open_source(values, "ZYXC"[: values.ndim])
    whole = Stack.around(source, (z,))
    weights = np.ones(values.shape[3:] or 1, np.float32)
    voxels = Voxels(whole, Blocks(source, whole), weights, spacing)
    volume = grow_volume(voxels, z, Mask.around(truth[z].view(np.uint8)), Rim(), **options)
    return volume.draw().within((0, 0, 0, *truth.shape))


@pytest.mark.parametrize("z", [7, 9, 12, 16])
def test_any_section_gives_the_whole_object(z):
    assert iou(grown(stack((BALL, 900)), BALL, z), BALL) > 0.75


def test_a_dark_object_and_one_in_a_second_channel_grow_as_a_bright_one_does():
    bright = stack((BALL, 900))
    expected = grown(bright, BALL, 12)
    assert iou(grown(2000 - bright, BALL, 12), expected) > 0.98
    assert iou(grown(np.stack([stack(seed=1), bright], axis=-1), BALL, 12), expected) > 0.95


@pytest.mark.parametrize("spacing", [1, 4, 8])
def test_voxels_may_be_far_from_cubic(spacing):
    truth = ball(12, 48, 50, 12, spacing=spacing)
    assert iou(grown(stack((truth, 900)), truth, 12, spacing), truth) > 0.7


@pytest.mark.parametrize("apart", [10, 11, 12])
def test_objects_that_touch_along_z_stay_apart(apart):
    upper, lower = ball(7, 48, 50, 12), ball(7 + apart, 49, 50, 12)
    values = stack((upper, 900), (lower, 900))
    assert iou(grown(values, upper, 7), upper) > 0.7
    assert iou(grown(values, lower, 7 + apart), lower) > 0.7


@pytest.mark.parametrize("gain", [0.0, 0.2, 0.5])
@pytest.mark.parametrize("z", [10, 12, 15])
@pytest.mark.parametrize("is_dark", [False, True])
def test_a_dim_slice_does_not_cut_an_object(gain, z, is_dark):
    values = 1100 - stack((BALL, 900)) if is_dark else stack((BALL, 900))
    values[z] = gain * values[z]
    assert iou(grown(values, BALL, 13), BALL) > 0.72


def test_one_slice_of_background_parts_two_flat_ended_objects():
    rod = np.broadcast_to(BALL[12], SHAPE)
    upper, lower = (
        rod & np.isin(np.arange(26), own)[:, None, None] for own in (range(4, 12), range(13, 21))
    )
    values = stack((ball(12, 20, 90, 16), 900))  # which shows that the slice was not dropped
    values[upper | lower] += 800
    assert not grown(values, upper, 8)[13:].any()


def test_a_slanting_tube_is_followed_out_of_its_first_window():
    tube = np.stack([ball(0, 20 + 2 * z, 15 + 3 * z, 9, (1, *SHAPE[1:]))[0] for z in range(26)])
    assert iou(grown(stack((tube, 900)), tube, 3, spacing=4), tube) > 0.7


def test_a_large_object_at_the_edge_of_the_stack_reaches_that_edge():
    shape = (12, 301, 283)
    truth = ball(6, 270, 250, 70, shape, spacing=16)
    found = grown(stack((truth, 900), shape=shape), truth, 6, spacing=16)
    assert iou(found, truth) > 0.8
    assert found[6, -1, 250] and found[6, 270, -1]


@pytest.mark.parametrize("width", [0, 1, 2])
def test_a_cell_ends_at_its_bright_wall_however_much_of_that_is_outlined(width):
    cells, outlined = np.zeros((2, *SHAPE), bool)
    outlined[5, 30 - width : 60 + width, 30 - width : 60 + width] = True
    cells[2:9, 30:60, 30:60] = True
    walls = np.zeros(SHAPE, bool)
    walls[1::8] = walls[:, 28:30] = walls[:, 60:62] = walls[..., 28:30] = walls[..., 60:62] = True
    assert iou(grown(stack((walls, 900)), outlined, 5), cells) > 0.75


@pytest.mark.parametrize("lumen", [12, 14])
def test_a_cyst_that_is_outlined_with_its_wall_is_followed_to_both_ends(lumen):
    cyst = ball(12, 48, 50, 18)
    found = grown(stack((cyst & ~ball(12, 48, 50, lumen), 900)), cyst, 12)
    assert found[cyst].all()
    assert np.array_equal(found.any(axis=(1, 2)), cyst.any(axis=(1, 2)))


@pytest.mark.parametrize("seed", range(4))
def test_the_kernels_agree_with_scipy(seed):
    noise = np.random.default_rng(seed).normal(size=(23, 31)).astype(np.float32)
    smooth = ndimage.gaussian_filter(noise, 1.3, mode="nearest", truncate=3)
    np.testing.assert_allclose(stepping.blur(noise, 1.3), smooth, atol=1e-5)
    mask = smooth > -0.15
    np.testing.assert_array_equal(stepping.fill_holes(mask), ndimage.binary_fill_holes(mask))
    exact = ndimage.distance_transform_edt(mask) - ndimage.distance_transform_edt(~mask)
    np.testing.assert_allclose(stepping.depth_in(mask), exact, rtol=0.09)
    volume = np.random.default_rng(seed).random((9, 12, 14)) > 0.98
    exact = ndimage.distance_transform_edt(~volume, (1.5, 1, 1))
    near = stepping.distance_to(volume, 1.5, 3.2)
    np.testing.assert_allclose(np.minimum(near, 3.2), np.minimum(exact, 3.2), rtol=1e-6)
