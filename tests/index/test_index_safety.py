"""Kills, full disks, second writers, damage and missing permissions."""

import errno
import gc
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from index_helpers import (
    build_counting,
    contents,
    discs,
    files_in,
    make_folder,
    python_command,
    run,
    save,
)

import napari_bpt_retrieval
from napari_bpt_retrieval.engine.errors import DamagedIndexError, IndexWriteError, NewerFormatError
from napari_bpt_retrieval.engine.index import build_index, open_index, sharing, snapshot
from napari_bpt_retrieval.engine.recipes import Recipe

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits and paths")

# Commits after every image, and waits to be killed just before its n-th call of a function that
# changes the disk.
BUILD_UNTIL_KILLED = """
    import itertools, os, sys
    from napari_bpt_retrieval.engine.index import build_index, writer
    writer.LONGEST_COMMIT_SECONDS = 0
    writer.MOST_SMALL_SEGMENTS = 2
    folder, name, fatal = sys.argv[1:]
    original, calls = getattr(os, name), itertools.count(1)
    def pausing(*arguments):
        if (name == "fsync" or "bpt-" in str(arguments[0])) and next(calls) == int(fatal):
            print("now", flush=True)
            input()
        return original(*arguments)
    setattr(os, name, pausing)
    build_index(folder)
"""


@pytest.fixture
def folder(tmp_path):
    folder = make_folder(tmp_path / "photos", 3)
    build_index(folder)
    return folder


def segment_file(folder):
    [file] = (folder / ".bpt-index").glob("*.arrow")
    return file


def assert_tidy(index):
    names = {file.name for file in index.index_dir.iterdir()} - {"bpt-index.lock"}
    assert names == {"bpt-index.json", *(segment.name for segment in index.segments)}


def without_privileges(command):
    """The command, made to obey permissions even where the tests run as root."""
    if os.geteuid() != 0:
        return command
    return ["setpriv", "--bounding-set", "-dac_override,-dac_read_search", *command]


def set_writable(folder, writable):
    subprocess.run(["chmod", "-R", "u+w" if writable else "a-w", folder], check=True)


@pytest.mark.parametrize(("call", "fatal"), [("fsync", 4), ("replace", 3), ("unlink", 2)])
def test_a_killed_build_leaves_a_usable_index_and_blocks_no_one(folder, tmp_path, call, fatal):
    make_folder(folder, 12)
    expected = contents(build_index(folder, tmp_path / "whole"))
    command = python_command(BUILD_UNTIL_KILLED, folder, call, fatal)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline().strip() == b"now"
            with pytest.raises(IndexWriteError, match="Another build"):
                build_index(folder)
        finally:
            process.kill()

    survivors = contents(open_index(folder))
    assert 3 < len(survivors) < 12
    assert all(expected[key] == survivors[key] for key in survivors)
    index, described = build_counting(folder)
    assert described == 12 - len(survivors)
    assert contents(index) == expected
    assert_tidy(index)


def test_a_second_writer_in_the_same_process_is_refused(folder):
    save(folder / "new.png", discs(9))
    refusals = []

    def intrude(report):
        with pytest.raises(IndexWriteError, match="Another build") as refusal:
            build_index(folder)
        refusals.append(refusal)

    assert build_index(folder, progress=intrude).image_count == 4
    assert refusals


def test_a_fault_skips_one_file_but_many_in_a_row_end_the_build(folder, monkeypatch, caplog):
    def fail(*arguments, **options):
        raise MemoryError("out of memory")

    with monkeypatch.context() as patch:
        patch.setattr(Recipe, "describe", fail)
        make_folder(folder, 4)
        assert "out of memory" in build_index(folder).skipped["003.png"]
        assert "Traceback" in caplog.text
        make_folder(folder, 30)
        with pytest.raises(IndexWriteError, match=r"in a row.*out of memory"):
            build_index(folder)
    assert build_counting(folder)[1] == 27


@linux_only
def test_a_full_disk_leaves_the_last_commit(folder):
    make_folder(folder, 8)
    code = """
        import resource, sys
        from napari_bpt_retrieval.engine.errors import IndexWriteError
        from napari_bpt_retrieval.engine.index import build_index
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        try:
            build_index(sys.argv[1])
        except IndexWriteError as error:
            print(error)
    """
    assert "cannot be written" in run(python_command(code, folder))
    index = open_index(folder)
    assert len(contents(index)) == 3
    assert_tidy(index)
    assert build_counting(folder)[1] == 5


@pytest.mark.parametrize("damage", ["missing", "empty", "cut off", "overwritten"])
def test_a_damaged_segment_is_reported_and_the_next_build_mends_it(folder, damage):
    expected, file = contents(open_index(folder)), segment_file(folder)
    data = file.read_bytes()
    half = len(data) // 2
    file.unlink()
    if damage != "missing":
        overwritten = data[:half] + b"\xfe" * 999 + data[half + 999 :]
        file.write_bytes({"empty": b"", "cut off": data[:half], "overwritten": overwritten}[damage])
    with pytest.raises(DamagedIndexError, match="--rebuild"):
        contents(open_index(folder))
    index = build_index(folder)
    assert "damaged" in index.notices[0]
    assert contents(index) == expected


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "",
        lambda text: "[]",
        lambda text: text[: len(text) // 2],
        lambda text: text.replace("255.0", "155.0"),
    ],
)
def test_a_damaged_manifest_is_replaced_only_on_request(folder, damage):
    """Its settings are lost with it, so a build must not quietly go on with the defaults."""
    manifest = folder / ".bpt-index" / "bpt-index.json"
    manifest.write_text(damage(manifest.read_text()))
    for attempt in open_index, build_index:
        with pytest.raises(DamagedIndexError, match="--rebuild"):
            attempt(folder)
    index = build_index(folder, rebuild=True)
    assert index.image_count == 3
    assert_tidy(index)


