"""Arithmetic on 64 floats at once, for kernels.

numba vectorises only some loops, and keeps their partial sums in memory. These values are LLVM
vectors, which stay in registers on any processor. They take +, -, * and /, also with a number.
Each function's body is what it does, and runs when compilation is turned off.
"""

# mypy: allow-untyped-calls
import ctypes
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.typing import templates
from numpy.typing import NDArray

LANES = 64
Lanes = NDArray[np.float32]

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INT = ir.IntType(32)
_INTS = ir.VectorType(_INT, LANES)
_STRIPS_AHEAD = 2
_READ_SOON = 0, 2, 1  # llvm.prefetch: to read, into the second cache, as data


def spread(value: Any) -> Lanes:
    return np.full(LANES, value, np.float32)


def load(values: NDArray[np.float32], at: Any) -> Lanes:
    """Read from a flat array, which must reach that far."""
    return values[at : at + LANES].copy()


def store(values: NDArray[np.float32], at: Any, lanes: Lanes) -> None:
    values[at : at + LANES] = lanes


def root(lanes: Lanes) -> Lanes:
    return np.sqrt(lanes)


def larger(lanes: Lanes, other: Any) -> Lanes:
    return np.asarray(np.maximum(lanes, other), np.float32)


def smaller(lanes: Lanes, other: Any) -> Lanes:
    return np.asarray(np.minimum(lanes, other), np.float32)


def lowest(lanes: Lanes) -> float:
    return float(lanes.min())


def measure(address: Any, pairs: NDArray[np.int16], first: Any, count: Any) -> tuple[Lanes, Lanes]:
    """Return Σ (gain · x - shift)² and Σ step · x, over (count, LANES, 2) int8 x at an address.

    pairs[first:] holds their gains, shifts and steps, (n, 3, 2). No term may pass 16 bits, and no
    sum 32. What follows in memory is asked for ahead.
    """
    values = np.frombuffer(ctypes.string_at(int(address), int(count) * LANES * 2), np.int8)
    values = values.reshape(count, LANES, 2)
    gains, shifts, steps = pairs[first : first + count, :, None].astype(int).transpose(1, 0, 2, 3)
    squares, dots = (gains * values - shifts) ** 2, steps * values
    return squares.sum((0, 2)).astype(np.float32), dots.sum((0, 2)).astype(np.float32)


class _LanesType(types.Type):
    pass


_lanes = _LanesType("Lanes")
extending.register_model(_LanesType)(partial(extending.models.PrimitiveModel, be_type=_VECTOR))


def _compile(function: Any, result: Any, build: Callable[..., Any], *kinds: Any) -> None:
    """Make kernels call `build(builder, ...)` for `function`.

    It gets an array as its data, an Integer as 64 bits, and a Number as lanes.
    """

    class Typing(templates.AbstractTemplate):
        def generic(self, arguments: Any, keywords: Any) -> Any:
            fits = len(arguments) == len(kinds) and all(map(isinstance, arguments, kinds))
            return templates.signature(result, *arguments) if fits else None

    def lowered(context: Any, builder: Any, called: Any, arguments: Any) -> Any:
        values = []
        for kind, given, value in zip(kinds, called.args, arguments, strict=True):
            if kind is types.Array:
                value = context.make_array(given)(context, builder, value).data
            elif kind is types.Integer:
                value = context.cast(builder, value, given, types.int64)
            elif kind is types.Number:
                value = _spread(builder, context.cast(builder, value, given, types.float32))
            values.append(value)
        built = build(builder, *values)
        return context.get_dummy_value() if result == types.none else built

    templates.infer_global(function)(Typing)
    extending.lower_builtin(function, *kinds)(lowered)


def _spread(builder: Any, number: Any) -> Any:
    first = builder.insert_element(ir.VectorType(number.type, LANES)(None), number, _INT(0))
    return builder.shuffle_vector(first, first, _INTS(None))


