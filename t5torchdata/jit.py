"""The numba decorator that every kernel uses."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use, and cache beside the source or else in the user's cache folder."""
    try:
        return cast(Function, numba.njit(function, cache=True, nogil=True))
    except RuntimeError:  # Neither folder is writable.
        return cast(Function, numba.njit(function, nogil=True))
