"""The count, questions, marks, the ranking and the export, with no display."""

import csv
import threading

import numpy as np
import pytest
from helpers import iou
from plugin import scenes
from plugin.scenes import DISC_COUNT, count_discs, errors, is_disc, settle

from napari_bpt_retrieval import Collection, Results, get_method, load_search
from napari_bpt_retrieval.engine.scanner import matching
from napari_bpt_retrieval.plugin.model import (
    archive,
    checking,
    examples,
    exporting,
    gallery,
    library,
    mending,
    review,
    searching,
    tabulation,
    tuning,
    words,
)
from napari_bpt_retrieval.plugin.model.state import State, Step


def keys(hits):
    return [hit.key for hit in hits]


def exported(session, folder, which="found", table="hits.csv"):
    session.do(exporting.set_folder, folder)
    session.do(State.but, export_which=which)
    session.do(State.but, export_formats=["csv"])
    session.do(exporting.export)
    settle(session)
    with (folder / table).open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def go_to(session, step):
    session.do(review.go_to, step)
    settle(session)


def test_paint_is_counted_without_being_asked(session, paint, photos):
    session.do(library.choose, photos)
    paint()
    settle(session)
    results = Collection.open(photos).run(session.state.measured)
    assert keys(session.state.count.found) == keys(results.found())
    assert sum(map(is_disc, session.state.count.found)) == DISC_COUNT


def test_questions_follow_each_other_and_are_learned_from(searched):
    asked = []
    go_to(searched, Step.QUESTIONS)
    for _ in range(12):
        asked.append(searched.state.view.selected)
        searched.do(review.judge, 1 if is_disc(searched.state.view.selected) else -1)
        assert searched.state.view.selected is not asked[-1]
        settle(searched)
    assert len(set(keys(asked))) == 12
    assert keys(searched.state.results.request.marks) == keys(asked)
    assert searched.state.is_counted
    assert len(searched.state.count.found) == len(searched.state.results.found())
    searched.do(State.watch, "distances", True)
    settle(searched)
    distances = searched.state.distances
    assert len(distances.accepted) == sum(mark.grade > 0 for mark in scenes.marks(searched))
    assert len(distances.rejected) == 12 - sum(mark.grade > 0 for mark in scenes.marks(searched))


def test_the_next_question_does_not_wait_for_learning(searched, monkeypatch):
    go_on, rerun = threading.Event(), Results.rerun
    go_to(searched, Step.QUESTIONS)
    monkeypatch.setattr(Results, "rerun", lambda *a, **k: go_on.wait(60) and rerun(*a, **k))
    for _ in range(3):
        searched.do(review.judge, -1)
    assert (len(searched.state.corrections.marks), searched.state.is_counted) == (3, False)
    go_on.set()
    settle(searched)
    assert len(searched.state.results.request.marks) == 3


def test_a_question_can_be_skipped_and_an_answer_undone(searched):
    go_to(searched, Step.QUESTIONS)
    skipped = searched.state.view.selected
    searched.do(review.step_hit, 1)
    answered = searched.state.view.selected
    searched.do(review.judge, -1)
    settle(searched)
    searched.do(checking.undo)
    settle(searched)
    assert (searched.state.view.selected.key, searched.state.results.request.marks) == (
        answered.key,
        (),
    )
    for _ in range(12):
        searched.do(review.step_hit, 1)
        settle(searched)
        assert (
            searched.state.view.selected is None or searched.state.view.selected.key != skipped.key
        )


def test_marks_advance_and_can_be_graded_and_undone(searched):
    first, second, third = searched.state.rows[:3]
    assert searched.state.view.selected is first
    searched.do(review.judge, 1)
    searched.do(review.judge, -0.5)
    assert searched.state.view.selected is third
    assert [searched.state.corrections.grade_of(hit) for hit in (first, second, third)] == [
        1,
        -0.5,
        0,
    ]
    searched.do(checking.undo)
    assert (
        searched.state.view.selected,
        searched.state.corrections.grade_of(second),
        len(scenes.marks(searched)),
    ) == (second, 0, 1)
    searched.do(review.clear_marks)
    searched.do(checking.undo)
    assert searched.state.corrections.grade_of(first) == 1


