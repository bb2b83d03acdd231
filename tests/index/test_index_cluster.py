"""Building and searching on other processes: a real dask cluster, on loopback only."""

import contextlib
import json
import multiprocessing
import socket
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from index_helpers import build_counting, contents, discs, make_folder

from napari_bpt_retrieval import Collection
from napari_bpt_retrieval.engine.errors import IndexWriteError, MissingExtraError, SettingsError
from napari_bpt_retrieval.engine.index import build_index, cluster_executor, open_index, runner
from napari_bpt_retrieval.engine.models import network

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextlib.contextmanager
def dask_process(role, *arguments, cwd):
    command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *LOOPBACK, *arguments]
    with subprocess.Popen(command, cwd=cwd) as process:
        try:
            yield process
        finally:
            process.kill()


def address_in(file, scheduler):
    while scheduler.poll() is None:
        with contextlib.suppress(FileNotFoundError, ValueError):
            return json.loads(file.read_text())["address"]
        time.sleep(0.1)
    raise AssertionError("the scheduler did not start")


@pytest.fixture
def dask_cluster(tmp_path):
    """The scheduler's address, and two worker processes that have joined it."""
    distributed = pytest.importorskip("distributed")
    file = tmp_path / "scheduler.json"
    with contextlib.ExitStack() as stack:
        start = stack.enter_context
        options = "--port", "0", "--scheduler-file", file
        address = address_in(file, start(dask_process("scheduler", *options, cwd=tmp_path)))
        options = address, "--no-nanny", "--nthreads", "1", "--local-directory", tmp_path
        workers = [start(dask_process("worker", *options, cwd=tmp_path)) for _ in range(2)]
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, workers


def ranking(collection, **options):
    image = discs(3)
    labels = (image.max(axis=2) >= 100).astype(np.uint8)
    hits = collection.search(image, labels, top=10, **options)
    return [(hit.path, hit.distance, hit.mask().tobytes()) for hit in hits]


def test_a_cluster_that_loses_a_worker_gives_the_results_of_a_local_build(dask_cluster, tmp_path):
    address, workers = dask_cluster
    folder = make_folder(tmp_path / "photos", 120)
    local = Collection.build(folder, tmp_path / "local")
    killed_at = []

    def kill_midway(report):
        if report.message == "Indexing" and report.done >= 12 and not killed_at:
            workers[0].kill()
            killed_at.append(report.done)

    with cluster_executor(address) as executor:
        # Two workers' worth in flight, so that most of the work is still to come at the kill.
        remote = Collection.build(folder, executor=executor, workers=2, progress=kill_midway)
        searched_remotely = ranking(remote, executor=executor)

    assert killed_at == [12]
    assert workers[0].wait() != 0
    assert contents(remote.index) == contents(local.index)
    assert searched_remotely == ranking(remote) == ranking(local) != []


def test_each_worker_loads_the_learned_models_once(dask_cluster, tmp_path):
    pytest.importorskip("torch")
    distributed, (address, _) = pytest.importorskip("distributed"), dask_cluster
    folder = make_folder(tmp_path / "photos", 13)  # four batches
    with cluster_executor(address) as executor:
        assert len(Collection.build(folder, method="learned", executor=executor)) == 13
    with distributed.Client(address, set_as_default=False) as client:
        loads = client.run(lambda: network._load.cache_info().misses).values()
    assert max(loads) == 2


def test_any_executor_will_do(tmp_path):
    folder = make_folder(tmp_path / "photos", 5)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        index = build_index(folder, executor=executor)
    assert contents(index) == contents(build_index(folder, tmp_path / "local"))


def test_an_executor_that_fails_loses_no_finished_work(tmp_path):
    folder = make_folder(tmp_path, 20)
    with ThreadPoolExecutor(1) as executor:

        def shut_down(report):
            if report.message == "Indexing" and report.done:
                executor.shutdown()

        with pytest.raises(IndexWriteError, match="executor failed"):
            build_index(folder, executor=executor, workers=1, progress=shut_down)
    kept = open_index(folder).image_count
    assert build_counting(folder)[1] == 20 - kept < 20


def test_a_scheduler_that_is_not_there_is_explained(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(runner, "CONNECT_SECONDS", 0.5)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))  # ours, and not listening
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(SettingsError, match="No scheduler"), cluster_executor(address):
            pass


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with (
        pytest.raises(MissingExtraError, match='install "distributed'),
        cluster_executor("127.0.0.1:1"),
    ):
        pass
