"""Numba decorators with the project's compile options, and the array types that kernels exchange."""

import hashlib
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.extending import register_jitable
from numpy.typing import NDArray

Float32Array = NDArray[np.float32]
UInt8Array = NDArray[np.uint8]
Array = NDArray[Any]

_FunctionT = TypeVar("_FunctionT", bound=Callable[..., Any])


def kernel(function: _FunctionT) -> _FunctionT:
    """Compile `function` with Numba, with a disk cache, without the GIL, and with fast math for vectorisation.

    Loops vectorise when they index one-dimensional slices from zero, since any other index might be negative.
    Avoid array expressions: each takes longer to compile than dozens of lines of explicit loops.
    """
    dispatcher = numba.njit(nogil=True, fastmath=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    dispatcher._cache = _DependencyAwareCache(function)
    return cast(_FunctionT, dispatcher)


def jitable(function: _FunctionT) -> _FunctionT:
    """Make `function` callable from kernels. It remains plain Python for all other callers."""
    return cast(_FunctionT, register_jitable(function))


class _DependencyAwareCache(FunctionCache):  # type: ignore[misc]
    """Disk cache whose key includes the callees and global constants that are compiled into `function`.

    Numba's `cache=True` checks only the kernel's own file, so it loads stale code after an edit to another file. The
    public extension point, `NUMBA_CACHE_LOCATOR_CLASSES`, applies to the whole process and is evaluated at decoration
    time, before callees further down the module exist. This class therefore depends on two private names,
    `Dispatcher._cache` and `Cache._index_key`. tests/vision/test_kernel.py fails if an upgrade changes either.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._kernel_function = function

    def load_overload(self, *arguments: object) -> object:
        """Return the cached code, or None if there is none or its index names a class that has been renamed."""
        try:
            return super().load_overload(*arguments)
        except (AttributeError, ImportError):
            self.flush()
            return None

    def _index_key(self, *arguments: object) -> object:
        fingerprint = _compute_fingerprint(self._kernel_function, set())
        return super()._index_key(*arguments), hashlib.sha256(fingerprint.encode()).hexdigest()


def _compute_fingerprint(value: Any, visited_functions: set[FunctionType]) -> str:
    """Return a string that identifies `value`: a constant, or a function's bytecode and, recursively, its globals."""
    function = getattr(value, "py_func", value)
    if isinstance(function, FunctionType) and function not in visited_functions:
        visited_functions.add(function)
        code = function.__code__
        value = code.co_code, code.co_names, code.co_consts, *_find_dependencies(function)
    if isinstance(value, tuple):
        return ",".join(_compute_fingerprint(element, visited_functions) for element in value)
    if isinstance(value, np.ndarray):
        return value.tobytes().hex()
    return repr(value) if isinstance(value, int | float | str | bytes) else ""


def _find_dependencies(function: FunctionType) -> list[object]:
    """Return the globals that `function` references, and the attributes that it may read from non-NumPy modules."""
    names = function.__code__.co_names
    global_values = [function.__globals__[name] for name in names if name in function.__globals__]
    namespaces = [vars(value) for value in global_values if isinstance(value, ModuleType) and value is not np]
    return global_values + [namespace[name] for namespace in namespaces for name in names if name in namespace]
