"""Reading the query from layers of every kind, on a viewer with no window."""

import dask.array as da
import numpy as np
import pytest
import tifffile
from helpers import iou
from napari.layers.utils.stack_utils import split_rgb
from PIL import Image
from plugin import scenes
from plugin.scenes import DISC_COUNT, QUERY_DISC, errors, is_disc, ranked, settle

from napari_bpt_retrieval import IndexSettings, SearchSettings, get_method
from napari_bpt_retrieval.images import reorient
from napari_bpt_retrieval.plugin.model import (
    library,
    review,
    tuning,
)
from napari_bpt_retrieval.plugin.model.state import State, Step

DISC = scenes.disc(*QUERY_DISC)


def click(workspace, point):
    workspace.click(workspace.query.active.labels.data_to_world(point))
    settle(workspace.session)


def pick_disc(workspace, point=QUERY_DISC[:2]):
    workspace.new.on_selected_image()
    settle(workspace.session)
    click(workspace, point)
    assert not errors(workspace.session)
    return scenes.examples(workspace.session)[0]


def pixels_of(example):
    return example.image.source.read(example.image.plane).values


def outline_centre(viewer):
    outline = viewer.layers["query outline"]
    return outline.data_to_world(np.argwhere(outline.data).mean(axis=0))


def test_a_folder_and_a_click_are_a_search(workspace, session, photos):
    session.do(library.choose, photos)
    settle(session)
    workspace.click(workspace.query.active.labels.data_to_world(scenes.DISCS["a.png"][0][:2]))
    session.do(review.go_to, Step.RANKING)  # before the pick has come back
    settle(session)
    assert all(map(is_disc, session.state.rows[:DISC_COUNT]))


def test_a_pick_grows_shrinks_and_can_be_undone(workspace, session):
    workspace.viewer.add_image(scenes.query_photo())
    pick_disc(workspace)
    labels = workspace.query.active.labels
    assert iou(labels.data, DISC) > 0.9
    picked = labels.data.copy()
    workspace.keys["G"]()
    settle(session)
    assert labels.data.sum() > picked.sum()
    assert np.array_equal(scenes.examples(session)[0].labels, labels.data)
    workspace.keys["S"]()
    settle(session)
    assert np.array_equal(labels.data, picked)
    for _ in range(3):
        labels.undo()
    settle(session)
    assert not scenes.examples(session)
    assert not workspace.viewer.layers["query outline"].visible


def test_regions_and_examples(workspace, session, photos):
    session.do(library.choose, photos)
    workspace.viewer.add_image(scenes.query_photo())
    pick_disc(workspace)
    workspace.query.select_region(2)
    click(workspace, (90, 130))
    assert iou(scenes.examples(session)[0].labels == 2, scenes.square()) > 0.9
    workspace.viewer.add_image(scenes.photo([(60, 60, 14)]))
    workspace.new.add_example()
    click(workspace, (60, 60))
    workspace.query.select_region(2)
    click(workspace, (90, 130))
    workspace.search()
    ranked(session)
    first, second = session.state.results.request.classes[0].examples
    assert iou(first.labels == 1, DISC) > 0.9
    assert iou(second.labels == 1, scenes.disc(60, 60, 14)) > 0.9
    assert iou(session.state.view.selected.mask() == 2, scenes.square()) > 0.85


@pytest.mark.parametrize(
    "transform",
    [
        {"scale": (0.5, 2), "translate": (100, -30)},
        {"rotate": 30, "translate": (5, 5)},
        {"scale": (-1, 1)},
        {"scale": (0.2, 0.2), "units": "um"},
    ],
)
def test_transformed_layers(workspace, transform):
    image = workspace.viewer.add_image(scenes.query_photo(), **transform)
    workspace.new.on_selected_image()
    workspace.click(image.data_to_world(QUERY_DISC[:2]))
    settle(workspace.session)
    assert iou(scenes.examples(workspace.session)[0].labels, DISC) > 0.9
    image.translate = (7, 9)
    settle(workspace.session)
    assert iou(scenes.examples(workspace.session)[0].labels, DISC) > 0.9
    centre = image.world_to_data(outline_centre(workspace.viewer))
    assert centre == pytest.approx(QUERY_DISC[:2], abs=0.5)


