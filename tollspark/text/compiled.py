"""Compiling with numba, and the hash functions that the kernels share."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])

HASH_START = np.uint64(0xCBF29CE484222325)
_HASH_PRIME = np.uint64(0x100000001B3)
_MIX_PRIME = np.uint64(0xFF51AFD7ED558CCD)


def compiled(function: Function) -> Function:
    """Compile on first use, release the GIL, and keep the machine code on disk where that is possible."""
    try:
        return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))
    except RuntimeError:  # In a container, both the package's folder and the home folder may be read-only.
        if numba.config.CACHE_DIR or not (folder := _private_folder()):  # type: ignore[attr-defined]
            return cast(Function, numba.njit(nogil=True, error_model="numpy")(function))
        numba.config.CACHE_DIR = folder  # type: ignore[attr-defined]
        return compiled(function)


def _private_folder() -> str | None:
    """A temporary folder that this user's workers share. Numba runs what it finds there, so nobody else may write."""
    try:
        folder = Path(tempfile.gettempdir(), f"tollspark-kernels-{os.getuid()}")
        folder.mkdir(0o700, exist_ok=True)
        status = folder.lstat()
    except (OSError, AttributeError):
        return None
    return str(folder) if status.st_uid == os.getuid() and not status.st_mode & 0o077 else None


@compiled
def extend_hash(state: np.uint64, value: Any) -> np.uint64:
    """The hash `state` after it takes in one more integer, by one step of FNV-1a."""
    return (state ^ np.uint64(value)) * _HASH_PRIME


@compiled
def mix(state: np.uint64) -> np.uint64:
    """Spread a hash over all its bits, so that any of them can index a table."""
    state = (state ^ (state >> np.uint64(33))) * _MIX_PRIME
    return state ^ (state >> np.uint64(33))


@intrinsic
def _registers(_typing: Any, sized: Any) -> Any:
    """As many floats as a tuple has items. Unlike an array, the compiler can keep them out of memory."""

    def allocate(context: Any, builder: Any, _signature: Any, _arguments: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_data_type(numba.float32), size=len(sized))

    return numba.types.CPointer(numba.float32)(sized), allocate


@intrinsic
def _prefetch(_typing: Any, array: Any, index: Any) -> Any:
    """Start loading an item of a contiguous array. It is only a hint, so the index may be out of range."""

    def hint(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address, number = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t), cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [address.type, number, number, number])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, number(0), number(3), number(1)])

    return numba.void(array, numba.int64), hint


@intrinsic
def _add_scaled(_typing: Any, to: Any, to_start: Any, source: Any, start: Any, factor: Any, sized: Any) -> Any:
    """`to[to_start + k] += factor * source[start + k]` for each k of a tuple, as one vector operation on float32."""

    def add(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), len(sized))

        def address(place: int) -> Any:
            kind, data = signature.args[place], arguments[place]
            data = (
                context.make_array(kind)(context, builder, data).data if isinstance(kind, numba.types.Array) else data
            )
            return builder.bitcast(builder.gep(data, [arguments[place + 1]]), vector.as_pointer())

        factors = ir.Constant(vector, None)
        for lane in range(len(sized)):
            factors = builder.insert_element(factors, arguments[4], cgutils.int32_t(lane))
        scaled = builder.fmul(factors, builder.load(address(2), align=4))
        builder.store(builder.fadd(builder.load(address(0), align=4), scaled), address(0), align=4)

    if to.dtype != numba.float32 or source.dtype != numba.float32:
        return None
    return numba.void(to, numba.uint64, source, numba.uint64, numba.float32, sized), add


# Callers leave out an intrinsic's first argument, which a type checker cannot know.
registers: Any = _registers
prefetch: Any = _prefetch
add_scaled: Any = _add_scaled
