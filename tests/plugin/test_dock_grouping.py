"""The dock shows what grouping would do, and takes a file for each channel as one image."""

import pytest
import tifffile
from image_files import noise
from plugin import scenes

from napari_bpt_retrieval import IndexSettings
from napari_bpt_retrieval.plugin.model import (
    library,
)
from napari_bpt_retrieval.plugin.model.state import State
from napari_bpt_retrieval.plugin.views.settings_panel import IndexForm


def write_fields(folder, names):
    folder.mkdir()
    for seed, name in enumerate(names):
        tifffile.imwrite(folder / name, noise(40, 50, seed=seed))
    return folder


def test_the_index_form_previews_a_pattern_before_it_is_applied(qtbot, session, tmp_path):
    folder = write_fields(tmp_path / "cells", ["a_c1.tif", "a_c2.tif", "b_c1.tif"])
    session.do(library.choose, folder, IndexSettings())
    scenes.settle(session)
    qtbot.addWidget(form := IndexForm(session, ()))
    form.refresh(session.state)

    def preview(pattern):
        form.widgets["grouping"].value = pattern
        scenes.settle(session)
        form.refresh(session.state)
        return form.grouping_text.text()

    assert preview("").startswith("3 files as 3 images.\nFiles like a_c1.tif are kept apart")
    assert "is not valid" in preview("_c(")
    assert preview(r"_c(?P<channel>\d)").splitlines() == [
        "3 files as 2 images.",
        "The first has 2 files as 2 channels (ch1, ch2): a_c1.tif, a_c2.tif",
    ]
    assert len(session.state.library.collection) == 3
    form.apply.click()
    scenes.settle(session)
    assert len(session.state.library.collection) == 2


def test_a_new_plate_offers_the_channels_of_its_files(session, tmp_path):
    session.do(library.choose, write_fields(tmp_path / "plate", ["A01_w1.tif", "A01_w2.tif"]))
    scenes.settle(session)
    assert session.state.library.channels == ("w1", "w2")


@pytest.mark.parametrize("is_indexed", [False, True])
def test_one_click_joins_files_whose_names_are_ambiguous(session, tmp_path, is_indexed):
    folder = write_fields(tmp_path / "cells", ["a_w1.tif", "a_w2.tif"])
    session.do(library.choose, folder, IndexSettings() if is_indexed else None)
    scenes.settle(session)
    assert "2 files as 2 channels (w1, w2)" in session.state.notices.get("grouping").text
    session.do(State.accept, "grouping")
    scenes.settle(session)
    assert (session.state.library.awaits_choice, session.state.notices.get("grouping")) == (
        not is_indexed,
        None,
    )
    if not is_indexed:
        session.do(library.set_method, "default")
        session.do(library.build)
        scenes.settle(session)
    assert session.state.library.collection.channels == ("w1", "w2")
