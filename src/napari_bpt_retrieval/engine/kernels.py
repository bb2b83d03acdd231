"""The decorators that compile every kernel."""

import contextlib
import functools
import inspect
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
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

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        # numba itself misses edits to the kernels that one calls in other files.
        key = super()._index_key(sig, codegen)  # type: ignore[no-untyped-call]
        return key, _checksum_of_imports(self._py_func.__module__)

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


@functools.cache
def _checksum_of_imports(module: str) -> int:
    """Sum up the modules of its own package from which a module imports functions."""
    package, values = module.rpartition(".")[0], vars(sys.modules[module]).values()
    names = {each.__module__ for each in values if inspect.isfunction(inspect.unwrap(each))}
    siblings = (sys.modules[name] for name in names if name.rpartition(".")[0] == package)
    return sum(zlib.crc32(Path(inspect.getfile(each)).read_bytes()) for each in siblings)


def kernel(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Compile `function` as a serial kernel that releases the GIL.

    Not `parallel`: two callers can abort the process. Not `fastmath`: pruning relies on
    rounding. A kernel may call those of its own package.
    """
    return _compile(function, allocates=True)


def inner_kernel(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Compile a kernel that neither makes nor returns an array.

    So it need not count references to its arrays, which can take longer than its work. It is
    inlined, which keeps its vectors in registers.
    """
    return _compile(function, allocates=False)


def _compile(
    function: Callable[Parameters, Result], *, allocates: bool
) -> Callable[Parameters, Result]:
    options: Any = {"_nrt": allocates, "forceinline": not allocates}
    compiled: Any = numba.njit(nogil=True, error_model="numpy", **options)(function)
    if compiled is not function:  # NUMBA_DISABLE_JIT hands the function back
        with contextlib.suppress(RuntimeError):  # raised when nowhere is writable
            compiled._cache = _ForgivingCache(function)  # type: ignore[no-untyped-call]
    return cast("Callable[Parameters, Result]", compiled)
