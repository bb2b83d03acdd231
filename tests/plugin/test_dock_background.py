import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
from plugin.scenes import settle

from napari_bpt_retrieval.errors import QueryError
from napari_bpt_retrieval.plugin.model.background import Background


@pytest.fixture
def background():
    return Background()


def finish(background):
    settle(SimpleNamespace(background=background))


def test_the_model_needs_no_qt_and_no_napari():
    code = (
        "import sys, napari_bpt_retrieval.plugin.model.session;"
        "sys.exit(bool({'qtpy', 'napari', 'magicgui', 'PyQt6', 'PySide6'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_slow_reply_never_replaces_a_newer_one(background):
    replies, started = [], threading.Event()

    def slow(ticket):
        started.set()
        assert ticket.stop.wait(30)
        ticket.post(lambda: replies.append("old progress"))
        return "old"

    worker = background.worker(replies.append)
    worker.start(slow, replies.append)
    started.wait()
    worker.start(lambda _: "new", replies.append)
    finish(background)
    assert replies == ["new"]


def test_work_runs_off_the_main_thread_and_replies_on_it(background):
    threads = []
    background.worker(print).start(
        lambda _: threading.current_thread(),
        lambda worker: threads.extend([worker, threading.current_thread()]),
    )
    finish(background)
    assert [thread is threading.main_thread() for thread in threads] == [False, True]


def test_a_users_error_is_handed_over_and_our_own_is_raised(background):
    def fail(_):
        raise QueryError("paint something")

    told = []
    worker = background.worker(told.append)
    worker.start(fail)
    finish(background)
    assert list(map(str, told)) == ["paint something"]
    worker.start(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        finish(background)
    assert not background.busy
    assert "ZeroDivisionError" in str(told[-1])


def test_a_follow_up_waits_for_the_running_work_and_is_made_once(background):
    replies, go_on = [], threading.Event()
    worker = background.worker(print)
    worker.start(lambda _: go_on.wait(30) and "first", replies.append)
    for name in ("second", "third"):
        worker.when_idle(lambda name=name: worker.start(lambda _: name, replies.append))
    go_on.set()
    finish(background)
    assert replies == ["first", "third"]


def test_closing_stops_searches_but_lets_saving_finish(background):
    replies, stopped, closed = [], {}, threading.Event()
    started = threading.Barrier(3)

    def work(name, ticket):
        started.wait()
        closed.wait()
        stopped[name] = ticket.stop.is_set()

    background.worker(print).start(lambda ticket: work("search", ticket), replies.append)
    background.worker(print, must_finish=True).start(
        lambda ticket: work("save", ticket), replies.append
    )
    started.wait()
    background.close()
    closed.set()
    background.join()
    background.deliver()
    assert stopped == {"search": True, "save": False}
    assert replies == []