def test_marking_past_the_loaded_hits_loads_more(session, paint, photos, monkeypatch):
    monkeypatch.setattr(review, "PAGE", 2)
    session.do(library.choose, photos)
    paint()
    settle(session)
    session.do(review.go_to, Step.RANKING)
    for _ in range(DISC_COUNT):
        settle(session)
        assert is_disc(session.state.view.selected)
        session.do(review.judge, 1)
    assert sum(mark.grade > 0 for mark in scenes.marks(session)) == DISC_COUNT


def test_a_slider_reranks_without_search(searched):
    before = [hit.distance for hit in searched.state.rows]
    searched.do(tuning.set_member, "locked", "colour", True)
    settle(searched)
    assert [hit.distance for hit in searched.state.rows] != before
    assert not any(region.terms.get("colour") for region in searched.state.rows[0].regions)


def test_all_weights_zero_is_explained_and_can_be_taken_back(searched, tmp_path):
    for descriptor in get_method(searched.state.library.settings).descriptors:
        searched.do(
            tuning.set_weight, descriptor.name, 0, [1], get_method(searched.state.library.settings)
        )
    settle(searched)
    assert len(errors(searched)) == 1
    searched.do(tuning.reset)
    settle(searched)
    assert not errors(searched)


def test_marks_move_the_sliders_and_the_ranking_holds_still_until_refine(searched):
    method = get_method(searched.state.library.settings)
    before, weights = (
        keys(searched.state.rows),
        tuning.in_force(searched.state).weights_for(1, method),
    )
    accepted, rejected = searched.state.rows[1:3], searched.state.rows[DISC_COUNT]
    searched.do(scenes.add_marks, [*(hit.mark() for hit in accepted), rejected.mark(-1)])
    settle(searched)
    assert tuning.in_force(searched.state).weights_for(1, method) != pytest.approx(weights)
    assert keys(searched.state.rows) == before
    searched.do(gallery.refine)
    settle(searched)
    assert set(keys(searched.state.rows[:2])) == set(keys(accepted))
    assert rejected.key not in keys(searched.state.rows)
    assert searched.state.row == 2
    learned = tuning.in_force(searched.state).weights_for(1, method)
    searched.do(tuning.set_weight, "colour", 0.9, [1], method)
    settle(searched)
    assert searched.state.results.settings.weights_for(1, method) != pytest.approx(learned)
    searched.do(tuning.reset)
    settle(searched)
    assert searched.state.results.settings.weights_for(1, method) == pytest.approx(learned)
    assert len(searched.state.results.request.marks) == 3


def test_undoing_a_learned_rejection_brings_the_hit_back(searched):
    rejected = searched.state.view.selected
    searched.do(review.judge, -1)
    searched.do(gallery.refine)
    settle(searched)
    assert rejected.key not in keys(searched.state.rows)
    searched.do(checking.undo)
    settle(searched)
    assert rejected.key in keys(searched.state.rows)


def test_hits_that_are_not_proven_say_so(searched, paint, monkeypatch):
    assert searched.state.notices.get("unproven") is None
    monkeypatch.setattr(matching, "MOST_STEPS", 1)
    searched.do(archive.new_query)
    paint(scenes.disc(*scenes.QUERY_DISC) + 2 * scenes.square())
    settle(searched)
    go_to(searched, Step.RANKING)
    assert "not proven" in searched.state.notices.get("unproven").text


