"""The factor screen on frames."""

from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any

from gfbacktest.api.backtesting import PROGRESS_DELAY_SECONDS, Prices, build_backtest, emit_warnings
from gfbacktest.api.options import DATA_KEYWORDS, shorten_tracebacks
from gfbacktest.api.result import PathInput
from gfbacktest.errors import make_unknown_name_error
from gfbacktest.progress import show_progress
from gfbacktest.report.screen import describe_screen, render_screen, save_screen, write_screen_page
from gfbacktest.results import BUY_AND_HOLD
from gfbacktest.results.output import check_destination, check_page_destination
from gfbacktest.screening import SCREEN_OPTIONS
from gfbacktest.screening.panel import Features, build_panel
from gfbacktest.screening.tables import ScreenTables, parse_horizons


class Screen(ScreenTables):
    """What `screen_factors` returns. Returns and spreads are fractions, over one horizon.

    Attributes:
        summary: A row for each factor and horizon, the strongest factor first: `ic` and `rank_ic`
            with `_low` and `_high`, `t_statistic`, `p_value`, `significant`, `spread`,
            `spread_t_statistic`, `turnover`, `net_spread`, `within_group_rank_ic`,
            `incremental_rank_ic`, `incremental_t_statistic` and `cluster`.
        correlations: Factor x factor: the mean daily rank correlation, ordered by cluster.
        by_delay: The rank IC with a one-row return, by factor and delay.
        by_year: The rank IC by factor, horizon and year.
        by_group: The rank IC by factor, horizon and group.
        quantile_returns: Each quintile's return less the mean, by factor and horizon.
        daily_rank_ic: Date x (factor, horizon).

    Example:
        >>> screen = gf.screen_factors(prices, lambda market: {"day": market.returns})
        >>> screen.by_delay.loc["day"].index.tolist()
        [0, 1, 2, 5, 10, 21]
    """

    def __repr__(self) -> str:
        return render_screen(self)

    def _repr_html_(self) -> str:
        table = self.summary.head(30).to_html(float_format="{:.4f}".format)
        return f"<p>{escape(describe_screen(self))}</p>{table}"

    def report(self, path: PathInput) -> Path:
        """Writes the page, and returns its path.

        Args:
            path: The HTML file.
        """
        check_page_destination(Path(path))
        write_screen_page(self, Path(path))
        return Path(path)

    def save(self, directory: PathInput) -> Path:
        """Writes the tables as CSV files and the page, and returns the directory.

        Args:
            directory: A new directory, or that of an earlier screen.
        """
        save_screen(self, Path(directory))
        return Path(directory)


@shorten_tracebacks
def screen_factors(
    prices: Prices,
    features: Features = None,
    horizons: int | Sequence[int] = (1, 5, 21),
    group: str | None = None,
    **options: Any,
) -> Screen:
    """Measures how well each factor ranks the assets' later returns. The factors are audited.

    Args:
        prices: As for `backtest`.
        features: `features(market)` returns a dict with a date x asset frame for each factor. It
            may be a plugin's path. By default, `compute_ohlcv_features`.
        horizons: The numbers of rows that the returns span.
        group: A group of `instruments`. By default "sector", or else the first.
        options: `target` (by default all tickers), `lag`, `start`, `end`, `cost_bps`, `audit`,
            `base_currency`, `no_cache`, `out`, `workspace`, and the data keywords of `backtest`.

    Example:
        >>> def features(market):
        ...     return {"week": market.close.pct_change(5), "month": market.close.pct_change(21)}
        >>> screen = gf.screen_factors(prices, features, horizons=(1, 5), lag=1)
        >>> screen.summary["significant"].tolist()
        [False, False, False, False]
    """
    keywords = {*SCREEN_OPTIONS, *DATA_KEYWORDS, "workspace"}
    for name in options.keys() - keywords:
        raise make_unknown_name_error("setting of a screen", name, keywords)
    horizons, job = parse_horizons(horizons), build_backtest(prices, BUY_AND_HOLD, options)
    if job.settings.out:
        check_destination(job.settings.out, "screen")
    workspace = Path(options.get("workspace") or ".")
    panel = build_panel(job.dataset, features, job.settings, group, workspace, job.storage)
    with show_progress(PROGRESS_DELAY_SECONDS) as progress:
        screen = Screen.from_panel(panel, horizons, progress)
    emit_warnings(screen.diagnostics)
    if job.settings.out:
        screen.save(job.settings.out)
    return screen
