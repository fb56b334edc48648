"""Vectorised predicates on arrays of text cells. Patterns use RE2 syntax."""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pa.string()
# An explicit range, because \p{L} takes milliseconds to compile in each pattern that contains it.
LETTER = r"(?-i:[A-Za-z\x{C0}-\x{1FFF}\x{3040}-\x{D7FF}])"
SPACES = r"\s\x{A0}\x{202F}"
MISSING = r"|[-\x{2013}\x{2014}.?]+|n[./]?[ad]\.?|nan|nat|null|none|nil|<na>|missing|\\n|#\D.*"
TRUE, FALSE = r"1(?:[.,]0*)?|true", r"0(?:[.,]0*)?|false"


def match_cells(cells: pa.Array, pattern: str) -> np.ndarray:
    """Return a mask of the cells that match `pattern` in full, ignoring case."""
    return np.asarray(pc.match_substring_regex(cells, f"(?i)^(?:{pattern})$"))


def is_nonempty(cells: pa.Array) -> np.ndarray:
    return np.asarray(pc.not_equal(cells, ""))


def contains_substring(cells: pa.Array, substring: str) -> bool:
    return bool(pc.any(pc.match_substring(cells, substring)).as_py())


def normalize_unicode(cells: pa.Array) -> pa.Array:
    """Apply NFKC, which maps no-break spaces and full-width characters to ASCII."""
    if pc.all(pc.string_is_ascii(cells)).as_py():
        return cells
    return pa.array([unicodedata.normalize("NFKC", cell) for cell in cells.to_pylist()], cells.type)
