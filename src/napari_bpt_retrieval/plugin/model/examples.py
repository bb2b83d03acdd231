"""Changing the classes and their painted examples."""

from dataclasses import replace
from itertools import count
from typing import Any

from napari_bpt_retrieval import RetrievalError
from napari_bpt_retrieval.frontend import MOST_CLASSES
from napari_bpt_retrieval.images import label_colour
from napari_bpt_retrieval.plugin.model import archive, checking, library
from napari_bpt_retrieval.plugin.model.drafts import Analysis, Draft, Painting, analyse
from napari_bpt_retrieval.plugin.model.findings import Ranked
from napari_bpt_retrieval.plugin.model.scheduler import Job
from napari_bpt_retrieval.plugin.model.spec import ObjectClass
from napari_bpt_retrieval.plugin.model.state import Checking, State, View


def select_class(state: State, name: str) -> State:
    label, active = state.query.label, state.query.active
    if active and active.class_name != name:
        label = min(state.query.colours_of(state.spec.find_class(name)), default=1)
    return state.with_query(class_name=name, label=label).with_checking(selected=None)


def add_class(state: State, name: str = "") -> State:
    """Add a class, and make it current. A name that is taken leads to that class."""
    classes = state.spec.classes
    names, taken = {each.name for each in classes}, {each.colour for each in classes}
    numbered = (f"class {number}" for number in count(len(classes) + 1))
    name = name.strip() or next(each for each in numbered if each not in names)
    if name not in names:
        if len(classes) == MOST_CLASSES:
            return state.warn("classes", f"A search has at most {MOST_CLASSES} classes.")
        colours = [label_colour(label) for label in range(1, len(classes) + 2)]
        colour = next((each for each in colours if each not in taken), colours[-1])
        state = state.with_spec(classes=(*classes, ObjectClass(name, colour)))
    return select_class(state, name)


def rename_class(state: State, old: str, name: str) -> State:
    new = name.strip()
    if not new or any(each.name == new != old for each in state.spec.classes):
        return state.warn("classes", "Give each class a name of its own.")
    # Hits and sheets know their classes by name, so they are found anew.
    state = checking.put_down(state).clear("classes")
    history = (
        each._replace(
            corrections=each.corrections.rename_class(old, new),
            view=View(each.view.step, each.view.image),
            checking=Checking(each.checking.place),
        )
        for each in state.history
    )
    drafts = (replace(d, class_name=new) if d.class_name == old else d for d in state.query.drafts)
    current = new if state.current.name == old else state.current.name
    state = state.with_query(drafts=tuple(drafts), class_name=current)
    return state.with_view(selected=None, page=(), next_page=()).but(
        spec=state.spec.rename_class(old, new),
        history=tuple(history),
        renames=(*state.renames, (old, new)),
        ranking=Ranked(),
    )


def remove_class(state: State, name: str) -> State:
    """Remove a class, with its examples and its accepted marks."""
    state = checking.put_down(state)
    marks = state.corrections.marks.values()
    own = [mark.key for mark in marks if mark.grade > 0 and mark.class_name == name]
    state = state.correct(state.corrections.change(remove=own), "removing a class's marks")
    state = state.with_spec(classes=tuple(c for c in state.spec.classes if c.name != name))
    state = state.with_query(drafts=tuple(d for d in state.query.drafts if d.class_name != name))
    return state if state.spec.searched else archive.end_search(state)


def add(state: State, key: object, painting: Painting, **details: Any) -> State:
    """Give the current class an example, which is known by `key` and becomes the active one."""
    draft = Draft(key, state.current.name, painting, **details)
    return _take_paint(state.with_query(drafts=(*state.query.drafts, draft), active_key=key))


def repaint(state: State, draft: Draft, painting: Painting) -> State:
    picked = draft.picked & {*painting.labels}
    state = change(state, draft.key, painting=painting, analysis=None, choice=None, picked=picked)
    return _take_paint(state)


def change(state: State, key: object, **changes: Any) -> State:
    drafts = (replace(e, **changes) if e.key is key else e for e in state.query.drafts)
    return state.with_query(drafts=tuple(drafts))


def remove(state: State, key: object) -> State:
    drafts = tuple(each for each in state.query.drafts if each.key is not key)
    return state.with_query(drafts=drafts).cancel("pick").clear("query", "detail", "shown")


def next_reading(state: State) -> State:
    if (draft := state.query.active) is None or not draft.readings:
        return state
    return set_exact(change(state, draft.key, choice=draft.position(state.query.exact) + 1), False)


def set_exact(state: State, exact: bool) -> State:
    return _check_detail(state.with_query(exact=exact))


def follow_index(state: State) -> State:
    """Have the paint read again, and then searched, if the index analyses images otherwise."""
    collection = state.library.collection
    if collection is None or collection.analysis == state.query.analysis:
        return state
    drafts = tuple(replace(each, analysis=None) for each in state.query.drafts)
    state = state.with_query(drafts=drafts, analysis=collection.analysis).clear("query", "detail")
    return state.but(is_search_wanted=state.is_search_wanted or bool(state.spec.searched))


def plan_analysis(state: State) -> Job | None:
    draft = next((each for each in state.query.drafts if each.analysis is None), None)
    if draft is None:
        return None
    collection = state.library.collection

    def take(state: State, analysis: Analysis) -> State:
        own = next(each for each in state.query.drafts if each.key is draft.key)
        settings = analysis.sketch_settings
        if settings and settings != state.spec.find_class(own.class_name).defaults:
            state = state.with_class(own.class_name, settings=settings, defaults=settings)
        return _check_detail(change(state, draft.key, analysis=analysis))

    def give_up(state: State, _: RetrievalError) -> State:
        return change(state, draft.key, analysis=Analysis(None))

    key = draft.painting, state.query.analysis
    return Job(lambda _: analyse(key[0], collection), take, key, topic="query", failed=give_up)


def _take_paint(state: State) -> State:
    was_painted = state.query.was_painted or state.query.is_painted
    return state.with_query(was_painted=was_painted).clear("query", "detail")


def _check_detail(state: State) -> State:
    detail = state.query.finer_detail(state.library.settings)
    if detail is None or state.library.collection is None:
        return state.clear("detail")
    text = "The query is small for this index, so matches may be missed."
    return state.tell("detail", text, library.offer_finer_index(detail))
