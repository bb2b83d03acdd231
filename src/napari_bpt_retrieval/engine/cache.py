"""The one cache of a collection, in which all its searches keep what is slow to work out."""

import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar, TypeVarTuple

Arguments = TypeVarTuple("Arguments")
Value = TypeVar("Value")

CAPACITY = 256 * 2**20  # bytes
_OVERHEAD = 1000  # bytes: about what Python's own objects take for an entry


@dataclass(eq=False, slots=True, weakref_slot=True)
class _Entry:
    value: Any
    key: Hashable
    siblings: dict[Any, "_Entry"]  # all the entries of its function, by key


class Cache:
    """Bounds the bytes that many functions keep together. The least recently used value goes first.

    A function owns its values, so they also go when nothing refers to it any more.
    """

    def __init__(self, capacity: int = CAPACITY) -> None:
        self._free, self._lock = capacity, threading.Lock()
        self._sizes = OrderedDict[weakref.ref[_Entry], int]()

    def memoize(
        self,
        function: Callable[[*Arguments], Value],
        size: Callable[[Value], int] = lambda value: getattr(value, "nbytes", 0),
    ) -> Callable[[*Arguments], Value]:
        """Return a function that keeps its values here. `size` gives a value's bytes."""
        entries: dict[Any, _Entry] = {}

        def recall(*arguments: *Arguments) -> Value:
            if entry := entries.get(arguments):
                value: Value = entry.value
                with self._lock:
                    if (reference := weakref.ref(entry)) in self._sizes:
                        self._sizes.move_to_end(reference)
            else:
                value = function(*arguments)
                self._add(_Entry(value, arguments, entries), size(value) + _OVERHEAD)
            return value

        return recall

    def _add(self, entry: _Entry, size: int) -> None:
        with self._lock:
            entry.siblings[entry.key], self._sizes[weakref.ref(entry)] = entry, size
            self._free -= size
            while self._free < 0 and len(self._sizes) > 1:
                reference, freed = self._sizes.popitem(last=False)
                self._free += freed
                if oldest := reference():
                    oldest.siblings.pop(oldest.key, None)
