"""A count is complete, or it is not given."""

import threading

import numpy as np
import pandas as pd
import pytest
from image_files import disc_field, write

from napari_bpt_retrieval import Collection, IndexSettings, SearchSettings
from napari_bpt_retrieval.engine.errors import StoppedError

QUERY, LABELS = disc_field(99, side=128)  # nine discs
PAINT = LABELS == 5


def field(seed, **options):
    return disc_field(seed, side=128, **options)[0]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "images").mkdir()
    write(tmp_path / "images/full.tif", field(0))
    write(tmp_path / "images/empty.tif", field(1, signal=0))
    return tmp_path / "images"


def table(results):
    rows = results.counts()[["file", "count", "status"]].to_numpy()
    return {file: status if pd.isna(count) else count for file, count, status in rows}


def test_counts_come_from_everything_found(folder, tmp_path):
    results = Collection.build(folder).search(QUERY, PAINT, top=2, per_image=1)
    assert table(results) == {"empty.tif": 0, "full.tif": 9}
    assert results.left_out() is None
    results.export(tmp_path / "out", ["csv"], which="accepted", marks=[results[0].mark()])
    written = pd.read_csv(tmp_path / "out/counts.csv")
    assert list(written) == list(results.counts())
    assert "\nobject,9,,,," in (tmp_path / "out/estimate.csv").read_text()  # nothing is checked
    assert written[["count", "accepted"]].to_numpy().tolist() == [[0, 0], [9, 1]]
    assert results.counts(marks=[results[0].mark(-1)])["count"].tolist() == [0, 8]


def test_images_that_differ_from_the_index_have_no_count(folder, tmp_path):
    write(folder / "gone.tif", field(2))
    (folder / "broken.tif").write_bytes(b"II*\0 and no more")
    (folder / "nothing.tif").touch()
    write(folder / "full_cp_masks.png", LABELS.astype(np.uint8))
    results = Collection.build(folder).search(QUERY, PAINT, top=1)
    write(folder / "empty.tif", field(1))  # it had no hits, so no search looks at it again
    write(folder / "new.tif", field(3))
    (folder / "gone.tif").unlink()
    assert table(results) == {
        "broken.tif": "skipped",
        "empty.tif": "changed",
        "full.tif": 9,
        "gone.tif": "changed",
        "new.tif": "not indexed",
        "nothing.tif": "skipped",
    }
    assert results.stale == ("empty.tif", "gone.tif")
    assert results.left_out().startswith("5 of 6 images were left out of the counts")
    results.rerun().export(tmp_path / "out", ["csv"])
    assert "\nempty.tif,,,changed," in (tmp_path / "out/counts.csv").read_text()
    skipped = pd.read_csv(tmp_path / "out/skipped.csv", index_col="file")["reason"]
    assert list(skipped.index) == ["broken.tif", "full_cp_masks.png", "nothing.tif"]
    assert "segmentation" in skipped["full_cp_masks.png"]
    assert "5 images could not be searched in full" in (tmp_path / "out/methods.txt").read_text()


def test_a_partly_indexed_image_has_no_count(folder):
    write(folder / "wide.tif", np.tile(field(4), (1, 50)))
    stop = threading.Event()

    def progress(at):
        if at.message == "Indexing" and at.done >= 4:
            stop.set()

    with pytest.raises(StoppedError):
        Collection.build(folder, workers=1, progress=progress, stop=stop)
    assert table(Collection.open(folder).search(QUERY, PAINT))["wide.tif"] == "partly indexed"
    assert table(Collection.build(folder).search(QUERY, PAINT))["wide.tif"] == 450


def test_an_image_that_is_too_coarse_for_the_query_has_no_count(tmp_path):
    def photo(pixels):
        return np.dstack([pixels // 5, pixels // 9, pixels // 20]).astype(np.uint8)

    write(tmp_path / "small.png", photo(field(0)))
    write(tmp_path / "large.png", photo(np.tile(field(1), (1, 40))))
    results = Collection.build(tmp_path).search(photo(QUERY), PAINT)
    assert table(results) == {"large.png": "too coarse", "small.png": 9}
    assert "smallest_object" in results.left_out()


@pytest.mark.parametrize("channels", [None, ("DAPI", "GFP")])
def test_an_image_without_a_channel_of_the_query_has_no_count(tmp_path, channels):
    for name in ("GFP", "RFP"):
        metadata = {"axes": "CYX", "Channel": {"Name": ["DAPI", name]}}
        write(tmp_path / f"{name}.ome.tif", np.stack([field(0), field(1)]), metadata=metadata)
    collection = Collection.build(tmp_path, settings=IndexSettings(channels=channels))
    results = collection.search(tmp_path / "GFP.ome.tif", PAINT)
    assert table(results) == {"GFP.ome.tif": 9, "RFP.ome.tif": "missing channel"}
    unused = dict.fromkeys(collection.info().channels[1:], 0)
    by_nuclei = results.rerun(settings=SearchSettings(channel_weights=unused))
    assert table(by_nuclei) == {"GFP.ome.tif": 9, "RFP.ome.tif": 9}


def test_segmented_objects_are_only_counted_where_the_segmentation_is_current(folder, tmp_path):
    (tmp_path / "masks").mkdir()
    write(folder / "other.tif", field(2))
    for name in ("full", "other"):
        write(tmp_path / f"masks/{name}.png", (LABELS > 0).astype(np.uint8) * 255)
    collection = Collection.build(folder, settings=IndexSettings(segmentations=tmp_path / "masks"))
    write(tmp_path / "masks/other.png", (LABELS > 4).astype(np.uint8) * 255)
    results = collection.search(QUERY, PAINT, settings=SearchSettings(objects_only=True))
    assert table(results) == {"empty.tif": "no segmentation", "full.tif": 9, "other.tif": "changed"}


def test_past_the_limit_on_hits_the_best_are_exported_without_counts(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("napari_bpt_retrieval.engine.search.selection.MOST_HITS", 5)
    Collection.build(folder).search(QUERY, PAINT, top=2).export(tmp_path / "out", ["csv"], "all")
    assert set(pd.read_csv(tmp_path / "out/counts.csv")["status"]) == {"too many hits"}
    assert len(pd.read_csv(tmp_path / "out/hits.csv")) == 2
