"""Marking, re-ranking, feedback and the cut-off, with no display."""

import csv

import numpy as np
import pytest
from plugin import scenes
from plugin.scenes import DISC_COUNT, errors, is_disc, settle

from napari_bpt_retrieval.engine.scanner import layout
from napari_bpt_retrieval.plugin.model import searcher


def keys(hits):
    return [hit.key for hit in hits]


def exported(session, folder, **options):
    session.archive.export(folder, ["csv"], **options)
    settle(session)
    with (folder / "hits.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_marks_advance_and_can_be_graded_and_undone(searched):
    review, marks = searched.review, searched.marks
    first, second, third = review.rows[:3]
    assert review.selected is first
    review.mark_and_advance(1)
    review.mark_and_advance(-0.5)
    assert review.selected is third
    assert [marks.grade_of(hit.key) for hit in (first, second, third)] == [1, -0.5, 0]
    review.undo()
    assert (review.selected, review.grade, len(marks)) == (second, 0, 1)
    marks.clear()
    review.undo()
    assert marks.grade_of(first.key) == 1


def test_marking_past_the_loaded_hits_loads_more(session, paint, photos, monkeypatch):
    monkeypatch.setattr(searcher, "PAGE", 2)
    session.library.choose(photos)
    paint()
    session.searcher.search()
    for _ in range(DISC_COUNT):
        settle(session)
        assert is_disc(session.review.selected)
        session.review.mark_and_advance(1)
    assert session.marks.accepted_count == DISC_COUNT


def test_a_slider_reranks_without_search(searched):
    before = [hit.distance for hit in searched.review.rows]
    searched.tuning.set_locked("colour", True)
    settle(searched)
    assert [hit.distance for hit in searched.review.rows] != before
    assert not any(region.terms.get("colour") for region in searched.review.rows[0].regions)


def test_all_weights_zero_is_explained_and_can_be_taken_back(searched):
    for descriptor in searched.library.method.descriptors:
        searched.tuning.set_weight(descriptor.name, 0, [1], searched.library.method)
    settle(searched)
    assert len(errors(searched)) == 1
    searched.searcher.reset()
    settle(searched)
    assert not errors(searched)


def test_refine_learns_and_reset_goes_back(searched):
    review, tuning, method = searched.review, searched.tuning, searched.library.method
    before, weights = keys(review.rows), tuning.settings.weights_for(1, method)
    accepted, rejected = review.rows[1:3], review.rows[DISC_COUNT]
    searched.marks.change([*(hit.mark() for hit in accepted), rejected.mark(-1)])
    searched.searcher.refine()
    settle(searched)
    assert set(keys(review.rows[:2])) == set(keys(accepted))
    assert rejected.key not in keys(review.rows)
    assert review.row == 2
    assert tuning.settings.weights_for(1, method) != pytest.approx(weights)
    assert review.cutoff == review.results.suggested_cutoff
    searched.searcher.reset()
    settle(searched)
    assert tuning.settings.weights_for(1, method) == pytest.approx(weights)
    assert keys(review.rows)[: len(before)] == before
    assert len(searched.marks) == 3


def test_undoing_a_learned_rejection_brings_the_hit_back(searched):
    rejected = searched.review.selected
    searched.review.mark_and_advance(-1)
    searched.searcher.refine()
    settle(searched)
    searched.review.undo()
    settle(searched)
    assert any(
        hit.path == rejected.path and scenes.iou(hit.mask(), rejected.mask()) > 0.85
        for hit in searched.review.rows
    )


def test_hits_that_are_not_proven_say_so(searched, paint, monkeypatch):
    assert searched.notices.get("unproven") is None
    monkeypatch.setattr(layout, "MOST_STEPS", 1)
    searched.query.start_over()
    paint(scenes.disc(*scenes.QUERY_DISC) + 2 * scenes.square())
    searched.searcher.search()
    settle(searched)
    assert "not proven" in searched.notices.get("unproven").text


def test_best_per_image_and_search_within_these(searched):
    review = searched.review
    searched.searcher.set_best_per_image(True)
    settle(searched)
    assert sorted(hit.path.as_posix() for hit in review.rows) == sorted(scenes.DISCS)
    review.set_cutoff(review.rows[3].distance)
    searched.searcher.set_narrowed(True)
    settle(searched)
    assert {path for path, _ in review.images} == scenes.DISCS.keys() - {"d.png"}
    searched.searcher.set_narrowed(False)
    settle(searched)
    assert len(review.images) == len(scenes.DISCS)


def test_counts_and_exports_go_beyond_the_loaded_hits(searched, tmp_path, monkeypatch):
    review = searched.review
    cutoff = review.rows[DISC_COUNT - 1].distance
    monkeypatch.setattr(searcher, "PAGE", 2)
    searched.searcher.start_over()
    searched.searcher.search()
    settle(searched)
    review.set_cutoff(cutoff)
    settle(searched)
    assert (len(review.rows), review.count_within) == (2, DISC_COUNT)
    review.set_grade(-1)
    assert len(exported(searched, tmp_path / "out", within_cutoff=True)) == DISC_COUNT - 1
    assert review.count_within == DISC_COUNT - 1


def test_export_never_overwrites_unasked(searched, tmp_path):
    searched.archive.export(tmp_path / "out", ["csv"], within_cutoff=False)
    settle(searched)
    assert "nothing to export" in errors(searched)[0]
    searched.review.mark_and_advance(1)
    assert len(exported(searched, tmp_path / "out", within_cutoff=False)) == 1
    searched.review.mark_and_advance(1)
    assert len(exported(searched, tmp_path / "out", within_cutoff=False)) == 1
    assert errors(searched)
    assert len(exported(searched, tmp_path / "out", within_cutoff=False, overwrite=True)) == 2


def test_review_by_image_reaches_images_without_hits_and_adds_missed_objects(searched, tmp_path):
    review = searched.review
    review.set_cutoff(review.rows[DISC_COUNT - 1].distance)
    review.set_by_image(True)
    counts = {}
    for _ in scenes.DISCS:
        review.step_image(1)
        settle(searched)
        counts[review.image[0]] = len(review.rows)
    assert counts == {name: len(discs) for name, discs in scenes.DISCS.items()}
    while review.image[0] != "d.png":
        review.step_image(1)
    settle(searched)
    searched.click_result(90, 130)
    settle(searched)
    assert scenes.iou(review.selected.mask(), scenes.square()) > 0.85
    assert scenes.iou(searched.stage.scene.labels, scenes.square()) > 0.85
    searched.picker.resize(1)
    searched.picker.resize(-1)
    (row,) = exported(searched, tmp_path / "out", within_cutoff=False)
    assert "d.png" in row.values()
    searched.searcher.refine()
    settle(searched)
    (taught,) = review.results.request.marks
    assert (taught.path, taught.grade) == ("d.png", 1)


def test_all_in_image_shows_what_best_per_image_leaves_out(searched):
    review = searched.review
    review.set_cutoff(review.rows[DISC_COUNT - 1].distance)
    searched.searcher.set_best_per_image(True)
    settle(searched)
    review.select(next(hit for hit in review.rows if hit.path.name == "b.png"))
    review.set_all_in_image(True)
    settle(searched)
    both = np.any([scenes.disc(*each) for each in scenes.DISCS["b.png"]], axis=0)
    assert scenes.iou(searched.stage.scene.labels, both) > 0.85


def test_rough_paint_has_readings_and_the_one_in_use_is_searched(session, paint, photos):
    dab = scenes.disc(*scenes.QUERY_DISC[:2], 7)
    session.library.choose(photos)
    draft = paint(dab)
    session.searcher.search()
    settle(session)
    outlined = draft.reading(exact=False).shown
    assert scenes.iou(outlined, scenes.disc(*scenes.QUERY_DISC)) > 0.85
    session.query.next_reading()
    settle(session)
    searched_labels = session.review.results.request.examples[0].labels
    assert np.array_equal(searched_labels, draft.reading(exact=False).shown)
    assert not np.array_equal(searched_labels, outlined)
    session.query.set_exact(True)
    settle(session)
    assert np.array_equal(session.review.results.request.examples[0].labels, dab)
