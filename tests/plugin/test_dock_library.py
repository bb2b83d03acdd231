"""Choosing and indexing a collection, with no display."""

import threading
from dataclasses import replace
from types import SimpleNamespace

import imageio.v3 as iio
import numpy as np
import pytest
import tifffile
from helpers import iou
from plugin import scenes
from plugin.scenes import errors, is_disc, ranked, settle

from napari_bpt_retrieval import Collection, ImageFolder, IndexSettings
from napari_bpt_retrieval.engine import folder as engine_folder
from napari_bpt_retrieval.engine.index import Progress, stored_settings
from napari_bpt_retrieval.errors import StoppedError
from napari_bpt_retrieval.plugin.model import (
    glance,
    library,
    review,
    searching,
    tuning,
)
from napari_bpt_retrieval.plugin.model.state import State


def test_a_search_waits_for_a_new_folder_to_be_indexed(session, paint, tmp_path):
    folder = scenes.write_photos(tmp_path / "new")
    (folder / "broken.png").write_bytes(b"not an image")
    session.do(library.choose, folder)
    paint()
    session.do(searching.search)
    settle(session)
    assert session.state.library.awaits_choice
    assert stored_settings(folder) is None
    session.do(library.set_method, "default")
    session.do(library.build)
    assert sum(map(is_disc, ranked(session))) == scenes.DISC_COUNT
    assert list(session.state.library.collection.skipped) == ["broken.png"]
    assert "1 of 6 images" in session.state.notices.get("left out").text


@pytest.mark.parametrize(
    ("missing", "patience", "chosen"),
    [([], 600, "learned"), ([], 1, "default"), (["torch>=2.6"], 600, "default")],
)
def test_the_best_masks_are_chosen_if_installed_and_soon_done(
    session, tmp_path, monkeypatch, missing, patience, chosen
):
    monkeypatch.setattr(engine_folder, "unmet_requirements", lambda _: missing)
    monkeypatch.setattr("napari_bpt_retrieval.engine.models.Network.is_at_hand", lambda _: False)
    monkeypatch.setattr(glance, "PATIENCE", patience)
    session.do(library.choose, scenes.write_photos(tmp_path / "new"))
    settle(session)
    best, quick = session.state.library.glance.estimates.values()
    assert session.state.library.settings.method == chosen
    assert (best.seconds > quick.seconds > 0) and (best.download_bytes > quick.download_bytes == 0)
    assert best.missing_packages == missing


@pytest.mark.parametrize(("name", "told"), [("absent", "not a folder"), ("", "no images")])
def test_a_folder_that_cannot_be_searched_is_explained(session, paint, tmp_path, name, told):
    session.do(library.choose, tmp_path / name)
    paint()
    session.do(searching.search)
    settle(session)
    assert told in errors(session)[0]
    assert not (session.state.is_search_wanted or session.state.pending)


def test_searching_with_no_paint_or_no_images_is_explained(session, paint):
    session.do(searching.search)
    assert "Nothing is painted" in errors(session)[0]
    paint()
    session.do(searching.search)
    settle(session)
    assert ["Choose a folder" in text for text in errors(session)] == [True]


def test_search_works_on_what_is_indexed_so_far(session, paint, tmp_path, monkeypatch):
    folder, build, go_on = tmp_path / "growing", Collection.build, threading.Event()
    folder.mkdir()
    iio.imwrite(folder / "a.png", scenes.photo(scenes.DISCS["a.png"]))

    def build_in_two_parts(folder, *, progress, **options):
        build(folder, **options)
        progress(Progress(1, 5, "Indexing", committed=1))
        assert go_on.wait(300)
        return build(scenes.write_photos(folder), **options)

    monkeypatch.setattr(Collection, "build", build_in_two_parts)
    session.do(library.choose, folder, IndexSettings())
    paint()
    while session.state.count is None:
        session.scheduler.deliver(wait=0.05)
    assert session.state.is_indexing
    assert session.state.results.searched_images == [("a.png", ())]
    session.do(scenes.add_marks, [session.state.results[0].mark()])
    go_on.set()
    settle(session)
    assert len(session.state.count.found.searched_images) == len(scenes.DISCS)
    assert len(session.state.count.found.accepted) == 1


