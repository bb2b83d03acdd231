import re
from pathlib import Path

import pytest
from PIL import Image

from napari_bpt_retrieval import Collection, RetrievalError
from napari_bpt_retrieval.cli import demo_command, main
from napari_bpt_retrieval.demo import default_demo_folder, make_demo


def test_the_query_finds_every_portrait_and_says_where_the_patch_is_missing(tmp_path):
    demo = make_demo(tmp_path)
    results = Collection.build(demo.folder).search(demo.image, demo.labels, top=11, per_image=1)
    missing = {hit.path.name: [r.label for r in hit.regions if r.missing] for hit in results}
    assert missing == {f"astronaut-{n:02}.jpg": [3] * (n > 9) for n in range(1, 12)}


def test_a_layout_counts_the_portraits_and_no_chance_arrangement(tmp_path):
    demo = make_demo(tmp_path)
    found = Collection.build(demo.folder).search(demo.image, demo.labels).found()
    assert sorted(hit.path.name for hit in found) == [f"astronaut-{n:02}.jpg" for n in range(1, 12)]


@pytest.mark.parametrize("flags", [["--headless"], []])
def test_without_a_window_it_prints_hits_and_writes_a_sheet(
    tmp_path_factory, monkeypatch, capsys, flags
):
    if not flags:  # a Qt that cannot start
        monkeypatch.setenv("QT_QPA_PLATFORM", "none")
    folder = tmp_path_factory.getbasetemp() / "demo run twice"
    with pytest.raises(SystemExit, match="0"):
        main(["demo", "--folder", str(folder), *flags])
    printed = capsys.readouterr().out
    assert re.search(r"^1 +[\d.]+ +astronaut-", printed, re.MULTILINE)
    with Image.open(re.search("Contact sheet: (.*)", printed)[1]) as sheet:
        assert sheet.width > 600


def test_with_a_window_it_opens_napari_on_an_indexed_folder(tmp_path_factory, monkeypatch):
    shown = []
    monkeypatch.setattr(demo_command, "_find_obstacle", lambda: None)
    monkeypatch.setattr("napari_bpt_retrieval.plugin.launch.show_demo", shown.append)
    with pytest.raises(SystemExit, match="0"):
        main(["demo", "--folder", str(tmp_path_factory.getbasetemp() / "demo run twice")])
    assert len(Collection.open(shown[0].folder)) == 41


def test_it_replaces_nothing_that_it_did_not_make(tmp_path):
    (tmp_path / "theirs/photos").mkdir(parents=True)
    with pytest.raises(RetrievalError, match="not the demo's"):
        make_demo(tmp_path / "theirs")
    assert [path.name for path in (tmp_path / "theirs").rglob("*")] == ["photos"]

    demo = make_demo(tmp_path / "ours")
    lost = demo.folder / "cat-01.jpg"
    first = lost.read_bytes()
    lost.unlink()
    demo.labels.write_text("repainted")
    make_demo(tmp_path / "ours")
    assert (lost.read_bytes(), demo.labels.read_text()) == (first, "repainted")


def test_it_needs_no_writable_home(tmp_path, monkeypatch):
    (tmp_path / "home").touch()
    monkeypatch.setattr(
        "napari_bpt_retrieval.demo.files.user_cache_path", lambda *_, **__: tmp_path / "home/cache"
    )
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert Path(default_demo_folder()).parent == tmp_path
