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
_READ_SOON = 0, 2, 1  # llvm.prefetch: to read, into the second cache, as data


def broadcast(value: Any) -> Lanes:
    return np.full(LANES, value, np.float32)


def load(values: NDArray[np.float32], at: Any) -> Lanes:
    """Read from a contiguous array, as if it were flat; it must reach that far."""
    return values.reshape(-1)[at : at + LANES].copy()


def store(values: NDArray[np.float32], at: Any, lanes: Lanes) -> None:
    values.reshape(-1)[at : at + LANES] = lanes


def root(lanes: Lanes) -> Lanes:
    return np.sqrt(lanes)


def larger(lanes: Lanes, other: Any) -> Lanes:
    return np.asarray(np.maximum(lanes, other), np.float32)


def smaller(lanes: Lanes, other: Any) -> Lanes:
    return np.asarray(np.minimum(lanes, other), np.float32)


def lowest(lanes: Lanes) -> float:
    return float(lanes.min())


def below(lanes: Lanes, limit: Any) -> int:
    """Return a bit for each lane that lies under the limit. Lane 0 has the lowest bit."""
    return sum(1 << lane for lane in np.flatnonzero(lanes < np.float32(limit)).tolist())


def first_lane(bits: int) -> int:
    """Return the place of the lowest bit that is set; `bits &= bits - 1` then clears it."""
    return (bits & -bits).bit_length() - 1


def squares(address: Any, pairs: NDArray[np.int16], first: Any, count: Any, later: Any) -> Lanes:
    """Return Σ (gain · x - shift)² over (count, LANES, 2) int8 x at an address.

    pairs[first:] holds their gains, shifts and steps, (n, 3, 2). No term may pass 16 bits, and no
    sum 32. As much memory at the address `later` is asked for ahead.
    """
    gains, shifts = (pairs[first : first + count, None, row] for row in (0, 1))
    return _by_lane((gains * _bytes_at(address, count) - shifts) ** 2)


def dots(address: Any, pairs: NDArray[np.int16], first: Any, count: Any, later: Any) -> Lanes:
    """Return Σ step · x, as for `squares`."""
    steps = pairs[first : first + count, None, 2]
    return _by_lane(steps * _bytes_at(address, count))


def nibble_dots(
    address: Any, pairs: NDArray[np.int16], first: Any, count: Any, later: Any
) -> Lanes:
    """Return Σ step · x + gain · (x >> 4), as for `squares`, but x is uint8."""
    gains, steps = (pairs[first : first + count, None, row] for row in (0, 2))
    values = _bytes_at(address, count) & 255
    return _by_lane(steps * values + gains * (values >> 4))


def side_by_side(rows: NDArray[Any]) -> NDArray[Any]:
    """Lay (n, k) bytes out as those sums read them: (strips, k / 2, LANES, 2), filled up with 0."""
    filled = np.zeros(
        (-(-len(rows) // LANES) * LANES, rows.shape[1] + rows.shape[1] % 2), rows.dtype
    )
    filled[: len(rows), : rows.shape[1]] = rows
    pairs = filled.view(np.int16).reshape(-1, LANES, filled.shape[1] // 2).transpose(0, 2, 1)
    return np.ascontiguousarray(pairs)[..., None].view(rows.dtype)


def _by_lane(terms: NDArray[np.int64]) -> Lanes:
    return np.asarray(terms.sum(axis=(0, 2)), np.float32)


def _bytes_at(address: Any, count: Any) -> NDArray[np.int64]:
    values = np.frombuffer(ctypes.string_at(int(address), int(count) * LANES * 2), np.int8)
    return values.reshape(count, LANES, 2).astype(np.int64)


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
                value = _broadcast(builder, context.cast(builder, value, given, types.float32))
            values.append(value)
        built = build(builder, *values)
        return context.get_dummy_value() if result == types.none else built

    templates.infer_global(function)(Typing)
    extending.lower_builtin(function, *kinds)(lowered)


def _broadcast(builder: Any, number: Any) -> Any:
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


def _below(builder: Any, lanes: Any, limit: Any) -> Any:
    return builder.bitcast(builder.fcmp_ordered("<", lanes, limit), ir.IntType(LANES))


def _paired_products(builder: Any, one: Any, other: Any) -> Any:
    # LLVM knows this pattern as one instruction, where there is one.
    wide = ir.VectorType(_INT, 2 * LANES)
    products = builder.mul(builder.sext(one, wide), builder.sext(other, wide))
    halves = (_INTS(list(range(odd, 2 * LANES, 2))) for odd in (0, 1))
    return builder.add(*(builder.shuffle_vector(products, products, half) for half in halves))


def _emit_sum(
    function: Any, builder: Any, address: Any, pairs: Any, first: Any, count: Any, later: Any
) -> Any:
    long, byte, shorts = count.type, ir.IntType(8), ir.VectorType(ir.IntType(16), 2 * LANES)
    data, later = (builder.inttoptr(each, byte.as_pointer()) for each in (address, later))
    pairs, total = _at(builder, pairs, long(0), _INT), cgutils.alloca_once(builder, _INTS)
    builder.store(_INTS(None), total)
    with cgutils.for_range(builder, count) as loop:
        offset = builder.mul(loop.index, long(2 * LANES))
        for line in (0, LANES):
            ahead = builder.gep(later, [builder.add(offset, long(line))])
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), ahead, *map(_INT, _READ_SOON))
        values = builder.load(_at(builder, data, offset, ir.VectorType(byte, 2 * LANES)), align=1)
        values = (builder.zext if function is nibble_dots else builder.sext)(values, shorts)
        row = builder.gep(pairs, [builder.mul(builder.add(first, loop.index), long(3))])
        gains, shifts, steps = (
            builder.bitcast(_broadcast(builder, builder.load(builder.gep(row, [long(n)]))), shorts)
            for n in range(3)
        )
        terms = [(values, steps)]
        if function is squares:
            terms = [2 * (builder.sub(builder.mul(values, gains), shifts),)]
        elif function is nibble_dots:
            terms.append((builder.lshr(values, shorts([4] * 2 * LANES)), gains))
        for factors in terms:
            builder.store(
                builder.add(builder.load(total), _paired_products(builder, *factors)), total
            )
    return builder.sitofp(builder.load(total), _VECTOR)


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, one, other: getattr(builder, name)(one, other, flags=["contract"])


def _choice(test: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(test, a, b), a, b)


_compile(broadcast, _lanes, lambda builder, lanes: lanes, types.Number)
_compile(load, _lanes, _load, types.Array, types.Integer)
_compile(store, types.none, _store, types.Array, types.Integer, _LanesType)
_compile(root, _lanes, _root, _LanesType)
_compile(lowest, types.float32, _lowest, _LanesType)
_compile(below, types.int64, _below, _LanesType, types.Number)
_compile(first_lane, types.int64, lambda b, bits: b.cttz(bits, cgutils.true_bit), types.Integer)
for _sum in squares, dots, nibble_dots:
    _compile(
        _sum, _lanes, partial(_emit_sum, _sum), types.Integer, types.Array, *3 * [types.Integer]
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
