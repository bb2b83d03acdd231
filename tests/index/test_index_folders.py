"""Folders as people have them."""

import os
import struct
import sys
import zlib

import numpy as np
import pytest
import tifffile
from index_helpers import (
    build_counting,
    discs,
    files_in,
    make_folder,
    paths,
    python_command,
    run,
    save,
)

from napari_bpt_retrieval import ImageFolder
from napari_bpt_retrieval.engine.images.files import EXPORT_MARK
from napari_bpt_retrieval.engine.index import build_index, open_index

posix_only = pytest.mark.skipif(os.name == "nt", reason="needs links and pipes")


def png_header(width, height):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT") + chunk(b"IEND")


def test_stray_files_neither_stop_nor_pollute_it(tmp_path):
    make_folder(tmp_path, 1)
    save(tmp_path / "holiday.jpg" / "UPPER.PNG", discs(1))
    for hidden in ".thumbnails/a.png", "__MACOSX/a.png", "results/a.png":
        save(tmp_path / hidden, discs(2))
    (tmp_path / "results/export-record.json").write_text('{"files": {"a.png": []}}')
    for name in ".DS_Store", "._a.tif", "notes.txt", "results/.bpt-export", "text.png":
        (tmp_path / name).write_text("not an image")
    (tmp_path / "empty.tif").touch()
    (tmp_path / "cut.png").write_bytes((tmp_path / "000.png").read_bytes()[:3000])
    (tmp_path / "huge.png").write_bytes(png_header(60_000, 60_000))
    tifffile.imwrite(tmp_path / "labels.tif", discs(3)[..., 0], description=EXPORT_MARK)
    before = files_in(tmp_path)

    index = build_index(tmp_path)

    assert paths(index) == ["000.png", "holiday.jpg/UPPER.PNG"]
    reasons = {
        "cut.png": "cut off",
        "empty.tif": "empty",
        "huge.png": "too large",
        "labels.tif": "export",
        "text.png": "not a JPEG",
    }
    assert index.skipped.keys() == reasons.keys()
    assert all(reason in index.skipped[path] for path, reason in reasons.items())
    assert open_index(tmp_path).info().skipped == index.skipped
    assert before.items() <= files_in(tmp_path).items()


def test_a_skipped_file_is_tried_again_once_it_changes(tmp_path):
    make_folder(tmp_path, 2)
    whole = (tmp_path / "001.png").read_bytes()
    (tmp_path / "001.png").write_bytes(whole[:3000])
    build_index(tmp_path)
    index, described = build_counting(tmp_path)
    assert (described, list(index.skipped)) == (0, ["001.png"])
    (tmp_path / "001.png").write_bytes(whole)
    assert open_index(tmp_path).info().unindexed == ("001.png",)
    index = build_index(tmp_path)
    assert (index.image_count, index.skipped) == (2, {})


def test_a_stack_that_breaks_midway_leaves_none_of_its_planes(tmp_path):
    make_folder(tmp_path, 1)
    file = tmp_path / "stack.tif"
    planes = np.stack([discs(seed) for seed in range(40)])
    tifffile.imwrite(file, planes, photometric="rgb", compression="zlib")
    with tifffile.TiffFile(file) as tiff:
        start = tiff.pages[39].dataoffsets[0]
    with file.open("r+b") as stream:
        stream.seek(start)
        stream.write(bytes(100))
    index = build_index(tmp_path, workers=1)
    assert (paths(index), list(index.skipped)) == (["000.png"], ["stack.tif"])


def test_a_file_that_goes_during_the_build_is_skipped(tmp_path):
    make_folder(tmp_path, 2)

    def remove(report):
        if report.message == "Indexing":
            (tmp_path / "001.png").unlink(missing_ok=True)

    assert list(build_index(tmp_path, progress=remove).skipped) == ["001.png"]
    assert build_index(tmp_path).skipped == {}


@posix_only
def test_links_are_followed_once_and_loops_end(tmp_path):
    folder = tmp_path / "photos"
    save(folder / "z" / "a.png", discs(0))
    save(tmp_path / "elsewhere" / "b.png", discs(1))
    save(tmp_path / "neighbour.png", discs(2))
    links = {"z/loop": folder, "alias": "z", "up": "..", "more": "../elsewhere", "self": "self"}
    for name, target in (links | {"broken.png": "nowhere.png"}).items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe.png")
    index = build_index(folder)
    assert paths(index) == ["more/b.png", "z/a.png"]
    assert "broken.png" in index.skipped


@posix_only
@pytest.mark.parametrize("spelling", ["photos", "~/photos"])
def test_a_folder_lists_what_a_build_would_however_it_is_named(spelling, tmp_path, monkeypatch):
    save(tmp_path / "photos" / "a.png", discs(0))
    save(tmp_path / "neighbour.png", discs(1))
    (tmp_path / "photos" / "up").symlink_to("..")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert ImageFolder(spelling).files == paths(build_index(spelling)) == ["a.png"]


@posix_only
def test_the_default_index_dir_may_be_a_link_to_another_disk(tmp_path):
    folder = make_folder(tmp_path / "photos", 1)
    (tmp_path / "fast").mkdir()
    (folder / ".bpt-index").symlink_to(tmp_path / "fast")
    build_index(folder)
    assert build_counting(folder)[1] == 0
    assert open_index(folder).folder == folder


def test_a_zarr_folder_is_one_image_and_its_changes_are_noticed(tmp_path):
    zarr = pytest.importorskip("zarr")
    array = zarr.create_array(tmp_path / "a.zarr", data=discs(0)[..., 0], chunks=(32, 32))
    assert paths(build_index(tmp_path)) == ["a.zarr"]
    assert build_counting(tmp_path)[1] == 0
    array[:8, :8] = 99
    assert build_counting(tmp_path)[1] == 1


@pytest.mark.skipif(sys.platform != "linux", reason="only here does the locale spell paths")
def test_paths_in_any_script_work_under_any_locale(tmp_path):
    folder = tmp_path / "Мои фото"
    names = ["細胞 1.png", "café/été.png", os.fsdecode(b"latin-\xe9.png")]
    for seed, name in enumerate(names):
        save(folder / name, discs(seed))
    (folder / "пусто.png").touch()
    build_index(folder)
    (folder / names[0]).rename(folder / "細胞 2.png")
    save(folder / "صورة.png", discs(5))
    code = """
        import sys
        from napari_bpt_retrieval.engine.index import build_index, open_index
        reports = []
        build_index(sys.argv[1], progress=reports.append)
        index = open_index(sys.argv[1])
        shapes = {index.open_source(path).read().shape for path, _ in index.images()}
        print(sys.getfilesystemencoding(), reports[-1].total, *shapes)
    """
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert run(python_command(code, folder), **ascii_locale) == "ascii 1 (64, 80)"
    index, described = build_counting(folder)
    assert described == 0
    assert paths(index) == sorted([*names[1:], "細胞 2.png", "صورة.png"])
    assert list(index.skipped) == ["пусто.png"]