def _at(builder: Any, data: Any, at: Any, kind: Any = _VECTOR) -> Any:
    return builder.bitcast(builder.gep(data, [at]), kind.as_pointer())


def _load(builder: Any, data: Any, at: Any) -> Any:
    return builder.load(_at(builder, data, at), align=4)


def _store(builder: Any, data: Any, at: Any, lanes: Any) -> None:
    builder.store(lanes, _at(builder, data, at), align=4)


def _call(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, arguments, **options)


def _root(builder: Any, lanes: Any) -> Any:
    return _call(builder, f"llvm.sqrt.v{LANES}f32", _VECTOR, lanes)


def _lowest(builder: Any, lanes: Any) -> Any:
    name = f"llvm.vector.reduce.fmin.v{LANES}f32"
    return _call(builder, name, ir.FloatType(), lanes, fastmath=["nnan", "nsz"])


def _paired_products(builder: Any, one: Any, other: Any) -> Any:
    # LLVM knows this pattern as one instruction, where there is one.
    wide = ir.VectorType(_INT, 2 * LANES)
    products = builder.mul(builder.sext(one, wide), builder.sext(other, wide))
    halves = (_INTS(list(range(odd, 2 * LANES, 2))) for odd in (0, 1))
    return builder.add(*(builder.shuffle_vector(products, products, half) for half in halves))


def _measure(builder: Any, address: Any, pairs: Any, first: Any, count: Any) -> Any:
    long, byte, shorts = count.type, ir.IntType(8), ir.VectorType(ir.IntType(16), 2 * LANES)
    data, pairs = builder.inttoptr(address, byte.as_pointer()), _at(builder, pairs, long(0), _INT)
    ahead = builder.mul(count, long(_STRIPS_AHEAD * 2 * LANES))
    sums = [cgutils.alloca_once_value(builder, _INTS(None)) for _ in range(2)]
    with cgutils.for_range(builder, count) as loop:
        here = builder.gep(data, [builder.mul(loop.index, long(2 * LANES))])
        for line in (0, LANES):
            later = builder.gep(here, [builder.add(ahead, long(line))])
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), later, *map(_INT, _READ_SOON))
        values = builder.load(_at(builder, here, long(0), ir.VectorType(byte, 2 * LANES)), align=1)
        values = builder.sext(values, shorts)
        row = builder.gep(pairs, [builder.mul(builder.add(first, loop.index), long(3))])
        gains, shifts, steps = (
            builder.bitcast(_spread(builder, builder.load(builder.gep(row, [long(n)]))), shorts)
            for n in range(3)
        )
        misses = builder.sub(builder.mul(values, gains), shifts)
        for total, factors in zip(sums, [(misses, misses), (values, steps)], strict=True):
            more = _paired_products(builder, *factors)
            builder.store(builder.add(builder.load(total), more), total)
    return cgutils.pack_array(builder, [builder.sitofp(builder.load(s), _VECTOR) for s in sums])


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, one, other: getattr(builder, name)(one, other, flags=["contract"])


def _choice(test: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(test, a, b), a, b)


_compile(spread, _lanes, lambda builder, lanes: lanes, types.Number)
_compile(load, _lanes, _load, types.Array, types.Integer)
_compile(store, types.none, _store, types.Array, types.Integer, _LanesType)
_compile(root, _lanes, _root, _LanesType)
_compile(lowest, types.float32, _lowest, _LanesType)
_compile(
    measure, types.UniTuple(_lanes, 2), _measure, types.Integer, types.Array, *2 * [types.Integer]
)
for _function, _build in [
    (operator.add, _arithmetic("fadd")),
    (operator.iadd, _arithmetic("fadd")),
    (operator.sub, _arithmetic("fsub")),
    (operator.mul, _arithmetic("fmul")),
    (operator.truediv, _arithmetic("fdiv")),
    (larger, _choice(">")),
    (smaller, _choice("<")),
]:
    for _kinds in (_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType):
        _compile(_function, _lanes, _build, *_kinds)
