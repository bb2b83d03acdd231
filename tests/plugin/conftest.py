import os
import shutil

import numpy as np
import pytest
from plugin import scenes

from napari_bpt_retrieval import Collection, warm_up
from napari_bpt_retrieval.plugin.model import (
    archive,
    examples,
    library,
    review,
)
from napari_bpt_retrieval.plugin.model.canvas import Canvas, LayerPixels
from napari_bpt_retrieval.plugin.model.drafts import Painting
from napari_bpt_retrieval.plugin.model.session import Session
from napari_bpt_retrieval.plugin.model.state import Step

os.environ["NAPARI_CONFIG"] = ""  # the tests' windows leave the user's settings alone


@pytest.fixture(autouse=True)
def own_autosaves(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "user_data_path", lambda *_, **__: tmp_path / "user data")


@pytest.fixture(scope="session", autouse=True)
def compiled():
    """Not in the dock's background: numba and napari both swap the process's warning filters."""
    warm_up()


@pytest.fixture(scope="session")
def indexed_once(tmp_path_factory):
    folder = scenes.write_photos(tmp_path_factory.mktemp("plugin") / "photos")
    Collection.build(folder)
    return folder


@pytest.fixture
def photos(indexed_once, tmp_path):
    """An indexed folder that the test may change."""
    return shutil.copytree(indexed_once, tmp_path / "photos").resolve()


@pytest.fixture
def make_session():
    sessions = []

    def make():
        sessions.append(Session())
        return sessions[-1]

    yield make
    for session in sessions:
        session.close()
        session.scheduler.join()


@pytest.fixture
def session(make_session):
    return make_session()


@pytest.fixture
def paint(session):
    """Adds an example to the query, with no napari."""

    def add(mask=None, image=None):
        image = scenes.query_photo() if image is None else image
        labels = (scenes.disc(*scenes.QUERY_DISC) if mask is None else mask).astype("uint8")
        layers = (
            [[image]] if image.shape[-1] == 3 else [[each] for each in np.moveaxis(image, -1, 0)]
        )
        canvas = Canvas(LayerPixels(layers, rgb=len(layers) == 1))
        painting = Painting(canvas, labels, tuple(sorted(map(int, set(labels[labels > 0])))))
        session.do(examples.add, object(), painting)

    return add


@pytest.fixture
def searched(session, paint, photos):
    """A search for the discs, on the page of the ranked hits."""
    session.do(library.choose, photos)
    paint()
    scenes.settle(session)
    session.do(review.go_to, Step.RANKING)
    scenes.settle(session)
    assert not scenes.errors(session)
    return session


@pytest.fixture
def workspace(session):
    """The layers' side of the dock, on a viewer that has no window."""
    from napari.components import ViewerModel
    from npe2 import PluginManager

    from napari_bpt_retrieval.plugin.layers.workspace import Workspace

    PluginManager.instance().discover()  # for napari's own reader
    return Workspace(ViewerModel(), session)
