"""No image spoils the intensity range of the others."""

import numpy as np
import pytest
import tifffile
from image_files import disc, disc_field
from scipy import ndimage

from napari_bpt_retrieval import Collection
from napari_bpt_retrieval.engine.images import Space, open_source, sample


def read(pixels):
    return open_source(pixels).read()


def fit(*images, **options):
    return Space.fit([sample(read(image)) for image in images], **options)


def grey(space, image):
    return space.features(read(image))[0]


def with_speck(image, value=65_535, side=5):
    image = image.copy()
    image[38 : 38 + side, 38 : 38 + side] = value
    return image


def with_debris(image):
    glow = ndimage.gaussian_filter(with_speck(np.zeros(image.shape), 40_000, 8), 2)
    return (image + np.random.default_rng(0).poisson(glow)).astype(image.dtype)


def with_scale_bar(image, white=65_535):
    image = image.copy()
    image[-12:-4, -120:-10] = white
    for left in range(10, 120, 30):  # its lettering
        image[-14:-2, left : left + 4] = white
    return image


def bright_field(seed=7):
    return disc_field(seed, background=30_000, signal=-9000)[0]


FIELD, LABELS = disc_field(0)
EMPTY = disc_field(1, signal=0)[0]
SPOILERS = {
    "speck": [with_speck(EMPTY)],
    "specks in several fields": [with_speck(EMPTY, value) for value in (4095, 20_000, 65_535)],
    "large speck": [with_speck(EMPTY, 4095, 60)],
    "blurred debris": [with_debris(EMPTY)],
    "scale bars": [with_scale_bar(FIELD)] * 12,
    "bright-field": [bright_field()],
    "bright-field of high contrast": [disc_field(7, background=15_000, signal=30_000)[0]],
    "bright-field with black corners": [bright_field() * disc(FIELD.shape, (128, 128), 125)],
    "mostly bright-field": [bright_field(seed) for seed in range(4)],
    "bright-field and speck": [with_speck(bright_field(), 0), with_speck(EMPTY)],
    "saturated frame": [np.full_like(FIELD, 65_535)],
    "another offset": [disc_field(3, background=2000)[0]],
}


@pytest.mark.parametrize("others", SPOILERS.values(), ids=SPOILERS)
def test_other_images_leave_a_field_as_it_is(others):
    space = fit(FIELD, *others)
    np.testing.assert_allclose(grey(space, FIELD), grey(fit(FIELD), FIELD), atol=0.02)
    assert fit(*others[::-1], FIELD) == space
    assert not any(space.misfit(sample(read(image))) for image in (FIELD, *others))


@pytest.mark.parametrize("earlier", ["speck", "blurred debris", "bright-field with black corners"])
def test_a_field_that_comes_after_its_spoiler_brings_a_new_fit(earlier):
    assert "far dimmer" in fit(*SPOILERS[earlier]).misfit(sample(read(FIELD)))
    assert fit(FIELD).misfit(sample(read(disc_field(3, signal=200)[0]))) is None


def test_a_black_frame_leaves_fields_with_a_large_offset_as_they_are():
    field = FIELD + np.uint16(33_000)
    np.testing.assert_array_equal(
        grey(fit(field, np.zeros_like(field)), field), grey(fit(field), field)
    )


@pytest.mark.parametrize("per_image", [False, True])
def test_a_scale_bar_leaves_its_own_dim_image_as_it_is(per_image):
    dim = disc_field(0, background=8, signal=40)[0].astype(np.uint8)
    marked = with_scale_bar(dim, 255)
    discs = grey(fit(marked, per_image=per_image), marked)[LABELS > 0]
    assert discs.mean() == pytest.approx(grey(fit(dim), dim)[LABELS > 0].mean(), rel=0.1)


def test_bright_field_keeps_its_own_contrast_and_an_empty_field_gets_none():
    raised = disc_field(2, background=8000, signal=0)[0]
    space = fit(FIELD * 4, bright_field(), raised)
    features = grey(space, bright_field())
    assert features[LABELS == 0].mean() - features[LABELS > 0].mean() > 0.7
    assert grey(space, raised).std() < 0.05


def test_a_control_stays_dim_beside_a_field_with_more_background_than_it_has_signal():
    control, stained = disc_field(0, signal=80)[0], disc_field(1, background=400, signal=4000)[0]
    assert grey(fit(control, stained), control).max() < 0.06


def test_the_only_objects_of_a_collection_are_no_specks():
    lone = with_speck(EMPTY, 4095, 20)
    assert grey(fit(lone, EMPTY), EMPTY).max() < 0.03


def test_a_few_far_brighter_objects_are_told_from_the_rest_and_from_each_other():
    signal = np.select([LABELS == 0, np.isin(LABELS, (3, 9)), np.isin(LABELS, (20, 28))],
                       [0, 5000, 40_000], 900)  # fmt: skip
    mixed = np.random.default_rng(0).poisson(100 + signal).astype(np.uint16)
    space = fit(mixed, FIELD)
    assert space.ranges["uint16"]["0"][0].high < 1200
    collection = Collection.from_arrays({"mixed": mixed, "plain": FIELD})
    for painted, alike in ((3, {3, 9}), (20, {20, 28})):
        hits = collection.search(mixed, painted == LABELS, top=2)
        assert {int(np.median(LABELS[hit.mask() > 0])) for hit in hits} == alike
        assert {hit.path.name for hit in hits} == {"mixed"}


@pytest.mark.parametrize(
    ("background", "signal"), [(2000, 900), (300, 900), (33_000, 900), (400, 3600), (5000, 20_000)]
)
def test_a_query_with_another_offset_or_exposure_finds_the_same_objects(
    tmp_path, background, signal
):
    tifffile.imwrite(tmp_path / "a.tif", FIELD)
    query = disc_field(9, background=background, signal=signal)[0]
    features = grey(fit(FIELD).for_query(read(query)), query)
    assert (features[LABELS > 0] < 1).mean() > 0.99
    hits = Collection.build(tmp_path).search(query, LABELS == 8, top=36)
    assert all(abs((hit.crop() > 0).sum() - (LABELS == 8).sum()) < 25 for hit in hits)


def test_a_query_like_the_collection_is_scaled_as_its_images_are():
    space = fit(FIELD)
    dim = disc_field(3, signal=200)[0]
    assert space.for_query(read(dim)) == space
    specked = with_speck(FIELD)
    np.testing.assert_allclose(
        grey(space.for_query(read(specked)), specked)[50:], grey(space, FIELD)[50:], atol=1e-6
    )