def test_the_time_left_allows_for_images_that_end_in_batches(session, tmp_path, monkeypatch):
    clock, told = SimpleNamespace(monotonic=iter([0, 100, 120, 120, 140, 140]).__next__), {}

    def build(folder, *, progress, **options):
        for done in range(5):  # after the models have loaded, two images take 20 seconds
            progress(Progress(done, 10, "Indexing", committed=0))
        raise StoppedError

    def note():
        if progress := session.state.library.progress:
            told[progress.done] = session.state.library.seconds_left

    monkeypatch.setattr(library, "time", clock)
    monkeypatch.setattr(Collection, "build", build)
    session.changed.connect(note)
    session.do(library.choose, scenes.write_photos(tmp_path / "new"), IndexSettings())
    settle(session)
    assert [told[done] for done in (0, 2, 4)] == [None, 80, 60]


def test_the_estimate_allows_for_small_images_being_enlarged_for_the_networks(tmp_path):
    def seconds(side, count):
        (folder := tmp_path / f"{count} of {side}").mkdir()
        for number in range(count):
            iio.imwrite(folder / f"{number}.png", np.zeros((side, side), np.uint8))
        return ImageFolder(folder).estimate(IndexSettings("learned")).seconds

    assert seconds(256, 8) == seconds(512, 8) > seconds(256, 2)


def test_a_channel_that_the_search_leaves_out_shows_0_until_it_is_set(session, paint, tmp_path):
    for seed, discs in enumerate(scenes.DISCS.values()):
        pixels = scenes.fluorescence(discs, seed)
        tifffile.imwrite(tmp_path / f"{seed}.ome.tif", pixels, metadata={"axes": "CYX"})
    session.do(library.choose, tmp_path, IndexSettings())
    paint(image=scenes.fluorescence([scenes.QUERY_DISC]).transpose(1, 2, 0))
    settle(session)
    discs, square = session.state.library.collection.channels
    assert [tuning.channel_weight(session.state, name) for name in (discs, square)] == [1, 0]
    session.do(tuning.set_entries, "channel_weights", [square], 0.5)
    settle(session)
    assert tuning.channel_weight(session.state, square) == 0.5
    assert session.state.results.searched_channels == {"object": [discs, square]}


def test_stop_offers_to_resume(session, tmp_path):
    session.do(library.choose, scenes.write_photos(tmp_path / "new"), IndexSettings())
    while session.state.library.glance is None:
        session.scheduler.deliver(wait=0.05)
    session.do(library.stop)
    settle(session)
    assert "stopped" in session.state.notices.get("index").text
    session.do(State.accept, "index")
    settle(session)
    assert len(session.state.library.collection) == len(scenes.DISCS)


def test_channels_are_chosen_before_indexing(session, tmp_path):
    for seed, discs in enumerate(scenes.DISCS.values()):
        metadata = {"axes": "CYX", "Channel": {"Name": ["DAPI", "GFP"]}}
        pixels = scenes.fluorescence(discs, seed)
        tifffile.imwrite(tmp_path / f"{seed}.ome.tif", pixels, metadata=metadata)
    session.do(library.choose, tmp_path)
    settle(session)
    assert session.state.library.channels == ("DAPI", "GFP")
    assert stored_settings(tmp_path) is None
    session.do(library.configure, IndexSettings(channels=(1,)))
    settle(session)
    assert session.state.library.collection.channels == ("GFP",)


def test_a_segmentations_objects_can_be_searched_alone(searched, tmp_path):
    halves = np.zeros(scenes.SHAPE, np.uint8)
    halves[24:40, 24:57], halves[40:57, 24:57] = 1, 2
    (tmp_path / "masks").mkdir()
    iio.imwrite(tmp_path / "masks" / "a.png", halves)
    searched.do(
        library.configure,
        replace(searched.state.library.settings, segmentations=tmp_path / "masks"),
    )
    searched.do(tuning.edit, objects_only=True)
    assert sorted(hit.box for hit in ranked(searched)) == [(24, 24, 40, 57), (40, 24, 57, 57)]


