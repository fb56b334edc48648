"""Colours that colour-blind readers can distinguish, within each group of six."""

from collections.abc import Iterable
from itertools import cycle

from gfbacktest.results import ALWAYS_LONG, BUY_AND_HOLD, CASH

PALETTE = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),  # Okabe and Ito's
    *("#332288", "#cc6677", "#44aa99", "#999933", "#882255", "#88ccee"),  # Paul Tol's, as below
    *("#4477aa", "#ee6677", "#228833", "#ccbb44", "#aa3377", "#66ccee"),
    *("#0077bb", "#ee7733", "#009988", "#ee3377", "#33bbee", "#cc3311"),
)
DARK_GRAY, GRAY, LIGHT_GRAY = "#1c2430", "#5b6675", "#e3e7ec"
BASELINE_COLORS = {  # a comparison of runs can have several of each baseline
    ALWAYS_LONG: (DARK_GRAY, "#6b5138", "#47606b"),
    BUY_AND_HOLD: ("#98a1ad", "#c9b59c", "#bccfd1"),
    CASH: ("#c3cad3",),
}


def assign_colors(names: Iterable[str]) -> list[str]:
    """Return the palette's next colour for each name, or the next grey for a baseline's name."""
    palette = cycle(PALETTE)
    grays = {name: cycle(colors) for name, colors in BASELINE_COLORS.items()}
    return [next(grays.get(name, palette)) for name in names]
