"""Choosing and indexing a collection, with no display."""

import threading
from dataclasses import replace
from types import SimpleNamespace

import imageio.v3 as iio
import numpy as np
import pytest
import tifffile
from plugin import scenes
from plugin.scenes import errors, is_disc, ranked, settle

from napari_bpt_retrieval import Collection, IndexSettings
from napari_bpt_retrieval.engine import folder as engine_folder
from napari_bpt_retrieval.engine.index import Progress, stored_settings
from napari_bpt_retrieval.errors import StoppedError
from napari_bpt_retrieval.plugin.model import glance, library


def test_a_search_waits_for_a_new_folder_to_be_indexed(session, paint, tmp_path):
    folder = scenes.write_photos(tmp_path / "new")
    (folder / "broken.png").write_bytes(b"not an image")
    session.library.choose(folder)
    paint()
    session.searcher.search()
    settle(session)
    assert session.library.awaits_choice
    assert stored_settings(folder) is None
    session.library.set_method("default")
    session.library.build()
    assert sum(map(is_disc, ranked(session))) == scenes.DISC_COUNT
    assert list(session.library.collection.skipped) == ["broken.png"]
    assert "1 of 6 images" in session.notices.get("left out").text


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
    session.library.choose(scenes.write_photos(tmp_path / "new"))
    settle(session)
    best, quick = session.library.glance.estimates.values()
    assert session.library.settings.method == chosen
    assert (best.seconds > quick.seconds > 0) and (best.download_bytes > quick.download_bytes == 0)
    assert best.missing_packages == missing


@pytest.mark.parametrize(("name", "told"), [("absent", "not a folder"), ("", "no images")])
def test_a_folder_that_cannot_be_searched_is_explained(session, paint, tmp_path, name, told):
    session.library.choose(tmp_path / name)
    paint()
    session.searcher.search()
    settle(session)
    assert told in errors(session)[0]
    assert not session.searcher.busy


def test_searching_with_no_paint_or_no_images_is_explained(session, paint):
    session.searcher.search()
    assert "Nothing is painted" in errors(session)[0]
    paint()
    session.searcher.search()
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
    session.library.choose(folder, IndexSettings())
    paint()
    while session.tally.count is None:
        session.background.deliver(wait=0.05)
    assert session.library.busy
    assert session.review.results.searched_images == [("a.png", ())]
    session.marks.change([session.review.results[0].mark()])
    go_on.set()
    settle(session)
    assert len(session.tally.count.found.searched_images) == len(scenes.DISCS)
    assert len(session.tally.count.found.accepted) == 1


def test_the_time_left_follows_the_pace_so_far(session, tmp_path, monkeypatch):
    clock, told = SimpleNamespace(monotonic=iter([0, 100, 104, 110]).__next__), []

    def build(folder, *, progress, **options):
        for done in (0, 1, 3, 6):  # the first image also waits for the models to load
            progress(Progress(done, 10, "Indexing", committed=0))
        raise StoppedError

    monkeypatch.setattr(library, "time", clock)
    monkeypatch.setattr(Collection, "build", build)
    session.library.progressed.connect(lambda: told.append(session.library.seconds_left))
    session.library.choose(scenes.write_photos(tmp_path / "new"), IndexSettings())
    settle(session)
    assert told == [None, None, 14, 8]


def test_stop_offers_to_resume(session, tmp_path):
    session.library.choose(scenes.write_photos(tmp_path / "new"), IndexSettings())
    while session.library.glance is None:
        session.background.deliver(wait=0.05)
    session.library.stop()
    settle(session)
    assert "stopped" in session.notices.get("index").text
    session.notices.accept("index")
    settle(session)
    assert len(session.library.collection) == len(scenes.DISCS)


