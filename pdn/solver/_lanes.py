"""Eight floats as one SIMD value, for kernels.

Numba vectorises only long loops, and sparse factors have short ones. These operations go straight
to LLVM's vector type, which it fits to the processor's registers. Nothing here checks bounds.

An array is C-ordered, and either (rows,) or (rows, 8). A row is then a float or a vector, and a
block is eight rows, so that one kernel can serve one case or eight.
"""

import operator
from collections.abc import Callable
from functools import reduce
from inspect import signature
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from pdn.arrays import Floats

LANES = 8
kernel = njit(cache=True, nogil=True, _nrt=False, error_model="numpy", no_cfunc_wrapper=True)
_VECTOR, _FUSED = ir.VectorType(ir.DoubleType(), LANES), ("contract",)


def aligned(rows: int) -> Floats:
    """Return zeros, (rows, 8), with no row across two cache lines."""
    spare = np.zeros((rows + 1) * LANES)
    skip = -spare.ctypes.data // spare.itemsize % LANES
    return spare[skip : skip + rows * LANES].reshape(rows, LANES)


class _Vector(types.Type):  # type: ignore[misc]
    pass


register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))
_vector = _Vector("vector")


def _row(array: Any, *_: Any) -> Any:
    return _vector if array.ndim == 2 else types.float64


def _block(array: Any, *_: Any) -> Any:
    return types.UniTuple(_vector, LANES if array.ndim == 2 else 1)


def _primitive(returns: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Make a function that emits LLVM code callable from kernels, without its first argument.

    Arrays arrive as pointers to their rows, and blocks as lists of vectors.
    """

    def register(emit: Callable[..., Any]) -> Any:
        def typer(*kinds: Any) -> Any:
            return returns(*kinds)

        def lower(context: Any, code: Any, call: Any, values: Any) -> Any:
            def unpacked(kind: Any, value: Any) -> Any:
                if isinstance(kind, types.Array):
                    data = context.make_array(kind)(context, code, value).data
                    return code.bitcast(data, context.get_value_type(_row(kind)).as_pointer())
                if isinstance(kind, types.Integer):
                    return context.cast(code, value, kind, types.int64)
                is_block = isinstance(kind, types.UniTuple)
                return cgutils.unpack_tuple(code, value) if is_block else value

            result = emit(code, *map(unpacked, call.args, values))
            return cgutils.pack_array(code, result) if isinstance(result, list) else result

        parameters = list(signature(emit).parameters.values())[1:]
        typer.__signature__ = signature(emit).replace(parameters=parameters)  # type: ignore[attr-defined]
        type_callable(emit)(lambda context: typer)
        lower_builtin(emit, *[types.Any] * len(parameters))(lower)
        return emit

    return register


def _int(value: int) -> Any:
    return ir.Constant(ir.IntType(64), value)


def _holds_vectors(array: Any) -> bool:
    return bool(array.type.pointee == _VECTOR)


def _splat(code: Any, value: Any) -> Any:
    if value.type == _VECTOR:
        return value
    first = code.insert_element(_VECTOR(None), value, _int(0))
    return code.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _splats(code: Any, weights: Any, row: Any) -> list[Any]:
    floats = code.bitcast(code.gep(weights, [row]), ir.DoubleType().as_pointer())
    return [_splat(code, code.load(code.gep(floats, [_int(k)]))) for k in range(LANES)]


def _block_places(code: Any, array: Any, row: Any) -> list[Any]:
    first = code.bitcast(code.gep(array, [row]), _VECTOR.as_pointer())
    return [code.gep(first, [_int(k)]) for k in range(LANES if _holds_vectors(array) else 1)]


def _column_places(code: Any, flat: Any, first: Any, stride: Any, count: Any) -> list[Any]:
    last = code.sub(count, _int(1))
    rows = [code.select(code.icmp_signed("<", last, _int(k)), last, _int(k)) for k in range(LANES)]
    return [code.gep(flat, [code.add(first, code.mul(row, stride))]) for row in rows]


@_primitive(_row)
def get(code: Any, array: Any, row: Any) -> Any:
    return code.load(code.gep(array, [row]), align=8)


@_primitive(lambda *_: types.none)
def put(code: Any, array: Any, row: Any, value: Any) -> None:
    code.store(value, code.gep(array, [row]), align=8)


@_primitive(_block)
def zero_block(code: Any, like: Any) -> Any:
    return [_VECTOR(None)] * (LANES if _holds_vectors(like) else 1)


@_primitive(_block)
def get_block(code: Any, array: Any, row: Any) -> Any:
    return [code.load(place, align=8) for place in _block_places(code, array, row)]


@_primitive(lambda *_: types.none)
def put_block(code: Any, array: Any, row: Any, block: Any) -> None:
    for place, vector in zip(_block_places(code, array, row), block, strict=True):
        code.store(vector, place, align=8)


@_primitive(lambda *_: _vector)
def get_strided(code: Any, flat: Any, first: Any, stride: Any, count: Any) -> Any:
    """Return `flat[first::stride][:count]`; the last value fills any spare lanes."""
    vector = _VECTOR(None)
    for k, place in enumerate(_column_places(code, flat, first, stride, count)):
        vector = code.insert_element(vector, code.load(place), _int(k))
    return vector


@_primitive(lambda *_: types.none)
def put_strided(code: Any, flat: Any, first: Any, stride: Any, count: Any, vector: Any) -> None:
    for k, place in reversed(list(enumerate(_column_places(code, flat, first, stride, count)))):
        code.store(code.extract_element(vector, _int(k)), place)


@_primitive(lambda weights, row, block: _vector if len(block) > 1 else types.float64)
def dot(code: Any, weights: Any, row: Any, block: Any) -> Any:
    """Return `weights[row] @ block`."""
    if len(block) > 1:
        terms = map(lambda a, b: code.fmul(a, b, flags=_FUSED), _splats(code, weights, row), block)
        return reduce(lambda a, b: code.fadd(a, b, flags=_FUSED), terms)
    kind = ir.FunctionType(ir.DoubleType(), [ir.DoubleType(), _VECTOR])
    total = cgutils.get_or_insert_function(code.module, kind, "llvm.vector.reduce.fadd.v8f64")
    terms = code.fmul(get(code, weights, row), block[0])
    return code.call(total, [ir.DoubleType()(-0.0), terms], fastmath=("reassoc",))


@_primitive(lambda block, *_: block)
def add_outer(code: Any, block: Any, weights: Any, row: Any, value: Any) -> Any:
    """Return `block + outer(weights[row], value)`."""
    if len(block) == 1:  # not fused: a lone sum waits on each addition, and plain ones are quicker
        return [code.fadd(block[0], code.fmul(get(code, weights, row), _splat(code, value)))]
    terms = [code.fmul(weight, value, flags=_FUSED) for weight in _splats(code, weights, row)]
    return [code.fadd(a, b, flags=_FUSED) for a, b in zip(block, terms, strict=True)]


def _arithmetic(operation: Any, instruction: str) -> None:
    def lower(context: Any, code: Any, call: Any, values: Any) -> Any:
        return getattr(code, instruction)(*(_splat(code, v) for v in values), flags=_FUSED)

    type_callable(operation)(lambda context: lambda a, b: _vector if b == _vector else None)
    for left in (_Vector, types.float64):
        lower_builtin(operation, left, _Vector)(lower)


_arithmetic(operator.add, "fadd")
_arithmetic(operator.sub, "fsub")
_arithmetic(operator.mul, "fmul")
