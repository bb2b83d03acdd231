"""Settings are checked and copied, and the manual's tables follow from their declarations."""

import json
import pickle
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from napari_bpt_retrieval import IndexSettings, SearchSettings
from napari_bpt_retrieval.errors import SettingsError


def test_the_manuals_tables_are_current():
    script = runpy.run_path(Path(__file__).parents[1] / "scripts/write_settings_tables.py")
    page = script["PAGE"].read_text("utf-8")
    assert page.count("| Setting | Label |") == 2
    assert page == script["with_current_tables"](page), "Run scripts/write_settings_tables.py"


@pytest.mark.parametrize(
    ("settings", "given", "message"),
    [
        (SearchSettings, {"rotations": 73}, "rotations is 73; it should be from 1 to 72"),
        (SearchSettings, {"rotations": 1.5}, "rotations is 1.5; it should be a valid integer"),
        (SearchSettings, {"weights": {"size": -1}}, "weights has -1; it should be 0 or more"),
        (SearchSettings, {"label_weights": {1: {"size": np.nan}}}, "label_weights has nan"),
        (SearchSettings, {"margin": np.inf}, "margin is inf"),
        (SearchSettings, {"size_range": (2, 1)}, "give a low and a high"),
        (SearchSettings, {"size_range": (2,)}, "size_range .* too short"),
        (SearchSettings, {"part_names": {1: "a", 2: "a "}}, "a name of its own"),
        (SearchSettings, {"rotation": 2}, "no setting 'rotation'. Choose from weights,"),
        (IndexSettings, {"smallest_object": 2.9}, "smallest_object is 2; it should be 3 or more"),
        (IndexSettings, {"smallest_object": np.nan}, "smallest_object is nan"),
        (IndexSettings, {"channels": (1, 1)}, "each only once"),
        (IndexSettings, {"segmentations": 3}, "segmentations is 3"),
    ],
)
def test_a_wrong_setting_is_named(settings, given, message):
    with pytest.raises(SettingsError, match=message):
        settings(**given)
    with pytest.raises(SettingsError, match=message):
        replace(settings(), **given)


def test_values_become_plain_copies():
    weights = {"size": np.float32(0.5)}
    settings = SearchSettings(
        weights, required=np.array([2]), locked="colour", rotations=np.int64(4), mirrored=np.True_
    )
    weights["size"] = 9
    assert settings == SearchSettings(
        {"size": 0.5}, required={2}, locked={"colour"}, rotations=4, mirrored=True
    )
    assert SearchSettings(z_spacing=0).z_spacing is None
    index = IndexSettings("classic", 12.7, [np.int64(1), "2"], segmentations=Path("masks"))
    assert index == IndexSettings("classic", 12, (1, "2"), segmentations="masks")
    for each in (replace(settings, label_weights={1: weights}, size_range=[1, 2]), index):
        assert type(each).from_json(json.loads(json.dumps(each.to_json()))) == each
        assert pickle.loads(pickle.dumps(each)) == each