def test_the_users_own_labels_on_another_grid_are_read_and_never_drawn_in(
    workspace, session, photos
):
    session.do(library.choose, photos)
    workspace.viewer.add_image(scenes.query_photo(), translate=(10, 20))
    coarse = DISC[::2, ::2].astype(np.int32) * 7
    labels = workspace.viewer.add_labels(coarse.copy(), scale=(2, 2), translate=(10, 20))
    workspace.search()
    click(workspace, (45, 65))
    ranked(session)
    assert iou(session.state.results.request.classes[0].examples[0].labels == 7, DISC) > 0.85
    assert np.array_equal(labels.data, coarse)
    assert set(np.unique(session.state.view.selected.crop())) == {0, 7}


def test_channels_split_into_layers(workspace):
    pixels = scenes.fluorescence([QUERY_DISC])
    workspace.viewer.add_image(pixels, channel_axis=0)
    assert np.array_equal(pixels_of(pick_disc(workspace)), np.moveaxis(pixels, 0, 2))


def test_split_rgb_is_colour_again(workspace):
    viewer = workspace.viewer
    viewer.layers.extend(split_rgb(viewer.add_image(scenes.query_photo())))
    example = pick_disc(workspace)
    assert np.array_equal(pixels_of(example), scenes.query_photo())
    assert example.image.source.info(example.image.plane).colour


def test_a_lazy_pyramid_is_read_at_full_size(workspace):
    fine = da.from_array(scenes.query_photo(), chunks=40)
    workspace.viewer.add_image([fine, fine[::2, ::2]], multiscale=True, rgb=True)
    example = pick_disc(workspace)
    assert np.array_equal(pixels_of(example), scenes.query_photo())
    assert iou(example.labels, DISC) > 0.9


@pytest.fixture
def stack():
    discs = [[], [(80, 40, 15)], [], [QUERY_DISC], []]
    return np.stack([scenes.fluorescence(each, seed)[0] for seed, each in enumerate(discs)])


def test_the_query_stays_on_the_slice_where_it_was_painted(workspace, stack):
    workspace.viewer.add_image(stack, scale=(5, 1, 1))
    workspace.new.on_selected_image()
    workspace.viewer.dims.set_current_step(0, 3)
    click(workspace, QUERY_DISC[:2])
    workspace.viewer.dims.set_current_step(0, 0)
    settle(workspace.session)
    assert np.array_equal(pixels_of(scenes.examples(workspace.session)[0])[..., 0], stack[3])


def test_one_open_stack_is_the_collection(workspace, session, stack):
    viewer = workspace.viewer
    image = viewer.add_image(stack, scale=(5, 2, 2), translate=(10, 30, 40))
    paint = np.zeros(stack.shape, np.uint8)
    paint[3] = DISC
    viewer.add_labels(paint, scale=image.scale, translate=image.translate)
    session.do(tuning.edit, planes=True)
    workspace.search()
    ranked(session)
    assert [hit.plane for hit in session.state.rows[:2]] == [(3,), (1,)]


