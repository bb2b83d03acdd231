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
_SMALL, _SMALL_SHARE = 1 / 4096, 1 / 4  # of the capacity: a small value, and all of those


@dataclass(eq=False, slots=True, weakref_slot=True)
class _Entry:
    value: Any
    key: Hashable
    siblings: dict[Any, "_Entry"]  # all the entries of its function, by key
    queue: "_Queue"


class _Queue:
    """The bytes of some entries, the least recently used first."""

    def __init__(self) -> None:
        self.sizes, self.total = OrderedDict[weakref.ref[_Entry], int](), 0

    def drop_oldest(self) -> None:
        reference, freed = self.sizes.popitem(last=False)
        self.total -= freed
        if oldest := reference():
            oldest.siblings.pop(oldest.key, None)


class Cache:
    """Bounds the bytes that many functions keep together. The least recently used value goes first.

    Small values have a share of their own. A pass over many images would otherwise push them all
    out with its leaf maps, though they cost far more to make again for their size.

    A function owns its values, so they also go when nothing refers to it any more.
    """

    def __init__(self, capacity: int = CAPACITY) -> None:
        self._capacity, self._lock = capacity, threading.Lock()
        self._small, self._large = _Queue(), _Queue()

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
                    if (reference := weakref.ref(entry)) in entry.queue.sizes:
                        entry.queue.sizes.move_to_end(reference)
            else:
                value = function(*arguments)
                self._add(value, arguments, entries, size(value) + _OVERHEAD)
            return value

        return recall

    def _add(self, value: Any, key: Hashable, siblings: dict[Any, _Entry], size: int) -> None:
        small, large = self._small, self._large
        queue = small if size < _SMALL * self._capacity else large
        with self._lock:
            siblings[key] = entry = _Entry(value, key, siblings, queue)
            queue.sizes[weakref.ref(entry)] = size
            queue.total += size
            while small.total + large.total > self._capacity:
                if small.total <= _SMALL_SHARE * self._capacity and len(large.sizes) > 1:
                    large.drop_oldest()
                elif small.total > _SMALL_SHARE * self._capacity:
                    small.drop_oldest()
                else:  # the newest value stays, however large it is
                    break