def test_channels_are_chosen_before_indexing(session, tmp_path):
    for seed, discs in enumerate(scenes.DISCS.values()):
        metadata = {"axes": "CYX", "Channel": {"Name": ["DAPI", "GFP"]}}
        pixels = scenes.fluorescence(discs, seed)
        tifffile.imwrite(tmp_path / f"{seed}.ome.tif", pixels, metadata=metadata)
    library = session.library
    library.choose(tmp_path)
    settle(session)
    assert library.channels == ("DAPI", "GFP")
    assert stored_settings(tmp_path) is None
    library.configure(IndexSettings(channels=(1,)))
    settle(session)
    assert library.collection.channels == ("GFP",)


def test_a_segmentations_objects_can_be_searched_alone(searched, tmp_path):
    halves = np.zeros(scenes.SHAPE, np.uint8)
    halves[24:40, 24:57], halves[40:57, 24:57] = 1, 2
    (tmp_path / "masks").mkdir()
    iio.imwrite(tmp_path / "masks" / "a.png", halves)
    library = searched.library
    library.configure(replace(library.settings, segmentations=tmp_path / "masks"))
    searched.tuning.edit(objects_only=True)
    settle(searched)
    assert sorted(hit.box for hit in searched.review.rows) == [(24, 24, 40, 57), (40, 24, 57, 57)]


def test_a_damaged_index_offers_a_rebuild(session, photos):
    next((photos / ".bpt-index").glob("*.json")).write_text("{")
    session.library.choose(photos)
    settle(session)
    assert session.notices.get("index").offer.label == "Rebuild"
    session.notices.accept("index")
    settle(session)
    assert len(session.library.collection) == len(scenes.DISCS)


def test_a_rebuild_for_a_new_kind_of_image_is_announced(session, photos):
    tifffile.imwrite(photos / "deep.tif", scenes.fluorescence([])[1] * 10)
    session.library.choose(photos)
    settle(session)
    assert "deep.tif" in session.notices.get("rebuilt").text


def test_a_changed_file_is_never_shown_with_its_old_mask(searched, photos):
    first = searched.review.rows[0]
    hit = next(hit for hit in searched.review.rows if hit.path != first.path)
    searched.marks.change([hit.mark(), first.mark()])
    iio.imwrite(photos / hit.path, scenes.photo([], seed=50))
    searched.review.select(hit)
    settle(searched)
    assert searched.previewer.preview is None
    searched.notices.accept("stale")
    settle(searched)
    assert (len(searched.marks), len(searched.tally.count.found.accepted)) == (2, 1)
    assert "1 mark" in searched.notices.get("unplaced").text
    assert hit.key not in [each.key for each in searched.review.rows]


def test_another_folder_starts_afresh_and_keeps_the_marks_on_disk(searched, tmp_path):
    searched.review.mark_and_advance(1)
    searched.library.choose(scenes.write_photos(tmp_path / "other"))
    settle(searched)
    assert (searched.review.rows, searched.previewer.preview, len(searched.marks)) == ((), None, 0)
    assert "1 mark" in searched.notices.get("reopen").text


def test_another_folder_can_be_counted_with_the_last_ones_marks_and_cutoff(searched, tmp_path):
    scenes.count_discs(searched)
    searched.review.mark_and_advance(1)
    settle(searched)
    cutoff, other = searched.searcher.cutoff, tmp_path / "other"
    other.mkdir()
    iio.imwrite(other / "a.png", scenes.photo([(50, 60, 16), (90, 30, 15)], seed=7))
    searched.library.choose(other, IndexSettings())
    settle(searched)
    searched.notices.accept("reopen")
    settle(searched)
    found = searched.tally.count.found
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
    session.library.choose(folder, IndexSettings())
    settle(session)
    assert stored_settings(folder).smallest_object <= 11


def test_a_query_too_fine_for_the_index_is_cured_in_one_click(session, paint, large_folder):
    folder, image, mask = large_folder
    session.library.choose(folder, IndexSettings())
    settle(session)
    paint(mask, image)
    session.searcher.search()
    settle(session)
    offers = [notice for notice in session.notices if notice.offer]
    assert len(offers) == 1
    session.notices.accept(offers[0].topic)
    assert scenes.iou(ranked(session)[0].mask(), mask) > 0.8
    assert {notice.topic for notice in session.notices} <= {"rebuilt"}
