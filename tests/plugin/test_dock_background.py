import subprocess
import sys
import threading

import pytest
from plugin.scenes import errors, settle

from napari_bpt_retrieval.errors import QueryError
from napari_bpt_retrieval.plugin.model.scheduler import Job
from napari_bpt_retrieval.plugin.model.state import State


def order(session, name, work, **options):
    """Ask for a job whose result becomes a message of that text."""
    session.do(State.order, name, Job(work, lambda state, text: state.tell(text, text), **options))


def test_the_model_needs_no_qt_and_no_napari():
    code = (
        "import sys, napari_bpt_retrieval.plugin.model.session;"
        "sys.exit(bool({'qtpy', 'napari', 'magicgui', 'PyQt6', 'PySide6'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_slow_reply_never_replaces_a_newer_one(session):
    def slow(ticket):
        assert ticket.stop.wait(30)
        ticket.post(lambda state: state.tell("old progress", ""))
        return "old"

    order(session, "job", slow)
    order(session, "job", lambda _: "new")
    settle(session)
    assert list(session.state.notices) == ["new"]


def test_work_runs_off_the_main_thread_and_replies_on_it(session):
    threads = []
    session.fetch(
        threading.current_thread, lambda own: threads.extend([own, threading.current_thread()])
    )
    settle(session)
    assert [thread is threading.main_thread() for thread in threads] == [False, True]


def test_a_users_error_is_told_and_our_own_is_raised(session):
    def fail(_):
        raise QueryError("paint something")

    order(session, "job", fail)
    settle(session)
    assert errors(session) == ["paint something"]
    order(session, "job", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        settle(session)
    assert not session.scheduler.busy
    assert "ZeroDivisionError" in errors(session)[0]


def test_a_job_of_the_same_basis_finishes_and_only_the_latest_follows_it(session):
    go_on = threading.Event()
    order(session, "job", lambda _: go_on.wait(30) and "first", basis="same")
    for name in ("second", "third"):
        order(session, "job", lambda _, name=name: name, basis="same")
    order(session, "other", lambda _: "last", after=("job",))
    go_on.set()
    settle(session)
    assert list(session.state.notices) == ["first", "third", "last"]


def test_closing_stops_searches_but_saves_even_what_was_still_waiting(session):
    stopped, closed = {}, threading.Event()

    def work(name):
        return lambda ticket: closed.wait(30) and stopped.update({name: ticket.stop.is_set()})

    order(session, "slow", work("slow"))
    order(session, "running", work("running"), must_finish=True)
    order(
        session,
        "waiting",
        lambda _: stopped.update(waiting=False),
        after=("slow",),
        must_finish=True,
    )
    session.close()
    closed.set()
    session.scheduler.join()
    session.scheduler.deliver()
    assert stopped == {"slow": True, "running": False, "waiting": False}
    assert not session.state.notices
