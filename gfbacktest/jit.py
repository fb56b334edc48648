"""Compilation of numerical kernels with numba."""

from collections.abc import Callable
from typing import Any

import numba


def compile_kernel[**P, R](
    signature: Any = None, **options: Any
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Return a `numba.njit` decorator that caches machine code where a directory is writable."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        try:
            return numba.njit(signature, cache=True, nogil=True, **options)(function)
        except RuntimeError:  # neither the package directory nor the user's cache is writable
            return numba.njit(signature, nogil=True, **options)(function)

    return decorate
