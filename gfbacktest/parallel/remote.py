"""Transfers a call to another process."""

import functools
import pickle
import threading
from collections.abc import Callable
from typing import Any

import cloudpickle

from gfbacktest.errors import (
    UserError,
    describe_exception,
    format_option,
    is_flag_syntax,
    use_flag_syntax,
)
from gfbacktest.introspection.hashing import hash_environment, hash_source

# Fits seed the global generators and audits swap variables, while Dask workers have threads.
_CALL_LOCK = threading.RLock()


class TransferError(UserError):
    """A call cannot be pickled, or a worker cannot load it."""


def call_exclusively(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` while no other batch runs in this process."""
    with _CALL_LOCK:
        return function(*arguments)


def pickle_value(label: str, value: object) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        raise TransferError(
            f"{label} cannot be sent to a worker ({describe_exception(error)}). "
            f"Run it without {format_option('cluster')}."
        ) from error


def make_remote_call(
    label: str, pickled_function: bytes, arguments: tuple[Any, ...]
) -> Callable[[], Any]:
    """Return a call that holds only strings and bytes, so that any worker can receive it."""
    pickles = pickled_function, pickle_value(label, arguments)
    return functools.partial(_call_pickled, label, _hash_installation(), is_flag_syntax(), pickles)


def _call_pickled(
    label: str, installation_hash: str, uses_flags: bool, pickles: tuple[bytes, bytes]
) -> Any:
    if installation_hash != _hash_installation():
        raise TransferError(
            "A worker has other versions of gfbacktest, Python or their libraries than this "
            "process, so its results would differ. Install the same versions everywhere."
        )
    try:
        function, arguments = map(pickle.loads, pickles)
    except Exception as error:
        raise TransferError(
            f"{label} cannot be loaded by a worker ({describe_exception(error)}). "
            "Install what it needs there."
        ) from error
    with use_flag_syntax(uses_flags):
        return call_exclusively(function, *arguments)


def _hash_installation() -> str:
    return hash_environment() + hash_source(".")
