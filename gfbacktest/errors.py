"""Errors that a user can correct. The command line prints them without a traceback."""

import difflib
import functools
import sysconfig
import traceback
from collections.abc import Iterable
from contextvars import ContextVar, Token
from pathlib import Path

CYTHON_SUFFIXES = {".pyx", ".pxd", ".pxi"}

_flag_syntax = ContextVar("flag_syntax", default=False)


class UserError(ValueError):
    """A mistake in the user's data, settings or plugin; the message gives cause and remedy.

    Example:
        >>> try:
        ...     gf.backtest(prices, "laso")
        ... except gf.UserError as error:
        ...     print(str(error)[:46])
        Unknown strategy 'laso'. Did you mean 'lasso'?
    """

    def _render_traceback_(self) -> list[str]:
        """IPython shows these lines instead of a traceback."""
        return [f"{type(self).__name__}: {self}"]


class LookAheadError(UserError):
    """Something dated t changed when only data after t changed.

    Example:
        >>> tomorrow = gf.Strategy(lambda market: market.returns.shift(-1).fillna(0))
        >>> try:
        ...     gf.backtest(prices, tomorrow)
        ... except gf.LookAheadError:
        ...     print("stopped")
        stopped
    """


def use_flag_syntax(enabled: bool = True) -> Token[bool]:
    """Make `format_option` spell command-line flags, for the length of a `with` block."""
    return _flag_syntax.set(enabled)


def is_flag_syntax() -> bool:
    return _flag_syntax.get()


def format_option(name: str, value: object = None) -> str:
    """Spell an option as its caller types it: `--fill open`, or `fill="open"` from Python."""
    if is_flag_syntax():
        flag = "--" + name.replace("_", "-")
        return flag if value is None or value is True else f"{flag} {value}"
    if value is None:
        return f"`{name}`"
    return f'{name}="{value}"' if isinstance(value, str) else f"{name}={value}"


def make_unknown_name_error(
    kind: str, name: str, known: Iterable[str], max_listed_count: int = 30
) -> UserError:
    """Return the error for a `name` that is not in `known`, suggesting the closest match."""
    by_folded = {choice.casefold(): choice for choice in sorted(known)}
    message = f"Unknown {kind} {name!r}."
    if nearest := difflib.get_close_matches(name.casefold(), by_folded, n=1):
        message += f" Did you mean {by_folded[nearest[0]]!r}?"
    if 0 < len(by_folded) <= max_listed_count:
        message += f" Choose from: {', '.join(by_folded.values())}."
    return UserError(message)


def describe_exception(error: BaseException) -> str:
    """Format `error` on one line, with its innermost frame in the user's own code."""
    frames = traceback.extract_tb(error.__traceback__)
    user_frames = [frame for frame in frames if is_user_source(frame.filename)]
    location = (
        f" ({user_frames[-1].filename}, line {user_frames[-1].lineno})" if user_frames else ""
    )
    prefix = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
    return f"{prefix}{' '.join(str(error).split())}{location}"


@functools.cache
def is_user_source(filename: str) -> bool:
    """Whether a file is outside the standard library, installed packages and this package."""
    path = Path(filename).resolve()
    is_installed = bool({"site-packages", "dist-packages"} & set(path.parts))
    is_compiled = filename.startswith(("<frozen", "<string>")) or path.suffix in CYTHON_SUFFIXES
    libraries = Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parent
    return not (is_installed or is_compiled or any(map(path.is_relative_to, libraries)))
