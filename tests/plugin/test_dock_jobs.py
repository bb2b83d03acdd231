import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
from plugin.scenes import settle

from napari_bpt_retrieval.engine.errors import QueryError
from napari_bpt_retrieval.plugin.model.jobs import Jobs


@pytest.fixture
def jobs():
    return Jobs()


def finish(jobs):
    settle(SimpleNamespace(jobs=jobs))


def test_the_model_needs_no_qt_and_no_napari():
    code = (
        "import sys, napari_bpt_retrieval.plugin.model.session;"
        "sys.exit(bool({'qtpy', 'napari', 'magicgui', 'PyQt6', 'PySide6'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_slow_reply_never_replaces_a_newer_one(jobs):
    replies, started = [], threading.Event()

    def slow(job):
        started.set()
        assert job.stop.wait(30)
        job.post(lambda: replies.append("old progress"))
        return "old"

    lane = jobs.lane(replies.append)
    lane.start(slow, replies.append)
    started.wait()
    lane.start(lambda _: "new", replies.append)
    finish(jobs)
    assert replies == ["new"]


def test_work_runs_off_the_main_thread_and_replies_on_it(jobs):
    threads = []
    jobs.lane(print).start(
        lambda _: threading.current_thread(),
        lambda worker: threads.extend([worker, threading.current_thread()]),
    )
    finish(jobs)
    assert [thread is threading.main_thread() for thread in threads] == [False, True]


def test_a_users_error_is_handed_over_and_our_own_is_raised(jobs):
    def fail(_):
        raise QueryError("paint something")

    told = []
    lane = jobs.lane(told.append)
    lane.start(fail)
    finish(jobs)
    assert list(map(str, told)) == ["paint something"]
    lane.start(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        finish(jobs)
    assert not jobs.busy
    assert "ZeroDivisionError" in str(told[-1])


def test_closing_stops_searches_but_lets_saving_finish(jobs):
    replies, stopped, closed = [], {}, threading.Event()
    started = threading.Barrier(3)

    def work(name, job):
        started.wait()
        closed.wait()
        stopped[name] = job.stop.is_set()

    jobs.lane(print).start(lambda job: work("search", job), replies.append)
    jobs.lane(print, must_finish=True).start(lambda job: work("save", job), replies.append)
    started.wait()
    jobs.close()
    closed.set()
    jobs.join()
    jobs.deliver()
    assert stopped == {"search": True, "save": False}
    assert replies == []
