"""An index knows what made it."""

import threading
from dataclasses import replace

import numpy as np
import pytest
from index_helpers import contents, discs, make_folder

from napari_bpt_retrieval import Collection, IndexSettings
from napari_bpt_retrieval.engine import methods
from napari_bpt_retrieval.engine.descriptors import colour
from napari_bpt_retrieval.engine.descriptors.orientation import Orientation
from napari_bpt_retrieval.engine.descriptors.texture import Texture
from napari_bpt_retrieval.engine.errors import OutdatedIndexError, StoppedError
from napari_bpt_retrieval.engine.index import writer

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
