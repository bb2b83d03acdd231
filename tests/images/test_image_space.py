"""How values become features."""

import json
from dataclasses import replace

import numpy as np
import pytest
from image_files import disc, noise
from skimage.color import rgb2lab

from napari_bpt_retrieval.engine.errors import QueryError, SettingsError
from napari_bpt_retrieval.engine.images import Space, open_source, sample
from napari_bpt_retrieval.engine.images.display import to_display

RGB = noise(40, 56, 3)
SPOT = disc((200, 200), (50, 50), 4)


def read(pixels, axes=None, names=()):
    return open_source(pixels, axes, channel_names=names).read()


def fit(*pictures, **options):
    return Space.fit([sample(picture) for picture in pictures], **options)


def field(background, spot, dtype=np.uint16):
    """One small object on a large, slightly noisy field."""
    return (np.where(SPOT, spot, background) + noise(200, 200) % 8).astype(dtype)


def test_lab_agrees_with_scikit_image():
    space = fit(read(RGB))
    lightness, a, b = space.features(read(RGB))
    expected = rgb2lab(RGB)
    assert (space.names, space.signed) == (("lightness", "a", "b"), (False, True, True))
    np.testing.assert_allclose(np.dstack([a, b]) * 100, expected[..., 1:], atol=0.02)
    as_grey = rgb2lab(np.dstack([lightness] * 3))
    np.testing.assert_allclose(as_grey[..., 0], expected[..., 0], atol=0.02)


def test_yuv_of_the_primaries():
    picture = read(np.array([[[255, 0, 0], [0, 0, 255], [255, 255, 255]]], np.uint8))
    features = fit(picture, colour_model="yuv").features(picture)[:, 0].T
    expected = [[0.299, -0.1687, 0.5], [0.114, 0.5, -0.0813], [1, 0, 0]]
    np.testing.assert_allclose(features, expected, atol=1e-4)


@pytest.mark.parametrize("others", [[], [RGB]])
def test_grey_saved_as_rgb_is_grey(others):
    grey = field(20, 90, np.uint8)
    rgba = np.dstack([grey, grey, grey, np.full_like(grey, 255)])
    space = fit(read(grey), *map(read, others))
    assert fit(read(rgba), *map(read, others)) == space
    np.testing.assert_array_equal(space.features(read(rgba)), space.features(read(grey)))


def test_a_grey_picture_keeps_its_lightness_among_colour_ones():
    grey = field(20, 90, np.uint8)
    tinted = np.dstack([grey] * 3)
    tinted[0, 0] = (255, 0, 0)
    space = fit(read(grey), read(tinted))
    np.testing.assert_array_equal(
        space.features(read(grey))[:, 1:], space.features(read(tinted))[:, 1:]
    )


@pytest.mark.parametrize(
    ("background", "spot", "dtype"),
    [(33_000, 37_000, "uint16"), (100, 160, "uint16"), (-900, 50, "int16"), (2e9, 2e9 + 99, "f8")],
)
def test_a_sparse_object_spans_the_range_whatever_the_offset(background, spot, dtype):
    picture = read(field(background, spot, dtype))
    (grey,) = fit(picture).features(picture)
    assert grey[~SPOT].max() < 0.11
    assert grey[SPOT].min() > 0.89
    assert len(np.unique(grey[SPOT])) == 8  # not clipped flat


def test_hot_and_dead_pixels_do_not_set_the_range():
    clean = field(33_000, 37_000)
    faulty = clean.copy()
    faulty[100::9, ::13], faulty[120:122, 20:22], faulty[5, 5] = 65_535, 65_535, 0
    assert fit(read(faulty)) == fit(read(clean))


def test_dim_and_bright_stay_different_unless_each_image_is_scaled():
    dim, bright = read(field(100, 500)), read(field(100, 4000))
    shared, own = fit(dim, bright), fit(dim, bright, per_image=True)
    assert shared.features(dim).max() < 0.11
    assert shared.features(bright).max() == own.features(dim).max() == 1


