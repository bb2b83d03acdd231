"""The count, questions, marks, the ranking and the export, with no display."""

import csv
import threading

import numpy as np
import pytest
from plugin import scenes
from plugin.scenes import DISC_COUNT, count_discs, errors, is_disc, settle

from napari_bpt_retrieval import Collection, Results, load_search
from napari_bpt_retrieval.engine.scanner import layout
from napari_bpt_retrieval.plugin.model import ranking
from napari_bpt_retrieval.plugin.model.accuracy import is_known
from napari_bpt_retrieval.plugin.model.review import Step


def keys(hits):
    return [hit.key for hit in hits]


def exported(session, folder, which="found", table="hits.csv"):
    session.exporter.set_folder(folder)
    session.exporter.set_which(which)
    session.exporter.formats = ["csv"]
    session.exporter.export()
    settle(session)
    with (folder / table).open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def go_to(session, step):
    session.review.go_to(step)
    settle(session)


def test_paint_is_counted_without_being_asked(session, paint, photos):
    session.library.choose(photos)
    paint()
    settle(session)
    results = Collection.open(photos).run(session.searcher.request)
    assert keys(session.tally.count.found) == keys(results.found())
    assert sum(map(is_disc, session.tally.count.found)) == DISC_COUNT


def test_questions_follow_each_other_and_are_learned_from(searched):
    review, asked = searched.review, []
    go_to(searched, Step.QUESTIONS)
    for _ in range(12):
        asked.append(review.selected)
        review.mark_and_advance(1 if is_disc(review.selected) else -1)
        assert review.selected is not asked[-1]
        settle(searched)
    assert len(set(keys(asked))) == 12
    assert keys(review.results.request.marks) == keys(asked)
    assert searched.tally.is_current
    assert len(searched.tally.count) == len(review.results.found())
    searched.tally.want_distances(True)
    settle(searched)
    distances = searched.tally.distances
    assert len(distances.accepted) == searched.marks.accepted_count
    assert len(distances.rejected) == 12 - searched.marks.accepted_count


def test_the_next_question_does_not_wait_for_learning(searched, monkeypatch):
    review, go_on, refine = searched.review, threading.Event(), Results.refine
    go_to(searched, Step.QUESTIONS)
    monkeypatch.setattr(Results, "refine", lambda *a, **k: go_on.wait(60) and refine(*a, **k))
    for _ in range(3):
        review.mark_and_advance(-1)
    assert (len(searched.marks), searched.tally.is_current) == (3, False)
    go_on.set()
    settle(searched)
    assert len(review.results.request.marks) == 3


def test_a_question_can_be_skipped_and_an_answer_undone(searched):
    review = searched.review
    go_to(searched, Step.QUESTIONS)
    skipped = review.selected
    review.step_hit(1)
    answered = review.selected
    review.mark_and_advance(-1)
    settle(searched)
    searched.undo()
    settle(searched)
    assert (review.selected.key, review.results.request.marks) == (answered.key, ())
    for _ in range(12):
        review.step_hit(1)
        settle(searched)
        assert review.selected is None or review.selected.key != skipped.key


def test_marks_advance_and_can_be_graded_and_undone(searched):
    review, marks = searched.review, searched.marks
    first, second, third = review.rows[:3]
    assert review.selected is first
    review.mark_and_advance(1)
    review.mark_and_advance(-0.5)
    assert review.selected is third
    assert [marks.grade_of(hit.key) for hit in (first, second, third)] == [1, -0.5, 0]
    searched.undo()
    assert (review.selected, review.grade, len(marks)) == (second, 0, 1)
    marks.clear()
    searched.undo()
    assert marks.grade_of(first.key) == 1


def test_marking_past_the_loaded_hits_loads_more(session, paint, photos, monkeypatch):
    monkeypatch.setattr(ranking, "PAGE", 2)
    session.library.choose(photos)
    paint()
    settle(session)
    session.review.go_to(Step.RANKING)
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


def test_all_weights_zero_is_explained_and_can_be_taken_back(searched, tmp_path):
    for descriptor in searched.library.method.descriptors:
        searched.tuning.set_weight(descriptor.name, 0, [1], searched.library.method)
    settle(searched)
    assert len(errors(searched)) == 1
    searched.tuning.reset()
    settle(searched)
    assert not errors(searched)


def test_marks_move_the_sliders_and_the_ranking_holds_still_until_refine(searched):
    review, tuning, method = searched.review, searched.tuning, searched.library.method
    before, weights = keys(review.rows), tuning.in_force.weights_for(1, method)
    accepted, rejected = review.rows[1:3], review.rows[DISC_COUNT]
    searched.marks.change([*(hit.mark() for hit in accepted), rejected.mark(-1)])
    settle(searched)
    assert tuning.in_force.weights_for(1, method) != pytest.approx(weights)
    assert keys(review.rows) == before
    review.ranking.refine()
    settle(searched)
    assert set(keys(review.rows[:2])) == set(keys(accepted))
    assert rejected.key not in keys(review.rows)
    assert review.row == 2
    learned = tuning.in_force.weights_for(1, method)
    tuning.set_weight("colour", 0.9, [1], method)
    settle(searched)
    assert review.results.settings.weights_for(1, method) != pytest.approx(learned)
    tuning.reset()
    settle(searched)
    assert review.results.settings.weights_for(1, method) == pytest.approx(learned)
    assert len(review.results.request.marks) == 3


def test_undoing_a_learned_rejection_brings_the_hit_back(searched):
    rejected = searched.review.selected
    searched.review.mark_and_advance(-1)
    searched.review.ranking.refine()
    settle(searched)
    assert rejected.key not in keys(searched.review.rows)
    searched.undo()
    settle(searched)
    assert rejected.key in keys(searched.review.rows)


