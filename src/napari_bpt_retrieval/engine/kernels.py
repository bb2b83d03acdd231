"""The one decorator that compiles every kernel."""

import contextlib
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# glibc returns freed memory to the system until a block this large has been freed, and faulting
# it in again takes a third of the time of analysing an image. The block is never touched.
np.empty(30 << 20, np.uint8)


class _ForgivingCache(FunctionCache):
    """numba's disk cache, except that a cut-off file or a full disk only costs a compilation."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)  # type: ignore[no-untyped-call]
        except Exception:  # unpickling a damaged file can raise anything
            with contextlib.suppress(OSError):
                self.flush()  # type: ignore[no-untyped-call]
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(sig, data)  # type: ignore[no-untyped-call]


def kernel(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Compile `function` as a serial kernel that releases the GIL.

    Not `parallel`: two callers can abort the process. Not `fastmath`: pruning relies on
    rounding. Kernels that call each other share a file, because the cache misses edits to a
    callee in another.
    """
    compiled: Any = numba.njit(nogil=True, error_model="numpy")(function)
    if compiled is not function:  # NUMBA_DISABLE_JIT hands the function back
        with contextlib.suppress(RuntimeError):  # raised when nowhere is writable
            compiled._cache = _ForgivingCache(function)  # type: ignore[no-untyped-call]
    return cast("Callable[Parameters, Result]", compiled)
