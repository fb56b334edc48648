"""The number syntax shared by every kind of file. The decimal mark is inferred per column."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gfbacktest.data.importers.cells import MISSING, SPACES, match_cells, normalize_unicode
from gfbacktest.data.importers.headers import CURRENCY

_UNIT = rf"(?:[a-z]{{0,2}}\p{{Sc}}|(?:{CURRENCY})\.?|%)"
_SIGN = rf"[-+\x{{2212}}({SPACES}]*"
_DIGIT = r"\d\x{FF10}-\x{FF19}"
_MAGNITUDE = rf"[.,]?[{_DIGIT}][{_DIGIT}{SPACES}.,'\x{{2019}}\x{{FF0E}}]*(?:e[-+]?\d+)?"
# A cell that is intended as a number, whether or not it is valid.
NUMBER_LIKE = rf"{_SIGN}{_UNIT}?{_SIGN}{_MAGNITUDE}\S{{0,3}}"
# The last mark may start the decimals or separate thousands.
AMBIGUOUS_NUMBER = r".*[.,]\d{3}"
# By decimal mark: ungrouped digits, or groups of three (or of two, as in India).
_VALID_NUMBER = {
    mark: rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{separator}' ]\d{{2,3}})*[{separator}' ]\d{{3}})"
    rf"(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?"
    for mark, separator in (".,", ",.")
}


def parse_plain_numbers(cells: pa.Array, has_decimal_point: bool) -> np.ndarray | None:
    """Fast path: cast finite numbers whose points cannot be thousands separators, else None."""
    is_empty = pc.equal(cells, "")
    try:
        values = (pc.if_else(is_empty, None, cells) if is_empty.true_count else cells).cast("f8")
    except pa.ArrowInvalid:
        return None
    if not pc.all(pc.is_finite(values)).as_py():
        return None
    # One cell with other than three decimals is proof, and the first 100 usually contain one.
    for sample in () if has_decimal_point else (cells[:100], cells):
        positions = pc.find_substring(sample, ".").to_numpy()
        decimal_counts = (pc.binary_length(sample).to_numpy() - positions - 1)[positions >= 0]
        if (decimal_counts != 3).any():
            break
        if sample is cells and len(decimal_counts):
            return None
    return values.to_numpy(zero_copy_only=False)


def strip_units(cells: pa.Array) -> pa.Array:
    """Remove currencies and percent signs, normalise the sign, and empty the missing cells."""
    cells = pc.if_else(match_cells(cells, MISSING), "", normalize_unicode(cells))
    cells = pc.replace_substring(pc.replace_substring(cells, "\u2212", "-"), "\u2019", "'")
    cells = pc.replace_substring_regex(cells, r"^\((.*)\)$|^(.*\d) ?-$", r"-\1\2")
    return pc.replace_substring_regex(cells, rf"(?i)^([-+]?)\s*{_UNIT}\s*|\s*{_UNIT}$", r"\1")


def is_valid_number(stripped: pa.Array, decimal_mark: str) -> np.ndarray:
    """Return a mask of the cells that are empty or valid with `decimal_mark`."""
    return match_cells(stripped, f"|{_VALID_NUMBER[decimal_mark]}")


def infer_decimal_mark(stripped: pa.Array) -> str | None:
    """Return the decimal mark that makes more cells valid, or None in a tie."""
    point_count, comma_count = (is_valid_number(stripped, mark).sum() for mark in ".,")
    return None if point_count == comma_count else "." if point_count > comma_count else ","


def convert_numbers(stripped: pa.Array, decimal_mark: str, is_valid: np.ndarray) -> np.ndarray:
    """Convert to floats, with NaN for the cells that are empty or not `is_valid`."""
    separators = "[,' ]" if decimal_mark == "." else "[.' ]"
    digits = pc.replace_substring_regex(pc.if_else(is_valid, stripped, ""), separators, "")
    digits = pc.if_else(pc.equal(digits, ""), None, pc.replace_substring(digits, ",", "."))
    return digits.cast(pa.float64()).to_numpy(zero_copy_only=False)
