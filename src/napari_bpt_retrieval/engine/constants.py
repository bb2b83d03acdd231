"""Which constants some code reads, found by following the names in its functions."""

import functools
import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_PACKAGE = __name__.partition(".")[0]


def constants_read(methods: tuple[str, ...], classes: tuple[type, ...]) -> list[str]:
    """Return, as sorted text, the numbers that these methods of these classes can come to read.

    So neither a constant's name nor its module matters, nor one that only other code reads.
    """
    values = {(name, _text(scope.get(name))) for scope, name in _globals_read(methods, classes)}
    return sorted(text for _, text in values if text)


def _text(value: Any) -> str:
    if isinstance(value, np.ndarray | np.number):
        value = value.tolist()
    parts = value if isinstance(value, tuple | list) else [value]
    is_numeric = all(isinstance(part, int | float | tuple | list) for part in parts)
    return repr([*parts]) if is_numeric else ""


@functools.cache
def _globals_read(
    methods: tuple[str, ...], classes: tuple[type, ...]
) -> list[tuple[dict[str, Any], str]]:
    """An attribute's name stands for the method of that name in each class that was met."""
    attributes = {*methods, "__init__", "__post_init__"}
    holders: set[Any] = set(classes)
    functions: set[FunctionType] = set()
    read = []
    while waiting := {*_methods(holders, attributes)} - functions:
        while waiting:
            functions.add(function := waiting.pop())
            attributes |= (names := set(_names(function.__code__)))
            scopes = [function.__globals__]
            scopes += [vars(m) for m in map(scopes[0].get, names) if _is_our_module(m)]
            for scope, name in ((s, name) for s in scopes for name in names & s.keys()):
                read += [(scope, name)] if _text(scope[name]) else []
                if isinstance(scope[name], type):
                    holders.add(scope[name])
                elif (called := _function(scope[name])) and called not in functions:
                    waiting.add(called)
    return read


def _methods(classes: set[type], names: set[str]) -> Iterator[FunctionType]:
    for holder in classes:
        members = (inspect.getattr_static(holder, name, None) for name in names & {*dir(holder)})
        yield from filter(None, map(_function, members))


def _function(member: Any) -> FunctionType | None:
    """Our own function in a property, a cache, a class method or a compiled kernel."""
    for wrapped in ("fget", "func", "__func__", "__wrapped__"):
        member = getattr(member, wrapped, member)
    is_ours = isinstance(member, FunctionType) and member.__module__.startswith(_PACKAGE)
    return member if is_ours else None


def _is_our_module(value: Any) -> bool:
    return isinstance(value, ModuleType) and value.__name__.startswith(_PACKAGE)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)
