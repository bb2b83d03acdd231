"""A cached property that lets threads work on different images at once."""

import contextlib
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

Value = TypeVar("Value")


def lazy(compute: Callable[[Any], Value]) -> "cached_property[Value]":
    """Like `cached_property`, but without the lock that Python 3.11 shares between instances."""
    made = cached_property(compute)
    vars(made)["lock"] = contextlib.nullcontext()
    return made
