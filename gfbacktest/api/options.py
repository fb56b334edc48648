"""The keywords of the functions that backtest: the options of `Settings`, and data."""

import functools
import inspect
from collections.abc import Callable

from gfbacktest.config import OPTIONS
from gfbacktest.data.importers.frames import build_dataset
from gfbacktest.errors import UserError, is_user_source

DATA_KEYWORDS = tuple(inspect.signature(build_dataset).parameters)[2:]  # after prices and rates
KEYWORD_DEFAULTS = {
    **{name: option.default for name, option in OPTIONS.items() if name != "strategies"},
    **dict.fromkeys([*DATA_KEYWORDS, "workspace"]),
    "cost_models": (),
}


def shorten_tracebacks[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Raise the function's `UserError`s without the frames of this package."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except UserError as error:
            raise error.with_traceback(None) from _find_user_cause(error)

    return wrapper


def accept_options[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Show `**options` as the keywords that it accepts, and shorten tracebacks."""
    signature, wrapper = inspect.signature(function), shorten_tracebacks(function)
    *parameters, _ = signature.parameters.values()
    parameters += [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
        for name, default in KEYWORD_DEFAULTS.items()
        if name not in signature.parameters
    ]
    vars(wrapper)["__signature__"] = signature.replace(parameters=parameters)
    return wrapper


def _find_user_cause(error: BaseException) -> BaseException | None:
    """Return the innermost cause of `error`, without the frames above the user's own code."""
    if not (cause := error.__cause__):
        return None
    while cause.__cause__:
        cause = cause.__cause__
    frames = cause.__traceback__
    while frames and not is_user_source(frames.tb_frame.f_code.co_filename):
        frames = frames.tb_next
    return cause.with_traceback(frames)
