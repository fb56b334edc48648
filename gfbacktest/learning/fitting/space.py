"""Search ranges of hyperparameters."""

import math
from dataclasses import dataclass
from typing import Any

from gfbacktest.errors import UserError


@dataclass(frozen=True)
class Uniform:
    """A real number from `low` to `high`.

    Args:
        low: The lower bound.
        high: The upper bound.

    Example:
        >>> {"l1_ratio": gf.Uniform(0, 1)}
        {'l1_ratio': Uniform(low=0, high=1)}
    """

    low: float
    high: float

    def __post_init__(self) -> None:
        if not -math.inf < self.low <= self.high < math.inf:
            raise UserError(
                f"{self} is not a valid range: low and high must be finite, low <= high."
            )

    def suggest(self, trial: Any, name: str) -> Any:
        return trial.suggest_float(name, self.low, self.high)


class Log(Uniform):
    """A positive number from `low` to `high`, uniform on a log scale.

    Args:
        low: The lower bound, above zero.
        high: The upper bound.

    Example:
        >>> {"alpha": gf.Log(0.01, 100)}
        {'alpha': Log(low=0.01, high=100)}
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.low <= 0:
            raise UserError(f"{self} must start above zero; use Uniform to include zero.")

    def suggest(self, trial: Any, name: str) -> Any:
        return trial.suggest_float(name, self.low, self.high, log=True)


class Int(Uniform):
    """An integer from `low` to `high`, both included.

    Args:
        low: The lower bound.
        high: The upper bound.

    Example:
        >>> {"max_depth": gf.Int(2, 6)}
        {'max_depth': Int(low=2, high=6)}
    """

    def suggest(self, trial: Any, name: str) -> Any:
        return trial.suggest_int(name, self.low, self.high)


@dataclass(frozen=True, init=False)
class Choice:
    """One of the given values, which may be any objects.

    Args:
        options: The values, one by one or as a list.

    Example:
        >>> gf.Choice(2, 4) == gf.Choice([2, 4])
        True
    """

    options: tuple[Any, ...]

    def __init__(self, *options: Any) -> None:
        if len(options) == 1 and isinstance(options[0], list | tuple | range):
            options = tuple(options[0])
        if not options:
            raise UserError("Choice needs at least one option.")
        object.__setattr__(self, "options", options)

    def suggest(self, trial: Any, name: str) -> Any:
        return self.options[trial.suggest_categorical(name, range(len(self.options)))]


Space = dict[str, Uniform | Choice]
