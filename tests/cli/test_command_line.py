import json
import os
import re
import signal
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import tifffile
import typer
from helpers import iou
from image_files import noise, write
from imageio.v3 import imread
from painted_scenes import objects, scene
from scipy import ndimage

from napari_bpt_retrieval import Collection, IndexSettings, SearchSettings
from napari_bpt_retrieval.cli import app, main
from napari_bpt_retrieval.engine.export import load_search
from napari_bpt_retrieval.engine.index import stored_settings

QUERY = "search photos query.png disc.png"
COMMAND = [sys.executable, "-c", "from napari_bpt_retrieval.cli import main; main()"]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line beside an indexed `photos`, and gives what it printed."""
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for number in range(4):
        write(Path(f"photos/{number}.png"), scene(number))
    write(Path("query.png"), scene(0))
    write(Path("disc.png"), objects(0) == 1)
    write(Path("both.png"), objects(0))
    Collection.build("photos")

    def run(line, status=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as caught:
            main(line.split())
        printed = capsys.readouterr()
        assert caught.value.code == status, printed.err
        return printed

    return run


def test_json_is_what_the_api_finds(run):
    hits = json.loads(run(f"{QUERY} --json --top 7").out)
    results = Collection.open("photos").search("query.png", "disc.png", top=7)
    assert [(hit["path"], hit["distance"], tuple(hit["box"])) for hit in hits] == [
        (str(hit.path), hit.distance, hit.box) for hit in results
    ]


def test_the_table_has_a_line_for_each_hit(run):
    header, *lines = run(f"{QUERY} --per-image 1").out.splitlines()
    assert header.split() == ["id", "distance", "file", "rows", "columns", "mark", "probability"]
    assert lines[0].split()[2:] == ["0.png", "16:45", "16:45", "example", "1.00"]
    assert len(lines) == 4


def test_cutoff_and_within_limit_the_hits(run):
    hits = json.loads(run(f"{QUERY} --json").out)
    near = run(f"{QUERY} --json --cutoff {(hits[1]['distance'] + hits[2]['distance']) / 2}").out
    assert json.loads(near) == hits[:2]
    Path("near.json").write_text(near)
    narrowed = json.loads(run("search photos query.png both.png --json --within near.json").out)
    assert {hit["path"] for hit in narrowed} == {hit["path"] for hit in hits[:2]}


def test_out_writes_label_images_and_a_sheet(run):
    assert len(json.loads(run(f"{QUERY} --top 4 --out hits --json").out)) == 4
    for number in range(4):
        assert iou(tifffile.imread(f"hits/labels/{number}.tif"), objects(number) == 1) > 0.9
    assert Path("hits/contact-sheet.png").exists()
    assert "already exists" in run(f"{QUERY} --out hits", 2).err
    run(f"{QUERY} --out hits --overwrite --format coco,rois")
    assert Path("hits/coco.json").exists()


def test_every_search_setting_is_an_option(run):
    first, second, third, *_ = (each.name for each in Collection.open("photos").method.descriptors)
    options = (
        f"--weight {first}=2,1:{second}=3 --lock {third} --channel-weight a=0.5 --required 2 "
        "--missing-cost 0.3 --missing-cost 1=0.6 --structure-weight 0.4 --rotations 4 --mirrored "
        "--relative-position-weight 0.7 --size-range 0.5 2 --exact-paint --reading 1 "
        "--pieces-are-examples --margin 2 --planes --z-spacing 1.5 "
        "--part-name 1=hair --inside object= --no-enclosed --relation-weight 0.2"
    )
    run(f"search photos query.png both.png {options} --save all")
    expected = SearchSettings(
        weights={first: 2},
        label_weights={1: {second: 3}},
        missing_cost=0.3,
        label_missing_costs={1: 0.6},
        required={2},
        structure_weight=0.4,
        relative_position_weight=0.7,
        locked={third},
        rotations=4,
        mirrored=True,
        size_range=(0.5, 2),
        channel_weights={"a": 0.5},
        exact_paint=True,
        reading=1,
        margin=2,
        pieces_are_examples=True,
        planes=True,
        z_spacing=1.5,
        part_names={1: "hair"},
        inside="",
        enclosed=False,
        relation_weight=0.2,
    )
    assert load_search("all.bptsearch").request.classes[0].settings == expected
    assert "segmentation" in run(f"{QUERY} --objects-only", 2).err
    untested = [
        field.name
        for field in fields(SearchSettings)
        if getattr(expected, field.name) == getattr(SearchSettings(), field.name)
    ]
    assert untested == ["objects_only"]

    run(f"search photos all.bptsearch --no-mirrored --weight {second}=1 --save changed")
    changed = load_search("changed.bptsearch").request.classes[0].settings
    assert (changed.mirrored, changed.rotations) == (False, 4)
    assert changed.weights_for(1, Collection.open("photos").method) == changed.weights_for(
        2, Collection.open("photos").method
    )


def test_further_pairs_are_further_examples(run):
    write(Path("second.png"), objects(3) == 1)
    hits = json.loads(run(f"{QUERY} photos/3.png second.png --json").out)
    more = [("photos/3.png", "second.png")]
    results = Collection.open("photos").search("query.png", "disc.png", more_examples=more)
    assert [hit["distance"] for hit in hits] == [hit.distance for hit in results]


def test_a_saved_search_runs_on_its_own_folder_and_on_another(run):
    results = Collection.open("photos").search("query.png", "disc.png", top=4)
    results.refine([results[2]], [results[1]]).save("a.bptsearch")
    (accepted,) = json.loads(run("search photos a.bptsearch --accepted --json").out)
    assert (accepted["path"], accepted["grade"]) == (str(results[2].path), 1)
    Path("other").mkdir()
    write(Path("other/x.png"), scene(2)[::-1])
    run("index other")
    run("search other a.bptsearch --top 1 --out hits")
    assert iou(tifffile.imread("hits/labels/x.tif"), objects(2)[::-1] == 1) > 0.9


def test_index_options_change_only_their_own_setting(run):
    run("index photos --smallest-object 12 --channels 0,green")
    run("index photos --method classic --per-image-scaling")
    assert stored_settings("photos") == IndexSettings(
        method="classic", smallest_object=12, channels=(0, "green"), per_image_scaling=True
    )
    run("index photos --defaults")
    assert stored_settings("photos") == IndexSettings()


def test_a_damaged_index_is_rebuilt_with_new_settings(run):
    Path("photos/.bpt-index/bpt-index.json").write_text("{")
    assert "--rebuild" in run("index photos --smallest-object 12", 2).err
    run("index photos --smallest-object 12 --rebuild")
    assert stored_settings("photos").smallest_object == 12


def test_segmentations_are_found_from_the_working_directory(run):
    Path("masks").mkdir()
    write(Path("masks/1_masks.png"), objects(1))
    run("index photos --segmentations masks")
    assert len(json.loads(run(f"{QUERY} --objects-only --json").out)) == 2


def test_an_index_may_be_kept_elsewhere(run):
    assert "4 images indexed" in run("index photos --index-dir store --workers 1").out
    assert run(f"{QUERY} --index-dir store").out == run(QUERY).out
    assert "is the index of" in run("info . --index-dir store", 2).err


def test_info_and_index_list_what_is_amiss(run):
    Path("photos/cut.jpg").write_bytes(b"\xff\xd8\xff")
    write(Path("photos/pages.tif"), noise(5, 32, 32), metadata=None)
    assert "cut.jpg: Cannot read" in run("index photos").err
    write(Path("photos/1.png"), scene(0))
    write(Path("photos/new.png"), scene(0))
    text = run("info photos").out
    for pattern in (
        r"Method +default",
        r"planes\) +9",
        r"Stale.*\n  1.png",
        r"indexed:\n  new.png",
    ):
        assert re.search(pattern, text)
    assert re.search(r"Skipped:\n  cut.jpg: .*\n\nAxes guessed:\n  pages.tif: .*axes", text)
    data = json.loads(run("info photos --json").out)
    assert (data["stale"], list(data["skipped"]), data["file_count"]) == (["1.png"], ["cut.jpg"], 5)
    assert data["size_bytes"] >= sum(p.stat().st_size for p in Path("photos").rglob("*.arrow"))
    assert "3 of 11 images were left out of the counts: 1 changed" in run(QUERY).err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("search photos query.png blank.png", "empty"),
        ("search photos query.png small.png", "shape"),
        ("search photos gone.png disc.png", "no such file"),
        ("search photos query.png", "has no mask"),
        ("search photos gone.bptsearch", "Cannot open"),
        ("search nothing query.png disc.png", "index"),
        (f"{QUERY} --weight sparkle=1", "sparkle"),
        (f"{QUERY} --weight colour", "number"),
        (f"{QUERY} --required first", "number of a label"),
        (f"{QUERY} --structure-weight 7", "0 to 1"),
        (f"{QUERY} --format csv", "--out"),
        (f"{QUERY} --out hits --format pdf", "pdf"),
        (f"{QUERY} --within disc.png", "--json"),
        (f"{QUERY} --accepted", "saved search"),
        ("index nothing", "no images"),
        ("index gone", "not a folder"),
        ("index photos --method magic", "magic"),
        ("index photos --axes ZZ", "axes"),
        ("index photos --channels DAPI", "DAPI"),
        ("info nothing", "index"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(run, line, message):
    Path("nothing").mkdir()
    write(Path("blank.png"), objects(0) * 0)
    write(Path("small.png"), objects(0)[:50])
    printed = run(line, 2)
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert message in printed.err
    assert len(Collection.open("photos")) == 4


def manual_section(command):
    manual = (Path(__file__).parents[2] / "docs/command-line.md").read_text(encoding="utf-8")
    return manual.partition(f"\n## {command}\n")[2].partition("\n## ")[0]


@pytest.mark.parametrize("name", typer.main.get_command(app).commands)
def test_the_manual_names_exactly_the_options_of_each_command(name):
    options = typer.main.get_command(app).commands[name].params
    flags = {flag for each in options for flag in each.opts if flag.startswith("--")}
    named = set(re.findall(r"(?<=[` ])--(?!no-)[a-z][a-z-]*", manual_section(name)))
    declared = (*fields(IndexSettings), *fields(SearchSettings))  # which have a page of their own
    assert flags - {f"--{each.name.replace('_', '-')}" for each in declared} <= named <= flags


def test_the_manual_names_every_key_of_the_json(run):
    hit = json.loads(run(f"{QUERY} --json").out)[0]
    table = manual_section("search").partition("| Key | Value |")[2]
    assert set(re.findall(r"`(\w+)`", table)) == {*hit, *hit["regions"][0]}


@pytest.mark.parametrize(
    "variables",
    [
        {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"},
        {"PYTHONIOENCODING": "cp1252"},
    ],
)
def test_any_script_in_any_locale(run, variables):
    Path("photos/0.png").rename("photos/细胞 é.png")

    def output(line):
        arguments = [*COMMAND, *line.split()]
        return subprocess.run(
            arguments, env=os.environ | variables, capture_output=True, check=True
        ).stdout

    output("index photos")
    assert rb"\u7ec6\u80de" in output(f"{QUERY} --out hits --format all --save a")
    assert json.loads(output(f"{QUERY} --json"))[0]["path"] == "细胞 é.png"
    assert "细胞 é.png" in Path("hits/hits.csv").read_text(encoding="utf-8")
    assert b"--missing-cost" in output("search --help")


@pytest.mark.skipif(os.name == "nt", reason="Windows has neither such names nor such signals")
class TestOnPosix:
    def test_a_name_cannot_steer_the_terminal(self, run):
        Path("photos/0.png").rename("photos/a\x1b[2J\nb.png")
        run("index photos")
        assert r"a\x1b[2J\nb.png" in run(QUERY).out

    def test_ctrl_c_stops_indexing_and_the_next_run_carries_on(self, run, monkeypatch):
        def interrupted(*arguments, **options):
            signal.raise_signal(signal.SIGINT)
            return build(*arguments, **options)

        build, handler = Collection.build, signal.getsignal(signal.SIGINT)
        write(Path("photos/4.png"), np.flip(scene(0)))
        with monkeypatch.context() as patch:
            patch.setattr(Collection, "build", interrupted)
            assert "carries on" in run("index photos", 130).err
        assert signal.getsignal(signal.SIGINT) is handler
        assert "5 images" in run("index photos").out


def test_indexing_on_a_scheduler(run):
    from distributed import LocalCluster

    options = {
        "processes": False,
        "protocol": "tcp",
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        run(f"index photos --index-dir store --scheduler {cluster.scheduler_address}")
        assert cluster.scheduler.n_tasks > 0
    assert run(f"{QUERY} --index-dir store").out == run(QUERY).out


def test_it_says_when_paint_is_replaced_by_its_object(run):
    disc = imread("disc.png") > 0
    depth = ndimage.distance_transform_edt(disc)
    write(Path("blob.png"), (depth > 0.4 * depth.max()).astype(np.uint8))
    write(Path("click.png"), (depth == depth.max()).astype(np.uint8))
    assert "seemed rough" in run("search photos query.png blob.png").err
    for arguments in ("blob.png --exact-paint", "click.png", "disc.png"):
        assert "seemed rough" not in run(f"search photos query.png {arguments}").err