def test_a_photo_that_napari_shows_unrotated(workspace, session, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(reorient(scenes.query_photo(), 6, back=True)).save(
        tmp_path / "turned.png", exif=exif
    )
    (image,) = workspace.viewer.open(tmp_path / "turned.png", plugin="napari")
    shown_disc = reorient(DISC, 6, back=True)
    centre = np.argwhere(shown_disc).mean(axis=0)
    example = pick_disc(workspace, centre)
    assert np.array_equal(pixels_of(example), scenes.query_photo())
    assert iou(example.labels, DISC) > 0.9
    assert iou(workspace.query.active.labels.data, shown_disc) > 0.9
    assert outline_centre(workspace.viewer) == pytest.approx(centre, abs=0.5)
    workspace.search()
    ranked(session)
    assert iou(session.state.view.selected.mask(), DISC) > 0.85
    image.data = 255 - image.data  # now the file no longer says what the layer holds
    settle(session)
    assert np.array_equal(pixels_of(scenes.examples(session)[0]), image.data)


def test_channels_that_napari_shows_as_a_slider(workspace, tmp_path):
    pixels = np.stack([scenes.fluorescence(discs) for discs in ([], [QUERY_DISC])])
    tifffile.imwrite(tmp_path / "cells.tif", pixels, imagej=True, metadata={"axes": "ZCYX"})
    workspace.viewer.open(tmp_path / "cells.tif", plugin="napari")
    workspace.viewer.dims.current_step = (1, 0, 0, 0)
    assert np.array_equal(pixels_of(pick_disc(workspace)), np.moveaxis(pixels[1], 0, 2))


@pytest.mark.parametrize(("mode", "name"), [("CMYK", "inks.tif"), ("LA", "clear.png")])
def test_a_file_that_napari_shows_wrongly_is_shown_right_in_one_click(
    workspace, session, tmp_path, mode, name
):
    Image.fromarray(scenes.query_photo()).convert(mode).save(tmp_path / name)
    workspace.viewer.open(tmp_path / name, plugin="napari")
    workspace.new.on_selected_image()
    settle(session)
    session.do(State.accept, "shown")
    settle(session)
    click(workspace, QUERY_DISC[:2])
    (example,) = scenes.examples(session)
    assert iou(example.labels, DISC) > 0.9


def test_a_sketch_finds_its_colour(workspace, session, photos):
    session.do(library.choose, photos)
    workspace.new.sketch()
    labels = workspace.query.active.labels
    labels.paint_polygon([(100, 100), (100, 190), (190, 190), (190, 100)], 1)
    workspace.query.set_fill(1, scenes.BLUE)
    workspace.search()
    ranked(session)
    assert iou(session.state.view.selected.mask(), scenes.square()) > 0.8
    workspace.query.set_fill(1, scenes.RED)
    workspace.search()
    ranked(session)
    assert is_disc(session.state.view.selected)


def test_the_whole_image_and_then_a_hit_as_the_query(workspace, session, photos):
    session.do(library.choose, photos)
    workspace.viewer.open(photos / "b.png", plugin="napari")
    workspace.new.whole_image()
    ranked(session)
    assert session.state.view.selected.path.name == "b.png"
    workspace.back_to_query()
    pick_disc(workspace, scenes.DISCS["b.png"][0][:2])
    workspace.search()
    ranked(session)
    hit = next(hit for hit in session.state.rows if hit.path.name == "c.png")
    session.do(review.select, hit)
    workspace.new.from_hit()
    ranked(session)
    assert np.array_equal(session.state.results.request.classes[0].examples[0].labels, hit.mask())
    assert session.state.view.selected.path == hit.path


def test_an_image_from_an_indexed_folder_offers_that_collection(workspace, session, photos):
    workspace.viewer.open(photos / "sub" / "e.png", plugin="napari")
    settle(session)
    session.do(State.accept, "offer")
    settle(session)
    assert session.state.library.collection.folder == photos


def test_paint_that_spans_two_images_is_read_from_the_one_on_show(workspace, session):
    workspace.viewer.add_image(np.zeros((200, 300, 3), np.uint8), visible=False)
    workspace.viewer.add_image(scenes.query_photo())
    workspace.viewer.add_labels(np.pad(DISC, ((0, 80), (0, 140))).astype(np.uint8))
    workspace.search()
    settle(session)
    assert np.array_equal(pixels_of(scenes.examples(session)[0]), scenes.query_photo())


def test_a_click_on_a_second_object_is_a_further_example(workspace, session, photos):
    session.do(library.choose, photos)
    workspace.viewer.open(photos / "b.png", plugin="napari")
    pick_disc(workspace, scenes.DISCS["b.png"][0][:2])
    click(workspace, scenes.DISCS["b.png"][1][:2])
    assert sum(map(is_disc, ranked(session))) == DISC_COUNT
    assert len(session.state.view.selected.regions) == 1


def test_a_second_piece_of_a_part_is_no_further_example(workspace, session):
    picture = np.full((120, 160), 20, np.uint8)
    picture[40:80, 35:125], picture[40:80, 60:100] = 120, 240
    workspace.viewer.add_image(picture)
    pick_disc(workspace, (60, 80))
    workspace.query.select_region(2)
    for point in ((60, 47), (60, 112)):
        click(workspace, point)
    paint = workspace.query.active.labels.data
    assert paint[60, [47, 80, 112]].tolist() == [2, 1, 2]
    assert not session.state.current.settings.pieces_are_examples


def test_a_new_query_has_the_default_weights(workspace, session, photos, tmp_path):
    session.do(library.choose, photos)
    workspace.viewer.add_image(scenes.query_photo())
    pick_disc(workspace)
    hits = ranked(session)
    session.do(scenes.add_marks, [hits[0].mark(), hits[-1].mark(-1)])
    settle(session)
    session.do(tuning.set_weight, "colour", 0.9, [1], get_method(session.state.library.settings))
    assert tuning.in_force(session.state) != SearchSettings()
    session.do(library.choose, scenes.write_photos(tmp_path / "other"), IndexSettings())
    workspace.viewer.layers.clear()
    settle(session)
    workspace.new.on_selected_image()
    settle(session)
    assert tuning.in_force(session.state) == SearchSettings()


def test_the_folders_first_image_does_not_replace_a_query_begun_meanwhile(
    workspace, session, photos
):
    session.do(library.choose, photos)
    while session.state.library.glance is None:  # the first image is now being read
        session.scheduler.deliver(wait=0.05)
    workspace.viewer.add_image(scenes.query_photo(), name="own")
    pick_disc(workspace)
    settle(session)
    assert session.state.query.is_painted
    assert [group[0].name for group in workspace.images.groups()] == ["own"]


def test_an_earlier_query_comes_back_with_its_marks(workspace, session, photos):
    session.do(library.choose, photos)
    workspace.viewer.add_image(scenes.query_photo())
    pick_disc(workspace)
    earlier, hits = workspace.query.active.labels, ranked(session)
    session.do(scenes.add_marks, [hits[0].mark(), hits[-1].mark(-1)])
    settle(session)
    found = [hit.key for hit in session.state.count.found]
    workspace.back_to_query()
    pick_disc(workspace, (90, 130))
    assert len(session.state.corrections.marks) == 0
    workspace.query.use(earlier)
    settle(session)
    assert [mark.key for mark in session.state.results.request.marks] == [
        hits[0].key,
        hits[-1].key,
    ]
    assert [hit.key for hit in session.state.count.found] == found


def test_a_new_query_in_another_folder_is_on_its_image_and_in_view(
    workspace, session, photos, tmp_path
):
    session.do(library.choose, photos)
    settle(session)
    click(workspace, scenes.DISCS["a.png"][0][:2])
    ranked(session)
    (tmp_path / "other").mkdir()
    Image.fromarray(scenes.query_photo()).save(tmp_path / "other" / "first.png")
    session.do(library.choose, tmp_path / "other", IndexSettings())
    settle(session)
    workspace.new.on_selected_image()
    settle(session)
    image = workspace.query.active.image
    assert np.array_equal(image.data, scenes.query_photo())
    assert workspace.viewer.scene.camera.center[-2:] == pytest.approx(
        image.extent.world.mean(axis=0)
    )
