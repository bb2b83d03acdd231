"""Each build does only the new work, and gives what a fresh build would."""

import os
import pickle
import shutil
import threading

import numpy as np
import pytest
import tifffile
from index_helpers import build_counting, contents, discs, files_in, make_folder, paths, save

from napari_bpt_retrieval.engine.errors import NoIndexError, SettingsError, StoppedError
from napari_bpt_retrieval.engine.index import (
    IndexSettings,
    build_index,
    find_index,
    index_arrays,
    open_index,
    stored_settings,
    writer,
)


@pytest.fixture
def folder(tmp_path):
    folder = make_folder(tmp_path / "photos", 6)
    build_index(folder)
    return folder


def assert_like_fresh(index, tmp_path):
    fresh = build_index(index.folder, tmp_path / "fresh", index.settings, rebuild=True)
    assert contents(index) == contents(open_index(index.index_dir)) == contents(fresh)


def item_of(index, path):
    [(segment, place)] = index.items_of(path)
    return segment.item(place)


def stop_after(items):
    stop = threading.Event()

    def progress(report):
        if report.message == "Indexing" and report.done >= items:
            stop.set()

    return {"stop": stop, "progress": progress, "workers": 1}


def test_an_index_opens_by_its_folder_or_by_itself(folder):
    for index in open_index(folder), open_index(folder / ".bpt-index"):
        assert index.folder == folder
        assert index.images() == [(f"{seed:03}.png", ()) for seed in range(6)]
        assert index.image_count == 6
    assert find_index(folder / "deeper" / "new.png") == folder
    assert find_index(folder.parent / "other.png") is None


def test_an_unchanged_folder_is_neither_read_nor_written(folder):
    before = files_in(folder)
    reports = []
    build_index(folder, progress=reports.append)
    assert not reports
    assert files_in(folder) == before


def test_added_changed_and_removed_files(folder, tmp_path):
    before = open_index(folder)
    save(folder / "more" / "new.png", discs(10))
    save(folder / "001.png", discs(11))
    (folder / "002.png").unlink()
    info = before.info()
    assert (info.stale, info.unindexed) == (("001.png", "002.png"), ("more/new.png",))
    current = [before.is_current(item_of(before, f"00{seed}.png")) for seed in range(3)]
    assert current == [True, False, False]

    index, described = build_counting(folder)

    assert described == 2
    assert index.info().stale == index.info().unindexed == ()
    assert_like_fresh(index, tmp_path)


@pytest.mark.skipif(os.name == "nt", reason="Windows keeps no time of the last change")
def test_a_change_that_keeps_size_and_date_is_noticed(tmp_path):
    file = tmp_path / "a.bmp"
    save(file, discs(0))
    index, status = build_index(tmp_path), file.stat()
    save(file, discs(1))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert not index.is_current(item_of(index, "a.bmp"))
    assert build_counting(tmp_path)[1] == 1


def test_renamed_and_swapped_files_are_not_described_again(folder, tmp_path):
    (folder / "sorted").mkdir()
    (folder / "000.png").rename(folder / "sorted" / "zero.png")
    (folder / "001.png").rename(folder / "spare")
    (folder / "002.png").rename(folder / "001.png")
    (folder / "spare").rename(folder / "002.png")

    index, described = build_counting(folder)

    assert described == 0
    assert index.items_of("000.png") == []
    assert index.is_current(item_of(index, "sorted/zero.png"))
    assert_like_fresh(index, tmp_path)