def test_best_per_image_changes_the_list_and_not_the_count(searched, tmp_path):
    count_discs(searched)
    searched.do(gallery.set_best_per_image, True)
    settle(searched)
    assert sorted(hit.path.as_posix() for hit in searched.state.rows) == sorted(scenes.DISCS)
    assert len(searched.state.count.found) == DISC_COUNT
    assert len(exported(searched, tmp_path / "out", "all")) == len(scenes.DISCS)


def test_the_search_can_keep_to_the_images_with_hits(searched):
    count_discs(searched)
    searched.do(searching.keep_to_found_images, True)
    go_to(searched, Step.RESULT)
    assert {path for path, _ in searched.state.images} == scenes.DISCS.keys() - {"d.png"}
    searched.do(searching.keep_to_found_images, False)
    settle(searched)
    assert len(searched.state.images) == len(scenes.DISCS)


def test_the_count_the_table_the_export_and_the_saved_search_agree(searched, photos, tmp_path):
    count_discs(searched)
    searched.do(
        scenes.add_marks, [searched.state.rows[0].mark(-1), searched.state.rows[DISC_COUNT].mark()]
    )
    counts = exported(searched, tmp_path / "out", table="counts.csv")  # before those are learned
    go_to(searched, Step.RESULT)
    _, *rows = searched.state.counts.rows
    shown = dict(rows)
    assert not any(map(words.format_interval, searched.state.estimates[1]))
    assert shown == {row["file"]: int(row["count"]) for row in counts}
    assert sum(shown.values()) == len(searched.state.count.found)
    searched.do(archive.save, tmp_path / "discs.bptsearch")
    settle(searched)
    collection = Collection.open(photos)
    again = collection.run(load_search(tmp_path / "discs.bptsearch").request_for(collection.index))
    assert keys(again.found()) == keys(searched.state.count.found)


def test_a_total_that_lacks_an_image_is_not_called_that_of_all(searched, photos):
    count_discs(searched)
    go_to(searched, Step.RESULT)
    assert searched.state.counts.rows[0] == ["All images", DISC_COUNT]
    (photos / "a.png").unlink()
    searched.do(State.but, group="folder")
    settle(searched)
    assert searched.state.counts.rows == [["Rows with a count", 2], ["sub", 2], ["", "incomplete"]]


def test_a_limit_changes_the_rows_of_objects_and_a_verdict_their_histogram_too(searched):
    count_discs(searched)
    searched.do(State.watch, "objects", True)
    go_to(searched, Step.RESULT)
    areas = searched.state.objects.values["object"]["area_px"]
    searched.do(tabulation.set_limit, "area_px", "low", max(areas))
    settle(searched)
    (largest,) = searched.state.objects.hits
    assert searched.state.objects.values["object"]["area_px"] == areas
    assert searched.state.objects.find_row(largest) == 0
    searched.do(scenes.add_marks, [largest.mark(-1)])
    settle(searched)
    assert max(searched.state.objects.values["object"]["area_px"]) < max(areas)
    assert searched.state.objects.find_row(largest) is None


@pytest.mark.parametrize("which", ["accepted", "all"])
def test_the_export_tells_how_many_objects_the_filters_have_kept(searched, tmp_path, which):
    discs = sorted(searched.state.rows[:3], key=lambda hit: hit.drawn.area)
    searched.do(scenes.add_marks, [hit.mark() for hit in discs])
    for end, hit in zip(("low", "high"), discs[1:], strict=True):
        searched.do(tabulation.set_limit, "area_px", end, hit.drawn.area)
    settle(searched)
    rows = exported(searched, tmp_path / "out", which)
    assert f"Exported {len(rows)} objects" in searched.state.notices["export"].text


def test_a_stopped_search_is_not_exported(searched, tmp_path):
    searched.do(review.judge, -1)
    searched.do(searching.stop)
    with pytest.raises(FileNotFoundError):
        exported(searched, tmp_path / "out")
    assert "out of date" in errors(searched)[0]


