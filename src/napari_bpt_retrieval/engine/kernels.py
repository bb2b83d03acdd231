"""The one decorator that compiles every kernel."""

import contextlib
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import numba
from llvmlite import ir
from numba.core.caching import FunctionCache
from numba.extending import intrinsic, overload
from numpy.typing import NDArray

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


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


def prefetch(array: NDArray[Any], byte: int) -> None:
    """In a kernel, start loading the memory at an offset into `array`. Any offset is safe."""


@intrinsic
def _llvm_prefetch(typing_context: Any, array: Any, byte: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.gep(builder.bitcast(data, ir.IntType(8).as_pointer()), [arguments[1]])
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, flag(0), flag(3), flag(1)])  # to read, keep, as data
        return context.get_dummy_value()

    return numba.void(array, byte), generate


@overload(prefetch, inline="always")
def _compiled_prefetch(array, byte):  # type: ignore[no-untyped-def]
    return lambda array, byte: _llvm_prefetch(array, byte)  # type: ignore[call-arg]