def test_a_copied_folder_works_at_once_and_needs_no_work(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy", copy_function=shutil.copyfile)
    index = open_index(copy)
    assert index.folder == copy
    assert index.is_current(item_of(index, "003.png"))
    assert index.info().stale == ()
    assert build_counting(copy)[1] == 0


def test_many_renames_are_moved_out_of_the_manifest(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MOST_NEW_RECORDS", 2)
    for file in sorted(folder.glob("*.png")):
        file.rename(file.with_stem(f"day 1 {file.stem}"))
    index, described = build_counting(folder)
    assert described == 0
    assert "day 1" not in (index.index_dir / "bpt-index.json").read_text()
    assert_like_fresh(index, tmp_path)


@pytest.mark.parametrize("moved", ["both", "index", "images"])
def test_an_index_elsewhere_follows_a_move(tmp_path, moved):
    images, index_dir = make_folder(tmp_path / "old" / "images", 2), tmp_path / "old" / "index"
    build_index(images, index_dir)
    (tmp_path / "new").mkdir()
    if moved != "images":
        index_dir = index_dir.rename(tmp_path / "new" / "index")
    if moved != "index":
        images = images.rename(tmp_path / "new" / "images")
    if moved == "images":
        assert build_counting(images, index_dir)[1] == 0
    assert open_index(index_dir).folder == images
    assert not (images / ".bpt-index").exists()


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot delete a mapped file")
def test_space_is_reclaimed_and_an_old_snapshot_still_reads(folder):
    old = open_index(folder)
    expected = contents(open_index(folder))
    for seed in range(1, 6):
        (folder / f"00{seed}.png").unlink()

    new = build_index(folder)

    on_disk = sum(file.stat().st_size for file in new.index_dir.glob("*.arrow"))
    assert on_disk == new.info().size_bytes < old.info().size_bytes / 2
    assert contents(old) == expected
    assert pickle.loads(pickle.dumps(old.segments[0])).item(0) == old.segments[0].item(0)


def test_a_segment_pickles_by_reference(folder):
    (folder / "000.png").rename(folder / "renamed.png")
    [segment] = build_index(folder).segments
    data = pickle.dumps(segment)
    assert len(data) < 2000
    assert pickle.loads(data).record(0).path == "renamed.png"


def test_many_small_builds_leave_few_segments(folder, tmp_path):
    for seed in range(10, 24):
        save(folder / f"{seed}.png", discs(seed))
        index = build_index(folder)
        assert len(index.segments) <= writer.MOST_SMALL_SEGMENTS
    assert_like_fresh(index, tmp_path)


def test_readers_see_each_commit_while_indexing_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "LONGEST_COMMIT_SECONDS", 0)
    folder = make_folder(tmp_path, 10)
    seen = []

    def read(report):
        if report.committed:
            seen.append((report.committed, open_index(folder).image_count))

    index = build_index(folder, progress=read)
    assert seen == [(count, count) for count in range(1, 11)]
    assert len(index.segments) == 1


def test_full_segments_are_written_without_a_manifest_each(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MOST_ITEMS", 2)
    monkeypatch.setattr(writer.Writer, "_is_commit_due", lambda self: False)
    reports = []
    index = build_index(make_folder(tmp_path, 6), progress=reports.append)
    assert not any(report.committed for report in reports)
    assert (len(index.segments), open_index(tmp_path).image_count) == (3, 6)


def test_stop_keeps_what_is_done_and_the_next_build_resumes(tmp_path):
    folder = make_folder(tmp_path / "photos", 12)
    with pytest.raises(StoppedError):
        build_index(folder, **stop_after(4))
    assert len(open_index(folder).info().unindexed) == 8
    index, described = build_counting(folder)
    assert described == 8
    assert_like_fresh(index, tmp_path)


def test_ctrl_c_keeps_what_is_done(tmp_path):
    def interrupt(report):
        if report.message == "Indexing" and report.done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        build_index(make_folder(tmp_path, 12), progress=interrupt)
    assert build_counting(tmp_path)[1] == 9


def test_a_build_resumes_inside_a_stack(tmp_path):
    (folder := tmp_path / "stacks").mkdir()
    planes = np.stack([discs(seed)[..., 0] for seed in range(10)])
    tifffile.imwrite(folder / "stack.tif", planes, imagej=True, metadata={"axes": "ZYX"})
    with pytest.raises(StoppedError):
        build_index(folder, **stop_after(4))
    assert open_index(folder).info().unindexed == ("stack.tif",)
    index, described = build_counting(folder)
    assert described == 6
    assert index.images() == [("stack.tif", (plane,)) for plane in range(10)]
    assert_like_fresh(index, tmp_path)


def test_a_stopped_rebuild_leaves_the_old_index(folder):
    with pytest.raises(StoppedError):
        build_index(folder, method="classic", **stop_after(0))
    index = open_index(folder)
    assert (index.settings.method, index.image_count) == ("default", 6)


def test_threads_give_what_one_thread_gives(tmp_path):
    folder = make_folder(tmp_path / "photos", 13)
    one, three = (build_index(folder, tmp_path / str(n), workers=n) for n in (1, 3))
    assert contents(one) == contents(three)


def test_changed_settings_rebuild_and_then_stay(folder):
    settings = IndexSettings(smallest_object=20)
    index, described = build_counting(folder, settings=settings)
    assert described == 6
    assert "smallest_object" in index.notices[0]
    assert item_of(index, "000.png").working_shape == (32, 40)
    assert build_counting(folder)[1] == 0
    assert stored_settings(folder) == settings
    assert build_index(folder, method="classic").settings == IndexSettings("classic", 20)


@pytest.mark.parametrize(
    "settings", [{"smallest_object": 0}, {"channels": ()}, {"axes": "ZZ"}, {"method": "best"}]
)
def test_bad_settings_are_refused_before_anything_is_written(tmp_path, settings):
    make_folder(tmp_path, 1)
    with pytest.raises(SettingsError):
        build_index(tmp_path, settings=IndexSettings(**settings))
    assert not (tmp_path / ".bpt-index").exists()


def test_arrays_index_like_their_files(folder):
    index = index_arrays({f"{seed:03}.png": discs(seed) for seed in range(6)})
    assert index.folder is index.index_dir is None
    assert contents(index) == contents(open_index(folder))
    np.testing.assert_array_equal(index.open_source("002.png").read().values, discs(2))


def test_no_images_and_no_index_are_explained(tmp_path):
    with pytest.raises(NoIndexError, match="holds no images"):
        build_index(tmp_path)
    with pytest.raises(NoIndexError, match="not a folder"):
        build_index(tmp_path / "missing")
    with pytest.raises(NoIndexError, match="bpt-retrieval index"):
        open_index(tmp_path)
    assert not list(tmp_path.iterdir())
    (tmp_path / "empty.png").touch()
    with pytest.raises(NoIndexError, match=r"empty\.png: .*empty"):
        build_index(tmp_path)


def test_an_emptied_folder_leaves_its_index_alone(folder, tmp_path):
    """An unmounted drive looks just like this."""
    build_index(folder, tmp_path / "index")
    for file in folder.glob("*.png"):
        file.unlink()
    with pytest.raises(NoIndexError):
        build_index(folder, tmp_path / "index")
    index = open_index(tmp_path / "index")
    assert list(index.info().stale) == paths(index) != []
