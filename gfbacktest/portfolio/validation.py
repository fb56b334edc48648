"""The check of numeric arguments that sizing steps and limits share."""

import math
from numbers import Real
from typing import Any

from gfbacktest.errors import UserError


def validate_positive(owner: str, upper: float = math.inf, /, **values: Any) -> None:
    """Raise UserError unless each of `values` is None, or a number between 0 and `upper`."""
    for name, value in values.items():
        if value is None:
            continue
        if not isinstance(value, Real):  # as when `gf.cap` itself is used as a step
            raise UserError(f"{name} of {owner} must be a number, as in gf.{owner}(1).")
        if not 0 < float(value) < upper:
            bound = f" and below {upper:g}; 0.1 means 10%" if upper < math.inf else ""
            raise UserError(
                f"{name} of {owner} cannot be {value}: give a number above zero{bound}."
            )