def test_a_newer_index_is_refused_untouched(folder):
    (folder / ".bpt-index" / "bpt-index.json").write_text(json.dumps({"format_version": 99}))
    before = files_in(folder)
    for attempt in open_index, build_index, lambda path: build_index(path, rebuild=True):
        with pytest.raises(NewerFormatError, match="Upgrade"):
            attempt(folder)
    assert files_in(folder) == before


def test_a_reader_follows_a_merge_that_overtakes_it(folder, monkeypatch):
    read_manifest = snapshot.read_manifest

    def overtaken(index_dir):
        manifest = read_manifest(index_dir)
        (folder / "000.png").unlink(missing_ok=True)
        build_index(folder)
        return manifest

    monkeypatch.setattr(snapshot, "read_manifest", overtaken)
    assert open_index(folder).image_count == 2


@linux_only
def test_on_a_network_drive_a_segment_stays_until_its_readers_have_gone(folder, monkeypatch):
    monkeypatch.setattr(sharing, "_is_network_drive", lambda device: True)
    reader, old = open_index(folder), segment_file(folder)
    (folder / "000.png").unlink()
    assert build_index(folder).image_count == 2
    assert old.exists()
    del reader
    gc.collect()
    assert_tidy(build_index(folder))


@pytest.mark.parametrize("index_dir", ["photos", "documents", "."])
def test_nothing_of_the_users_is_deleted_whatever_index_dir_names(tmp_path, index_dir):
    folder = make_folder(tmp_path / "photos", 2)
    (tmp_path / index_dir).mkdir(exist_ok=True)
    for name in "manifest.json", "table.arrow", "bpt-notes.arrow", "draft.tmp":
        (tmp_path / index_dir / name).write_text("mine")
    before = files_in(tmp_path)
    for options in {}, {"rebuild": True}, {"method": "classic"}:
        assert build_index(folder, tmp_path / index_dir, **options).image_count == 2
    assert before.items() <= files_in(tmp_path).items()
    assert open_index(tmp_path / index_dir).folder == folder


def test_another_folders_index_is_not_taken_over(folder, tmp_path):
    other = make_folder(tmp_path / "other", 1)
    with pytest.raises(IndexWriteError, match="belongs to"):
        build_index(other, folder / ".bpt-index")
    assert open_index(folder).image_count == 3


def test_an_index_dir_that_is_a_file_is_explained(folder):
    with pytest.raises(IndexWriteError, match="another index_dir"):
        build_index(folder, folder / "000.png")


@linux_only
def test_a_read_only_folder_is_indexed_in_the_cache(folder, tmp_path):
    bare = make_folder(tmp_path / "bare", 2)
    outdated = shutil.copytree(folder, tmp_path / "outdated")
    save(outdated / "new.png", discs(9))
    save(bare / "private.png", discs(9))
    (bare / "private.png").chmod(0)
    code = """
        import sys
        from napari_bpt_retrieval.engine.index import build_index, open_index
        for folder in sys.argv[1:]:
            build_index(folder)
            index = open_index(folder)
            print(index.index_dir.parent.name, index.image_count, *index.skipped)
    """
    command = without_privileges(python_command(code, folder, bare, outdated))
    try:
        for each in folder, bare, outdated:
            set_writable(each, False)
        lines = run(command, XDG_CACHE_HOME=str(tmp_path / "cache")).splitlines()
    finally:
        set_writable(tmp_path, True)
    assert lines == ["photos 3", "indexes 2 private.png", "indexes 4"]


@linux_only
def test_it_runs_from_a_read_only_install_with_no_writable_home(tmp_path):
    folder = make_folder(tmp_path / "photos", 1)
    locked = tmp_path / "locked"
    package = Path(napari_bpt_retrieval.__file__).parent
    shutil.copytree(package, locked / package.name, ignore=shutil.ignore_patterns("__pycache__"))
    make_folder(locked / "photos", 1)
    code = """
        import sys
        from napari_bpt_retrieval.engine import errors, index
        assert index.__file__.startswith(sys.argv[1])
        print(index.build_index(sys.argv[2]).image_count)
        try:
            index.build_index(sys.argv[1] + "/photos")
        except errors.IndexWriteError as error:
            print(error)
    """
    places = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR", "PYTHONPATH"], str(locked))
    try:
        set_writable(locked, False)
        output = run(without_privileges(python_command(code, locked, folder)), **places)
    finally:
        set_writable(locked, True)
    count, refusal = output.splitlines()
    assert count == "1"
    assert "another index_dir" in refusal


@linux_only
@pytest.mark.filterwarnings("ignore:.*flock")
def test_a_lock_left_on_a_drive_without_locks_is_named(folder, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", no_locks)
    left = folder / ".bpt-index/bpt-index.lock"
    left.write_text("12345\nanother-node\n")
    with pytest.raises(IndexWriteError, match=r"locked by .*bpt-index.lock.*delete"):
        build_index(folder)
    left.unlink()
    assert build_index(folder).image_count == 3