def test_hits_that_are_not_proven_say_so(searched, paint, monkeypatch):
    assert searched.notices.get("unproven") is None
    monkeypatch.setattr(layout, "MOST_STEPS", 1)
    searched.query.start_over()
    paint(scenes.disc(*scenes.QUERY_DISC) + 2 * scenes.square())
    settle(searched)
    go_to(searched, Step.RANKING)
    assert "not proven" in searched.notices.get("unproven").text


def test_best_per_image_changes_the_list_and_not_the_count(searched, tmp_path):
    count_discs(searched)
    searched.review.ranking.set_best_per_image(True)
    settle(searched)
    assert sorted(hit.path.as_posix() for hit in searched.review.rows) == sorted(scenes.DISCS)
    assert len(searched.tally.count) == DISC_COUNT
    assert len(exported(searched, tmp_path / "out", "all")) == len(scenes.DISCS)


def test_the_search_can_keep_to_the_images_with_hits(searched):
    count_discs(searched)
    searched.keep_to_found_images(True)
    go_to(searched, Step.RESULT)
    assert {path for path, _ in searched.review.images} == scenes.DISCS.keys() - {"d.png"}
    searched.keep_to_found_images(False)
    settle(searched)
    assert len(searched.review.images) == len(scenes.DISCS)


def test_the_count_the_table_the_export_and_the_saved_search_agree(searched, photos, tmp_path):
    count_discs(searched)
    searched.marks.change(
        [searched.review.rows[0].mark(-1), searched.review.rows[DISC_COUNT].mark()]
    )
    counts = exported(searched, tmp_path / "out", table="counts.csv")  # before those are learned
    go_to(searched, Step.RESULT)
    _, *rows = searched.tabulation.counts.rows
    shown = dict(rows)
    assert not any(map(is_known, searched.accuracy.rows))
    assert shown == {row["file"]: int(row["count"]) for row in counts}
    assert sum(shown.values()) == len(searched.tally.count)
    searched.archive.save(tmp_path / "discs.bptsearch")
    settle(searched)
    collection = Collection.open(photos)
    again = collection.run(load_search(tmp_path / "discs.bptsearch").request_for(collection.index))
    assert keys(again.found()) == keys(searched.tally.count.found)


def test_a_stopped_search_is_not_exported(searched, tmp_path):
    searched.review.mark_and_advance(-1)
    searched.searcher.stop()
    with pytest.raises(FileNotFoundError):
        exported(searched, tmp_path / "out")
    assert "out of date" in errors(searched)[0]


def test_an_export_replaces_only_its_own_unasked(searched, make_session, tmp_path):
    with pytest.raises(FileNotFoundError):
        exported(searched, tmp_path / "out", "accepted")
    assert "nothing to export" in errors(searched)[0]
    for count in (1, 2):
        searched.review.mark_and_advance(1)
        assert len(exported(searched, tmp_path / "out", "accepted")) == count
    searched.exporter.start_over()
    searched.review.mark_and_advance(1)
    assert len(exported(searched, tmp_path / "out", "accepted")) == 2
    searched.notices.accept("export")
    settle(searched)
    assert "Exported 3 objects" in searched.notices.get("export").text


def test_the_formats_are_remembered(session, make_session):
    session.exporter.set_format("sheet", False)
    assert make_session().exporter.formats == session.exporter.formats
    assert "sheet" not in session.exporter.formats


def test_several_hits_get_one_verdict_which_one_undo_takes_back_and_shows(searched):
    review = searched.review
    go_to(searched, Step.QUESTIONS)
    page = list(review.rows)
    review.select(page[1], among=page[:3])
    review.mark_and_advance(-1, outline_wrong=True)
    assert (review.rows, review.selected) == (page, page[3])
    searched.approve()
    settle(searched)
    marks = review.results.request.marks
    assert [(m.grade, m.is_outline_wrong) for m in marks[:4]] == [(-1, True)] * 3 + [(1, False)]
    assert all(mark.is_asked for mark in marks) and not set(keys(page)) & set(keys(review.rows))
    for _ in range(2):
        searched.undo()
    assert (review.chosen, len(searched.marks)) == (page[:3], 0)
    assert searched.notices.get("undo").text == "Undid rejecting 3 hits."


def test_all_in_image_shows_what_best_per_image_leaves_out(searched):
    review = searched.review
    count_discs(searched)
    review.ranking.set_best_per_image(True)
    settle(searched)
    review.select(next(hit for hit in review.rows if hit.path.name == "b.png"))
    review.set_all_in_image(True)
    settle(searched)
    both = np.any([scenes.disc(*each) for each in scenes.DISCS["b.png"]], axis=0)
    assert scenes.iou(searched.previewer.preview.labels, both) > 0.85


def test_rough_paint_has_readings_and_the_one_in_use_is_searched(session, paint, photos):
    dab = scenes.disc(*scenes.QUERY_DISC[:2], 7)
    session.library.choose(photos)
    draft = paint(dab)
    settle(session)
    outlined = draft.reading(exact=False).shown
    assert scenes.iou(outlined, scenes.disc(*scenes.QUERY_DISC)) > 0.85
    session.query.next_reading()
    settle(session)
    searched_labels = session.review.results.request.classes[0].examples[0].labels
    assert np.array_equal(searched_labels, draft.reading(exact=False).shown)
    assert not np.array_equal(searched_labels, outlined)
    session.query.set_exact(True)
    settle(session)
    assert np.array_equal(session.review.results.request.classes[0].examples[0].labels, dab)