def test_per_image_scaling_is_the_same_in_every_window():
    source = open_source(field(100, 500))
    space = fit(source.read(), per_image=True)
    empty = space.features(source.read((), (100, 100, 200, 200)))
    np.testing.assert_array_equal(empty, space.features(source.read())[:, 100:, 100:])


def test_eight_and_sixteen_bit_images_each_get_a_range():
    shallow = field(10, 200, np.uint8)
    pictures = read(shallow), read(shallow.astype(np.uint16) * 16 + 33_000)
    space = fit(*pictures)
    np.testing.assert_allclose(*map(space.features, pictures), atol=1e-6)


@pytest.mark.parametrize("factor", [257, 4095 / 255])
def test_deep_colour_is_scaled_to_its_bit_depth(factor):
    dark = RGB // 2
    deep = read(np.rint(dark * float(factor)).astype(np.uint16))
    expected = fit(read(dark)).features(read(dark))
    np.testing.assert_allclose(fit(deep).features(deep), expected, atol=2e-3)


def test_deep_colour_with_an_offset_keeps_its_contrast():
    picture = read(RGB.astype(np.uint16) * 16 + 33_000)
    assert np.ptp(fit(picture).features(picture)[0]) > 0.8


@pytest.mark.parametrize("pixels", [RGB, RGB // 8, field(20, 90, np.uint8)])
@pytest.mark.parametrize(
    "convert",
    [
        lambda a: a / 255,
        lambda a: a.astype("f4"),
        lambda a: a.astype("i8"),
        lambda a: a * np.uint16(257),
    ],
)
def test_a_converted_query_agrees_with_its_file(pixels, convert):
    space = fit(read(pixels), read(np.minimum(pixels, 120) * 2))
    expected = space.features(read(pixels))
    np.testing.assert_allclose(space.features(read(convert(pixels))), expected, atol=1e-5)


def test_fluorescence_channels_stay_apart_even_in_a_bare_array():
    channels = np.stack([field(100, 500), field(3000, 1000), field(7, 7)])
    picture = read(channels, "CYX", ["DAPI", "GFP", "Cy5"])
    space = fit(picture)
    features = space.features(picture)
    assert (space.names, any(space.signed)) == (("DAPI", "GFP", "Cy5"), False)
    np.testing.assert_allclose(features[1], (channels[1] - 1000) / 2007, atol=1e-6)
    np.testing.assert_array_equal(space.features(read(np.dstack(channels))), features)
    np.testing.assert_array_equal(
        space.features(read(channels[::-1], "CYX", ["Cy5", "GFP", "DAPI"])), features
    )


@pytest.mark.parametrize("choice", [(1,), ("gfp",)])
def test_a_chosen_channel_is_like_a_grey_image_of_it(choice):
    wanted = field(100, 500)
    busy = noise(200, 200, dtype=np.uint16)
    picture = read(np.stack([busy, wanted, busy]), "CYX", ["DAPI", "GFP", "Cy5"])
    space = fit(picture, channels=choice)
    expected = fit(read(wanted)).features(read(wanted))
    assert space.names == ("GFP",)
    np.testing.assert_array_equal(space.features(picture), expected)
    np.testing.assert_array_equal(space.features(read(wanted)), expected)


def test_choosing_channels_takes_rgb_as_three_channels():
    space = fit(read(RGB), channels=("blue",))
    np.testing.assert_allclose(space.features(read(RGB))[0], RGB[..., 2] / 255, atol=1e-6)


def test_channels_that_are_not_there_are_named():
    picture = read(noise(4, 20, 30), "CYX", ["a", "b", "c", "d"])
    with pytest.raises(SettingsError, match=r"'GFP'.*0 \(a\), 1 \(b\)"):
        fit(picture, channels=("GFP",))
    assert fit(picture, channels=(2, 3)).lacking_in(read(noise(20, 30))) == (0, 1)
    with pytest.raises(QueryError, match=r"has 1 channel.*have 4"):
        fit(picture).check_query(read(noise(20, 30)))
    with pytest.raises(QueryError, match=r"has 3 channel.*have 2"):
        fit(read(noise(2, 20, 30), "CYX")).check_query(read(RGB))


def mixed_pictures():
    return [
        read(RGB),
        read(field(20, 90, np.uint8)),
        read(field(100, 500)),
        read(noise(2, 20, 30, dtype=np.uint16), "CYX", ["DAPI", "GFP"]),
        read(noise(2, 20, 30, dtype=np.float32), "CYX", ["dapi", "gfp"]),
        read(np.full((9, 9), np.nan)),
        read(np.full((1, 1), 7, np.int32)),
    ]


@pytest.mark.parametrize("options", [{}, {"channels": (0, "red")}, {"per_image": True}])
def test_a_mixed_folder_gets_one_space_in_any_order(options):
    pictures = mixed_pictures()
    space = fit(*pictures, **options)
    assert json.dumps(fit(*pictures[::-1], **options).to_json()) == json.dumps(space.to_json())
    assert Space.from_json(json.loads(json.dumps(space.to_json()))) == space
    for picture in pictures:
        features = space.features(picture)
        assert space.misfit(sample(picture)) is None
        assert features.shape == (len(space.names), *picture.shape)
        assert (features.dtype, features.flags.c_contiguous) == (np.float32, True)
        assert np.abs(features).max() <= 1.1
        assert to_display(picture, space).shape == (*picture.shape, 3)


def test_a_misfit_is_explained():
    space = fit(read(field(100, 500)))
    assert space.misfit(sample(read(field(100, 550)))) is None
    assert "well outside" in space.misfit(sample(read(field(100, 900))))
    assert "colour" in space.misfit(sample(read(RGB)))
    assert "uint8" in space.misfit(sample(read(field(1, 9, np.uint8))))
    assert "2 channels" in space.misfit(sample(read(noise(2, 9, 9), "CYX")))


def test_display_shows_colour_as_it_is_and_two_channels_in_magenta_and_green():
    np.testing.assert_array_equal(to_display(read(RGB)), RGB)
    shown = to_display(read(np.stack([SPOT, ~SPOT]) * np.uint16(900), "CYX"))
    assert (shown[50, 50].tolist(), shown[0, 0].tolist()) == ([255, 0, 255], [0, 255, 0])
    hidden = replace(read(RGB), valid=np.zeros((40, 56), bool))
    assert np.ptp(to_display(hidden)) == 0


def test_channels_match_by_name_in_any_case_and_never_stand_in():
    spot, blank = field(100, 500), field(100, 100)
    usual = read(np.stack([blank, spot]), "CYX", ["DAPI", "GFP"])
    swapped = read(np.stack([spot, blank]), "CYX", ["gfp", "dapi"])
    other = read(np.stack([blank, spot]), "CYX", ["DAPI", "RFP"])
    space = fit(usual, usual, swapped, other)
    assert space.names == ("DAPI", "GFP", "RFP")
    np.testing.assert_array_equal(space.features(swapped), space.features(usual))
    assert space.features(other).max(axis=(1, 2)).tolist()[1:] == [0, 1]
    assert space.lacking(other.channel_names) == ["GFP"]
    assert "RFP" in fit(usual).misfit(sample(other))
    assert not fit(usual, other, channels=("GFP",)).features(other).any()
    with pytest.raises(QueryError, match="has the channels DAPI, RFP"):
        fit(usual, channels=("GFP",)).for_query(other)


def test_files_that_each_name_their_channel_otherwise_make_few_channels():
    pictures = [read(noise(1, 9, 9), "CYX", [f"well {i}"]) for i in range(40)]
    space = fit(*pictures)
    assert len(space.names) == 9
    assert not any(space.misfit(sample(picture)) for picture in pictures)
