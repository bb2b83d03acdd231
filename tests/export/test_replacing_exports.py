"""An export replaces the earlier one whole, or not at all."""

import itertools
import os
import shutil
import sys
from pathlib import Path

import pytest
from helpers import contents_of
from image_files import write
from painted_scenes import objects, scene

from napari_bpt_retrieval import Collection
from napari_bpt_retrieval.engine.errors import ExportError
from napari_bpt_retrieval.engine.export import swapping

FORMATS = ["labels", "geojson"]


@pytest.fixture(scope="module")
def searches(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for number in range(3):
        write(folder / f"{number}.png", scene(number))
    results = Collection.build(folder).search(scene(0), objects(0) == 1, per_image=1)
    return results, results.rerun(top=1, per_image=2)


def exported(results, out, shared=False):
    """An export with a file of the user's beside it, which in a shared folder came first."""
    out.mkdir(parents=True)
    if shared:
        (out / "notes.txt").write_text("mine")
    results.export(out, FORMATS)
    (out / "notes.txt").write_text("mine")
    return contents_of(out)


def fail_at(monkeypatch, step, failure):
    """Call `failure` before the step-th change of a name on the disk."""
    steps = itertools.count()

    def failing(original):
        def call(*arguments, **options):
            if next(steps) == step:
                failure()
            return original(*arguments, **options)

        return call

    for name in ("rename", "replace", "link", "unlink", "rmdir"):
        monkeypatch.setattr(os, name, failing(getattr(os, name)))


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize(("shared", "exchanges"), [(False, True), (False, False), (True, True)])
def test_ctrl_c_at_any_step_leaves_one_whole_export(searches, tmp_path, shared, exchanges):
    old, new = (exported(each, tmp_path / str(id(each)), shared) for each in searches)
    outcomes = []
    for step in range(16):
        out = tmp_path / f"step {step}/out"
        exported(searches[0], out, shared)
        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            if not exchanges:
                patch.setattr(swapping, "_exchange", lambda *_: False)
            fail_at(patch, step, interrupt)
            searches[1].export(out, FORMATS, overwrite=True)
            interrupt()  # there were fewer steps
        outcomes.append([old, new].index(contents_of(out)))
        assert [path.name for path in out.parent.iterdir()] == ["out"]
    assert set(outcomes) == {0, 1}


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("shared", [False, True])
def test_after_a_kill_the_next_export_clears_up(searches, tmp_path, shared):
    old, new = (exported(each, tmp_path / str(id(each)), shared) for each in searches)
    for step in range(12):
        out = tmp_path / f"step {step}/out"
        exported(searches[0], out, shared)
        if not (child := os.fork()):
            try:
                fail_at(pytest.MonkeyPatch(), step, lambda: os._exit(1))
                searches[1].export(out, FORMATS, overwrite=True)
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        assert shared or contents_of(out) in (old, new)
        searches[1].export(out, FORMATS, overwrite=True)
        assert contents_of(out) == new
        assert [path.name for path in out.parent.iterdir()] == ["out"]


def test_a_copy_of_an_export_is_replaced_whole(searches, tmp_path):
    exported(searches[0], tmp_path / "first")
    visible = shutil.ignore_patterns(".*")
    shutil.copytree(
        tmp_path / "first", tmp_path / "copy", copy_function=shutil.copy, ignore=visible
    )
    written = searches[1].export(tmp_path / "copy", FORMATS, overwrite=True)
    assert {*(tmp_path / "copy").glob("*/*")} == {*written}


def test_a_name_clash_leaves_the_earlier_export(searches, tmp_path):
    exported(searches[0], tmp_path / "out")
    (tmp_path / "out/rois").write_text("mine")
    before = contents_of(tmp_path)
    with pytest.raises(ExportError, match="rois is a file"):
        searches[1].export(tmp_path / "out", overwrite=True)
    assert contents_of(tmp_path) == before


def test_the_working_directory_is_never_replaced(searches, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for results in searches:
        written = results.export(".", FORMATS, overwrite=True)
    assert {*Path().glob("*/*")} == {*written}


@pytest.mark.skipif(os.name == "nt", reason="Windows has no modes")
def test_an_export_is_made_with_its_folders_permissions(searches, tmp_path, monkeypatch):
    modes, make = [], os.mkdir
    monkeypatch.setattr(
        os, "mkdir", lambda path, mode=0o777: modes.append(mode) or make(path, mode)
    )
    (out := tmp_path / "out").mkdir()
    out.chmod(0o2775)  # what is made in it then gets its group, and folders this very bit
    (out / "usual").mkdir()
    usual = (out / "usual").stat().st_mode
    (out / "usual").rmdir()
    searches[0].export(out, FORMATS)
    assert set(modes) == {0o777}
    assert {each.stat().st_mode for each in out.iterdir() if each.is_dir()} == {usual}


def test_an_image_beside_an_export_is_indexed_and_the_export_is_not(tmp_path):
    write(tmp_path / "a.png", scene(0))
    written = Collection.build(tmp_path).search(scene(0), objects(0) == 1).export(tmp_path / "out")
    write(next(file for file in written if file.suffix == ".tif"), objects(0))  # edited by hand
    write(tmp_path / "out/new.png", scene(1))
    collection = Collection.build(tmp_path)
    assert [path for path, _ in collection.index.images()] == ["a.png", "out/new.png"]
    assert collection.skipped == {}
