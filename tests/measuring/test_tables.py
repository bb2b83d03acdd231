"""The tables of a drawn plate, whose cells hold known numbers of droplets."""

import json

import numpy as np
import pandas as pd
import pytest
import tifffile
from drawn import disc
from scipy import ndimage

from napari_bpt_retrieval import (
    Collection,
    Filter,
    RetrievalError,
    SearchSettings,
    Threshold,
    load_search,
)
from napari_bpt_retrieval.cli import main

SHAPE = (180, 180)
CENTRES = [(45, 45), (45, 130), (130, 45), (130, 130)]
OFFSETS = [(-13, -8), (12, -9), (2, 15)]
FILES = ["x_A01_s1.ome.tif", "x_A01_s2.ome.tif", "x_B02_s1.ome.tif"]
CELLS = [disc(centre, 30, SHAPE) for centre in CENTRES]
# The cells have 0, 1, 2 and 3 droplets.
DROPLETS = [
    disc(np.add(centre, offset), 6.5, SHAPE)
    for count, centre in enumerate(CENTRES)
    for offset in OFFSETS[:count]
]


def write_field(path, seed, **channels):
    light = [100 + 900 * ndimage.gaussian_filter(1.0 * each, 1) for each in channels.values()]
    about = {"axes": "CYX", "Channel": {"Name": list(channels)}}
    about |= {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    tifffile.imwrite(path, np.random.default_rng(seed).poisson(light).astype("u2"), metadata=about)


@pytest.fixture(scope="module")
def plate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plate")
    for seed, name in enumerate(FILES):
        write_field(folder / name, seed, cell=sum(CELLS), lipid=sum(DROPLETS))
    return Collection.build(folder, workers=1)


def search(plate, **settings):
    """The droplet is painted in another image than the cell, and in another cell."""
    cell, droplet = (plate.folder / FILES[0], CELLS[1]), (plate.folder / FILES[1], DROPLETS[-1])
    by_class = {"droplet": SearchSettings(**settings)}
    return plate.search_classes({"cell": [cell], "droplet": [droplet]}, settings=by_class)


@pytest.fixture(scope="module")
def results(plate):
    return search(plate)


def test_children_name_their_parents_and_parents_count_them(results):
    assert results.parents == {"droplet": "cell"}
    table = results.tables().objects().set_index("id")
    cells, droplets = (table[table["class"] == name] for name in ("cell", "droplet"))
    assert sorted(cells.droplet_count) == [0] * 3 + [1] * 3 + [2] * 3 + [3] * 3
    assert cells.area_um2.to_numpy() == pytest.approx(np.pi * 15**2, rel=0.08)
    parents = cells.loc[droplets.parent_id]
    assert list(parents.file) == list(droplets.file)
    assert abs(parents.centre_row.to_numpy() - droplets.centre_row.to_numpy()).max() < 15
    assert len(droplets) == 18


def test_accepting_a_cell_keeps_its_droplets_and_their_marks(results):
    own = [hit for hit in results.found() if hit.image[0] == FILES[2]]
    refined = results.refine(accepted=sorted(own, key=lambda hit: hit.drawn.area))
    counts = refined.counts().set_index(["file", "class"]).loc[FILES[2]]
    assert counts["count"].to_dict() == counts.accepted.to_dict() == {"cell": 4, "droplet": 6}


def test_nesting_can_be_turned_off_and_must_name_a_class(plate):
    assert search(plate, inside="").parents == {}
    with pytest.raises(RetrievalError, match="Choose from cell, droplet"):
        search(plate, inside="nucleus")


def test_a_filter_in_microns_gives_no_count_where_a_file_has_no_pixel_size(tmp_path):
    write_field(tmp_path / "a.ome.tif", 0, cell=sum(CELLS))
    tifffile.imwrite(tmp_path / "b.tif", tifffile.imread(tmp_path / "a.ome.tif").squeeze())
    results = Collection.build(tmp_path).search(tmp_path / "a.ome.tif", CELLS[0])
    in_microns = results.rerun(filters=[Filter("area_um2", low=100)])
    assert in_microns.counts()["status"].tolist() == ["complete", "no scale"]
    assert in_microns.counts()["count"].tolist() == [4, pd.NA]
    assert "Filter in pixels" in in_microns.left_out()
    assert results.rerun(filters=[Filter("area_px", low=400)]).counts()["count"].tolist() == [4, 4]


def test_filters_and_thresholds_reach_the_sums_and_survive_saving(plate, results, tmp_path):
    results.rerun(
        filters=[Filter("centre_row", low=90, class_name="cell")],
        thresholds=[Threshold("droplet_count", 3, "=fat")],
    ).save(tmp_path / "s.bptsearch")
    again = plate.run(load_search(tmp_path / "s.bptsearch").request_for(plate.index))
    again.export(tmp_path / "out", formats=["csv"])
    sums = pd.read_csv(tmp_path / "out/summary.csv").set_index(["well", "class"])
    assert list(sums["count"]) == [4, 10, 2, 5]  # a cell that is left out takes its droplet along
    assert list(sums.filtered_out) == [4, 2, 2, 1]
    assert list(sums["'=fat_positive_share"].dropna()) == [0.5, 0.5]
    assert len(pd.read_csv(tmp_path / "out/hits.csv")) == 21
    assert list(pd.read_csv(tmp_path / "out/counts.csv").site) == [1, 1, 2, 2, 1, 1]
    assert len(again.found()) == 30


def test_bad_criteria_are_refused(results):
    with pytest.raises(RetrievalError, match=r"no measurement 'size'.*area_um2.*mean_lipid"):
        results.rerun(filters=[Filter("size", 1)]).counts()
    for wrong in [(), (2, 1), ("__import__",), (np.nan,)]:
        with pytest.raises(RetrievalError, match="area_px"):
            Filter("area_px", *wrong)
    with pytest.raises(RetrievalError, match="Choose from folder, well"):
        results.tables().counts_by("row")


def test_a_checked_well_has_an_exact_count_and_another_has_no_error_bar(results):
    sums = results.check(FILES[2]).tables().counts_by("well").set_index(["well", "class"])
    assert list(sums.loc[("B02", "droplet"), ["estimate", "low", "high"]]) == [6, 6, 6]
    assert sums.loc["A01"].estimate.isna().all()


def test_random_frames_give_a_group_an_error_bar(tmp_path):
    for seed in range(16):
        cells = sum(CELLS[: 2 + 2 * (seed % 2)])
        write_field(tmp_path / f"{'AB'[seed % 2]}01_s{seed}.ome.tif", seed, cell=cells, b=0 * cells)
    results = Collection.build(tmp_path, workers=1).search(tmp_path / "A01_s0.ome.tif", CELLS[0])
    for _ in range(10):
        results = results.check(results.next_frame())
    sums = results.tables().counts_by("well")
    assert list(sums["count"]) == [16, 32]
    assert sums.frames.sum() == 10
    for row in sums[sums.frames >= 3].itertuples():
        assert row.low <= row.count <= row.high < 2 * row.count
        assert row.estimate == pytest.approx(row.count, rel=0.1)


def square(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]


def test_counts_in_drawn_regions(plate, results, tmp_path):
    # The second overlaps the first and leaves the image, and the hole holds a cell.
    shapes = [[square(0, 90, 120, 180), square(20, 100, 70, 160)], [square(100, 90, 250, 180)]]
    about = {"classification": {"name": "Tumor"}}
    features = [
        {"geometry": {"type": "Polygon", "coordinates": s}, "properties": about} for s in shapes
    ]
    (tmp_path / "a.geojson").write_text(json.dumps({"features": features}))
    labels = np.zeros(SHAPE, np.uint8)
    labels[:, :90] = 7
    drawn = results.with_rois(FILES[0], tmp_path / "a.geojson").with_rois(
        FILES[1], labels, {7: "left"}
    )
    drawn.save(tmp_path / "s.bptsearch")
    again = plate.run(load_search(tmp_path / "s.bptsearch").request_for(plate.index))
    table = again.tables().counts_in_rois()
    assert list(zip(table.roi, table["count"], table.area_px, strict=True)) == [
        ("Tumor", 1, 13200),
        ("Tumor", 3, 13200),
        ("left", 2, 16200),
        ("left", 2, 16200),
    ]
    assert table.per_mm2[2] == pytest.approx(2 / (0.09 * 0.045))
    assert np.array_equal(again.request.rois[1].mask(), labels > 0)

    (tmp_path / "bad.geojson").write_text('{"features": [{"geometry": {"type": "Polygon"}}]}')
    for wrong in (tmp_path / "bad.geojson", tmp_path / "none.geojson", labels[:9], labels / 2):
        with pytest.raises(RetrievalError):
            results.with_rois(FILES[0], wrong)


def test_the_command_line_gives_the_same_tables(plate, results, tmp_path, capsys):
    results.save(tmp_path / "s.bptsearch")
    tifffile.imwrite(tmp_path / "x_B02_s1.tif", np.ones(SHAPE, np.uint8))
    options = "--keep cell:droplet_count=1.. --positive droplet_count=3 --by well --json"
    places = ["--rois", tmp_path, "--out", tmp_path / "out", "--format", "csv"]
    with pytest.raises(SystemExit, match="0"):
        main(
            [
                *map(str, ["search", plate.folder, tmp_path / "s.bptsearch", *places]),
                *options.split(),
            ]
        )
    sums = json.loads(capsys.readouterr().out)
    assert [row["count"] for row in sums] == [6, 12, 3, 6]
    assert sums[0]["droplet_count_positive"] == 2
    assert list(pd.read_csv(tmp_path / "out/roi-counts.csv")["count"]) == [3, 6]
    with pytest.raises(SystemExit, match="0"):
        query = ["search", plate.folder, tmp_path / "s.bptsearch", *places[:2]]
        main([*map(str, query), *options.replace("well", "roi").split()])
    assert [row["count"] for row in json.loads(capsys.readouterr().out)] == [3, 6]
