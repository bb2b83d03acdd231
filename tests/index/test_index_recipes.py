"""An index knows what made it."""

import shutil
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from index_helpers import contents, discs, files_in, make_folder, python_command, run

import napari_bpt_retrieval
from napari_bpt_retrieval import Collection, IndexSettings
from napari_bpt_retrieval.cli import main
from napari_bpt_retrieval.engine import methods
from napari_bpt_retrieval.engine.descriptors import colour
from napari_bpt_retrieval.engine.descriptors.orientation import Orientation
from napari_bpt_retrieval.engine.descriptors.texture import Texture
from napari_bpt_retrieval.engine.errors import OutdatedIndexError, StoppedError
from napari_bpt_retrieval.engine.index import manifest, writer

READERS = "napari_bpt_retrieval.engine.images.readers"
SETTINGS = IndexSettings(smallest_object=8)


class Slant(Orientation):
    name = "slant"


CHANGES = {
    "class constant": lambda patch: patch.setattr(Texture, "step", 1 / 11),
    "module constant": lambda patch: patch.setattr(colour, "_DCT_COEFFICIENTS", 4),
    "descriptor": lambda patch: patch.setattr(
        methods,
        "DEFAULT",
        replace(methods.DEFAULT, descriptors=(*methods.DEFAULT.descriptors, Slant(1))),
    ),
}


@pytest.mark.parametrize("reopen", [Collection.build, Collection.open])
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES.keys())
def test_another_recipe_indexes_again_and_says_so(tmp_path, monkeypatch, change, reopen):
    folder = make_folder(tmp_path / "images", 3)
    before = contents(Collection.build(folder, settings=SETTINGS).index)
    change(monkeypatch)
    with pytest.raises(OutdatedIndexError, match="recipe has changed"):
        Collection.open(folder, upgrade=False)
    collection = reopen(folder)
    assert "recipe has changed" in collection.notices[0]
    assert collection.settings == SETTINGS
    fresh = Collection.build(folder, tmp_path / "fresh", settings=SETTINGS)
    assert contents(collection.index) == contents(fresh.index) != before


def test_a_stopped_upgrade_goes_on_when_the_index_is_opened(tmp_path, monkeypatch):
    folder, stop = make_folder(tmp_path, 12), threading.Event()
    Collection.build(folder)
    monkeypatch.setattr(Texture, "step", 1 / 11)
    monkeypatch.setattr(writer, "LONGEST_COMMIT_SECONDS", 0)

    def stop_early(progress):
        if progress.message.startswith("Indexing") and progress.done:
            stop.set()

    with pytest.raises(StoppedError):
        Collection.build(folder, workers=1, progress=stop_early, stop=stop)
    done, reports = len(Collection.open(folder, upgrade=False)), []
    assert len(Collection.open(folder, progress=reports.append)) == 12
    assert reports[-1].total == 12 - done < 12


def test_other_weights_under_the_same_name_are_noticed(tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")

    def save_model(seed):
        torch.manual_seed(seed)
        config = transformers.Dinov2Config(
            hidden_size=384, num_hidden_layers=1, num_attention_heads=6
        )
        transformers.Dinov2Model(config).save_pretrained(tmp_path / "model")

    save_model(0)
    folder = make_folder(tmp_path / "images", 1)
    Collection.build(folder, settings=IndexSettings(method="learned", model=tmp_path / "model"))
    save_model(1)
    query = discs(5), np.pad(np.ones((24, 40), np.uint8), 20)
    with pytest.raises(OutdatedIndexError, match="DINOv2's weights have changed"):
        Collection.open(folder).search(*query)
    assert Collection.build(folder).search(*query)


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("_DCT_COEFFICIENTS", "_KEPT_COEFFICIENTS", True),
        ("\n\n\nclass ", "\n\nUNUSED = 7\n\n\nclass ", True),
        ("_SHOULDER = 0.25", "_SHOULDER = 0.5", False),
    ],
)
def test_the_digest_follows_the_values_that_are_stored_by(tmp_path, old, new, is_same):
    package = Path(napari_bpt_retrieval.__file__).parent
    copy = shutil.copytree(
        package, tmp_path / package.name, ignore=shutil.ignore_patterns("__pycache__")
    )
    for file in (copy / "engine/descriptors/colour.py", copy / "engine/images/intensity.py"):
        file.write_text(file.read_text("utf-8").replace(old, new), "utf-8")
    code = "import napari_bpt_retrieval as n; print(n.IndexSettings().recipe().digests())"
    edited = run(python_command(code), PYTHONPATH=str(tmp_path))
    assert (edited == str(IndexSettings().recipe().digests())) == is_same


def test_info_leaves_an_outdated_index_as_it_is(tmp_path, monkeypatch, capsys):
    Collection.build(folder := make_folder(tmp_path, 1))
    monkeypatch.setattr(Texture, "step", 1 / 11)
    before = files_in(folder)
    with pytest.raises(SystemExit, match="0"):
        main(["info", str(folder)])
    assert "Out of date, because the method's recipe has changed" in capsys.readouterr().out
    assert files_in(folder) == before


def test_of_a_format_2_index_only_what_is_now_read_otherwise_is_indexed_again(
    tmp_path, monkeypatch
):
    import mrcfile

    for name, values in {"plain.mrc": 50, "unsigned.mrc": -6}.items():
        with mrcfile.new(tmp_path / name, np.pad(np.full((20, 20), values, "i1"), 9)) as file:
            file.header.dmax = values % 256
    with monkeypatch.context() as as_before:
        as_before.setattr(f"{READERS}.mrc._has_unsigned_bytes", lambda _: False)
        as_before.setattr(manifest, "FORMAT_VERSION", 2)
        Collection.build(tmp_path)
    assert Collection.open(tmp_path).notices[0].startswith("Indexing 1 file(s) again")
    assert Collection.open(tmp_path).notices == ()
