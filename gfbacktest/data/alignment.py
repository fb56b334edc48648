"""Aligns a dataset to the targets' calendar, with each value on the row where it became known."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from gfbacktest.data import quality
from gfbacktest.data.calendar.schedule import Calendar, infer_periods_per_year
from gfbacktest.data.calendar.sessions import to_iso_date
from gfbacktest.data.currency import (
    FX_REMEDY,
    compute_ticker_fx,
    find_convertible,
    select_base_currency,
    split_subunit,
)
from gfbacktest.data.custom_fields import align_custom_field
from gfbacktest.data.dataset import Dataset
from gfbacktest.data.instrument_table import build_instrument_table
from gfbacktest.data.market import Market, MarketFields, compute_returns
from gfbacktest.data.membership import check_survivorship, mask_members, select_rows
from gfbacktest.data.row_maps import (
    RowMap,
    align_field,
    align_fx_rates,
    compute_last_known_rows,
    find_first_lagged_rows,
    has_same_rows,
    map_traded_rows,
    mask_late_closes,
    merge_equal_groups,
    share_known_rows,
)
from gfbacktest.data.timing import TimedSeries, Timeline
from gfbacktest.diagnostics import Diagnostic
from gfbacktest.errors import UserError, format_option, make_unknown_name_error


@dataclass(frozen=True)
class MarketView:
    """The market as it is known when `targets` close.

    Attributes:
        later_targets: The run's other targets, if they close later.
        first_lagged_rows: For each series whose exchange is inferred early in the run, the row
            from which it is lagged.
        last_known_rows: For each later target with slow bars, and each row, the last row whose
            values of that target are all known.
    """

    market: Market
    targets: list[str]
    later_targets: list[str] = field(default_factory=list)
    first_lagged_rows: dict[str, int] = field(default_factory=dict)
    last_known_rows: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class Alignment:
    """`market` has each traded ticker on its own dates: it is for accounting, not for decisions.

    `views` has one entry for each close time among the traded tickers. All have the same rows.
    """

    market: Market
    views: list[MarketView]
    diagnostics: list[Diagnostic]
    close_time_count: int = 1  # among the traded tickers, even if they decide together


def align_dataset(
    dataset: Dataset,
    targets: list[str],
    universe: list[str],
    traded: list[str] | None = None,
    members: str | None = None,
    decide_together: bool = False,
    check_universe: bool = True,
    base_currency: str | None = None,
) -> Alignment:
    """Align `dataset` to the days on which any of `targets` closed.

    Args:
        traded: Every ticker that a strategy may hold; by default `targets`.
        members: The name of an index in `dataset.members`.
        decide_together: All traded tickers decide once, at the last of their closes.
        check_universe: Report diagnostics for `universe` as well as for `traded`.
        base_currency: By default, the currency that `targets` have in common.
    """
    traded = traded or targets
    used = list(dict.fromkeys(universe + traded))
    if members is not None and members not in dataset.members:
        error = make_unknown_name_error("index", members, dataset.members)
        raise UserError(f"{error} Import its members with --kind members.")
    dates = select_rows(dataset.close[targets], dataset.members[members] if members else None)
    instruments = build_instrument_table(dataset.instruments, dataset.close.columns)
    base_currency = _select_base_currency(dataset, targets, traded, base_currency)
    has_fx = base_currency and (instruments["currency"].dropna() != base_currency).any()
    timeline = Timeline(dataset, dates, used, decide_together)
    traded_rows = map_traded_rows(timeline, traded)
    time_groups = list(timeline.group_by_close_time(traded))
    row_maps = [
        {s: rows for s in timeline.series if (rows := group.compute_known_rows(s)) is not None}
        for group in time_groups
    ]
    groups = merge_equal_groups(timeline, time_groups, row_maps, traded_rows)
    close_time_count = len(groups)
    if decide_together and close_time_count > 1:
        share_known_rows(timeline, row_maps)
        groups = merge_equal_groups(timeline, time_groups, row_maps, traded_rows)
    exchanges = {dataset.get_instrument(name).exchange for name in targets}
    calendar = Calendar(exchanges.pop() if len(exchanges) == 1 else None)
    periods = infer_periods_per_year(dates[:60])

    def build_market(row_map: RowMap) -> Market:
        def build_field(name: str) -> pd.DataFrame:
            if name == "returns":
                return compute_returns(fields["close"])
            if name == "members":
                return mask_members(dataset.members[str(members)], dates, dataset.close.columns)
            if name == "fx":
                rates = align_fx_rates(dataset, timeline, dates, row_map)
                return compute_ticker_fx(rates, instruments["currency"], str(base_currency))
            if name in dataset.custom_fields:
                data, is_late = dataset.custom_fields[name], mask_late_closes(timeline, row_map)
                return align_custom_field(data, dates, instruments.index, is_late)
            frame = align_field(dataset, name, dates, row_map)
            if name == "back_adjusted":
                # As given, its distance from the price is the sum of all later roll gaps.
                source = dataset.unsliced.fields
                return frame + (source["price"] - source[name]).bfill().iloc[0]
            return frame

        names = [*dataset.fields, "returns", "rates", "indicators", *["members"] * bool(members)]
        names += [*["fx"] * bool(has_fx), *dataset.custom_fields]
        fields = MarketFields(names, build_field)
        return Market(
            fields,
            list(universe),
            list(targets),
            periods,
            calendar,
            instruments=instruments,
            base_currency=base_currency,
            custom_field_names=tuple(dataset.custom_fields),
        )

    views, prices = [], timeline.prices
    for tickers, row_map in groups:
        group_targets = [ticker for ticker in traded if ticker in tickers]
        later = [t for t in traded if not has_same_rows(row_map, traded_rows, prices[t], timeline)]
        last_known_rows = {
            ticker: compute_last_known_rows(prices[ticker], row_map, traded_rows, timeline)
            for ticker in later
            if prices[ticker].periods
        }
        lagged = find_first_lagged_rows(timeline, row_map, prices[group_targets[0]].close_time)
        market = build_market(row_map)
        views.append(MarketView(market, group_targets, later, lagged, last_known_rows))
    market = views[0].market
    # Accounts value a holding at the rate of the same date, unless it is stated to come later.
    untimed_fx = {s for s in groups[0][1] if s.kind == "fx" and not (s.close_time or s.periods)}
    if views[0].later_targets or (has_fx and untimed_fx):
        on_own_dates = untimed_fx | {prices[ticker] for ticker in traded}
        untraded_rows = {s: rows for s, rows in groups[0][1].items() if s not in on_own_dates}
        market = build_market(untraded_rows | traded_rows)

    checked = used if check_universe else traded
    diagnostics = quality.check_prices(dataset.close[checked], dataset.instruments)
    diagnostics += _report_assumed_lags(timeline, groups, checked)
    if members is not None:
        former = market.members.columns[~market.members.iloc[-1]]
        diagnostics = [
            diagnostic
            for diagnostic in diagnostics
            if diagnostic.code != "data.early_end" or diagnostic.subject not in former
        ]
        diagnostics += check_survivorship(dataset.unsliced, members, dates)
    return Alignment(market, views, quality.summarize_by_code(diagnostics), close_time_count)


def _select_base_currency(
    dataset: Dataset, targets: list[str], traded: list[str], stated: str | None
) -> str | None:
    """Return the base currency, and check that stored rates connect each traded ticker to it."""
    codes = {ticker: dataset.get_instrument(ticker).currency for ticker in (*targets, *traded)}
    base = select_base_currency(stated, map(codes.get, targets))
    if not (base := base or select_base_currency(None, codes.values())):
        return None
    convertible = find_convertible(dataset.fx.columns, base)
    for ticker, code in codes.items():
        if code and (currency := split_subunit(code)[0]) not in convertible:
            pair = currency + base
            remedy = f"Pass `fx=` with a column such as {pair}"
            if dataset.is_stored:
                remedy = FX_REMEDY.format(pair=pair)
                remedy += f", or run `gfbacktest data fetch {pair} --kind fx`"
            cause = f"{ticker} is quoted in {currency}, which has no rate in {base}"
            raise UserError(f"{cause}. {remedy}.")
    return base


def _report_assumed_lags(
    timeline: Timeline, groups: list[tuple[set[str], RowMap]], tickers: list[str]
) -> list[Diagnostic]:
    """Report the prices that are read after their dates because of an assumption."""
    _, largest_row_map = max(groups, key=lambda group: len(group[0]))

    def find_lagged_days(series: TimedSeries, row_map: RowMap) -> np.ndarray:
        if (rows := row_map.get(series)) is None:
            return series.days[:0]
        is_lagged = (rows > timeline.days.searchsorted(series.days)) & (rows < len(timeline.days))
        is_lagged &= series.days >= timeline.days[0]
        if series.periods:
            is_lagged &= series.publication_days > series.days
        return series.days[is_lagged]

    diagnostics = []
    for series in (timeline.prices[name] for name in tickers):
        if series.periods and any(len(find_lagged_days(series, rows)) for _, rows in groups):
            diagnostics.append(quality.make_diagnostic("period_start_bars", series.name))
        elif not series.close_time and len(days := find_lagged_days(series, largest_row_map)):
            date, option = to_iso_date(days[0]), format_option("closes")
            diagnostics.append(
                quality.make_diagnostic("other_exchange", series.name, date=date, option=option)
            )
    return diagnostics