def test_an_export_replaces_only_its_own_unasked(searched, make_session, tmp_path):
    with pytest.raises(FileNotFoundError):
        exported(searched, tmp_path / "out", "accepted")
    assert "nothing to export" in errors(searched)[0]
    for count in (1, 2):
        searched.do(review.judge, 1)
        assert len(exported(searched, tmp_path / "out", "accepted")) == count
    searched.do(State.but, exported=frozenset())
    searched.do(review.judge, 1)
    assert len(exported(searched, tmp_path / "out", "accepted")) == 2
    searched.do(State.accept, "export")
    settle(searched)
    assert "Exported 3 objects" in searched.state.notices.get("export").text


def test_the_formats_are_remembered(session, make_session):
    session.do(exporting.set_format, "sheet", False)
    assert make_session().state.export_formats == session.state.export_formats
    assert "sheet" not in session.state.export_formats


def test_several_hits_get_one_verdict_which_one_undo_takes_back_and_shows(searched):
    go_to(searched, Step.QUESTIONS)
    page = list(searched.state.rows)
    searched.do(review.select, page[1], among=page[:3])
    searched.do(review.judge, -1, outline_wrong=True)
    assert (searched.state.rows, searched.state.view.selected) == (page, page[3])
    searched.do(mending.approve)
    settle(searched)
    marks = searched.state.results.request.marks
    assert [(m.grade, m.is_outline_wrong) for m in marks[:4]] == [(-1, True)] * 3 + [(1, False)]
    assert all(mark.is_asked for mark in marks) and not set(keys(page)) & set(
        keys(searched.state.rows)
    )
    for _ in range(2):
        searched.do(checking.undo)
    assert (searched.state.chosen, len(searched.state.corrections.marks)) == (page[:3], 0)
    assert searched.state.notices.get("undo").text == "Undid rejecting 3 hits."


def test_all_in_image_shows_what_best_per_image_leaves_out(searched):
    count_discs(searched)
    searched.do(gallery.set_best_per_image, True)
    settle(searched)
    searched.do(review.select, next(hit for hit in searched.state.rows if hit.path.name == "b.png"))
    searched.do(review.set_all_in_image, True)
    settle(searched)
    both = np.any([scenes.disc(*each) for each in scenes.DISCS["b.png"]], axis=0)
    assert iou(searched.state.preview.labels, both) > 0.85


def test_rough_paint_has_readings_and_the_one_in_use_is_searched(session, paint, photos):
    dab = scenes.disc(*scenes.QUERY_DISC[:2], 7)
    session.do(library.choose, photos)
    paint(dab)
    settle(session)
    outlined = session.state.query.active.reading(exact=False).shown
    assert iou(outlined, scenes.disc(*scenes.QUERY_DISC)) > 0.85
    session.do(examples.next_reading)
    settle(session)
    searched_labels = session.state.results.request.classes[0].examples[0].labels
    assert np.array_equal(searched_labels, session.state.query.active.reading(exact=False).shown)
    assert not np.array_equal(searched_labels, outlined)
    session.do(examples.set_exact, True)
    settle(session)
    assert np.array_equal(session.state.results.request.classes[0].examples[0].labels, dab)


def test_a_cutoff_that_is_set_keeps_its_count_while_verdicts_change_the_distances(searched):
    count_discs(searched)
    given, rows = searched.state.spec.cutoff, searched.state.rows
    verdicts = [rows[0].mark(-1), *(hit.mark(-1) for hit in rows[DISC_COUNT : DISC_COUNT + 3])]
    searched.do(scenes.add_marks, verdicts)
    settle(searched)
    assert searched.state.spec.cutoff not in (None, given)
    assert sum(map(is_disc, searched.state.count.found)) == DISC_COUNT - 1
    assert len(searched.state.count.found) == DISC_COUNT - 1
    searched.do(checking.undo)
    settle(searched)
    assert len(searched.state.count.found) == DISC_COUNT