def test_a_damaged_index_offers_a_rebuild(session, photos):
    next((photos / ".bpt-index").glob("*.json")).write_text("{")
    session.do(library.choose, photos)
    settle(session)
    assert session.state.notices.get("index").offer.label == "Rebuild"
    session.do(State.accept, "index")
    settle(session)
    assert len(session.state.library.collection) == len(scenes.DISCS)


def test_a_rebuild_for_a_new_kind_of_image_is_announced(session, photos):
    tifffile.imwrite(photos / "deep.tif", scenes.fluorescence([])[1] * 10)
    session.do(library.choose, photos)
    settle(session)
    assert "deep.tif" in session.state.notices.get("rebuilt").text


def test_a_changed_file_is_never_shown_with_its_old_mask(searched, photos):
    first = searched.state.rows[0]
    hit = next(hit for hit in searched.state.rows if hit.path != first.path)
    searched.do(scenes.add_marks, [hit.mark(), first.mark()])
    iio.imwrite(photos / hit.path, scenes.photo([], seed=50))
    searched.do(review.select, hit)
    settle(searched)
    assert searched.state.preview is None
    searched.do(State.accept, "stale")
    settle(searched)
    assert (len(searched.state.corrections.marks), len(searched.state.count.found.accepted)) == (
        2,
        1,
    )
    assert "1 mark" in searched.state.notices.get("unplaced").text
    assert hit.key not in [each.key for each in searched.state.rows]


def test_another_folder_starts_afresh_and_keeps_the_marks_on_disk(searched, tmp_path):
    searched.do(review.judge, 1)
    searched.do(library.choose, scenes.write_photos(tmp_path / "other"))
    settle(searched)
    assert (searched.state.rows, searched.state.preview, len(searched.state.corrections.marks)) == (
        (),
        None,
        0,
    )
    assert "1 mark" in searched.state.notices.get("reopen").text


def test_another_folder_can_be_counted_with_the_last_ones_marks_and_cutoff(searched, tmp_path):
    scenes.count_discs(searched)
    searched.do(review.judge, 1)
    settle(searched)
    cutoff, other = searched.state.spec.cutoff, tmp_path / "other"
    other.mkdir()
    iio.imwrite(other / "a.png", scenes.photo([(50, 60, 16), (90, 30, 15)], seed=7))
    searched.do(library.choose, other, IndexSettings())
    settle(searched)
    searched.do(State.accept, "reopen")
    settle(searched)
    found = searched.state.count.found
    assert (found.request.cutoff, len(found.unplaced_marks), found.accepted) == (cutoff, 1, [])
    assert len(found) == 2


@pytest.fixture
def large_folder(tmp_path):
    """One image whose default detail is 24 px, with a disc of 21 px."""
    mask = scenes.disc(40, 1200, 10, (80, 2400))
    image = np.where(mask[..., None], scenes.RED, 150).astype(np.uint8)
    iio.imwrite(tmp_path / "wide.png", image)
    return tmp_path, image, mask


def test_a_query_painted_before_indexing_sets_the_detail(session, paint, large_folder):
    folder, image, mask = large_folder
    paint(mask, image)
    settle(session)
    session.do(library.choose, folder, IndexSettings())
    settle(session)
    assert stored_settings(folder).smallest_object <= 11


def test_a_query_too_fine_for_the_index_is_cured_in_one_click(session, paint, large_folder):
    folder, image, mask = large_folder
    session.do(library.choose, folder, IndexSettings())
    settle(session)
    paint(mask, image)
    session.do(searching.search)
    settle(session)
    offers = [topic for topic, notice in session.state.notices.items() if notice.offer]
    assert len(offers) == 1
    session.do(State.accept, offers[0])
    assert iou(ranked(session)[0].mask(), mask) > 0.8
    assert session.state.notices.keys() <= {"rebuilt"}
