"""When a value is known: a seeded property test, and the cases that once leaked."""

from functools import cache
from pathlib import Path

import exchange_calendars
import numpy as np
import pandas as pd
import pytest

from gfbacktest.data.alignment import align_dataset
from gfbacktest.data.dataset import Dataset
from gfbacktest.data.importers.frames import build_dataset
from gfbacktest.data.instrument import Instrument
from gfbacktest.diagnostics import Severity
from gfbacktest.errors import UserError

CASES = Path(__file__).parents[1] / "cases"
FIRST, LAST = "2015-01-01", "2018-12-31"
CLOSES = {
    "XNYS": "16:00 America/New_York",
    "XLON": "16:30 Europe/London",
    "XETR": "17:30 Europe/Berlin",
    "XTKS": "15:00 Asia/Tokyo",
    "XHKG": "16:00 Asia/Hong_Kong",
    "24/7": "23:59 UTC",
}
WEEKDAYS = ["MON", "TUE", "WED", "THU", "FRI"]
HALF_HOURS = pd.date_range("2014-12-30", "2019-01-03", freq="30min", tz="UTC")


@cache
def load_sessions(exchange):
    if exchange == "24/7":
        return pd.date_range(FIRST, LAST)
    return exchange_calendars.get_calendar(exchange, FIRST, LAST).sessions


@cache
def locate_closes(exchange):
    clock, zone = CLOSES[exchange].split()
    moments = (load_sessions(exchange) + pd.Timedelta(f"{clock}:00")).tz_localize(zone)
    return HALF_HOURS.searchsorted(moments)


def make_walk(days, seed=0):
    steps = np.random.default_rng(seed).normal(0, 0.01, len(days))
    return pd.Series(100 * np.exp(steps.cumsum()), days)


def join_series(**series):
    return pd.concat(series, axis=1, sort=True)


def align_frames(prices, targets, together=False, **given):
    dataset = build_dataset(prices, **given)
    return align_dataset(dataset, list(targets), list(dataset.close), decide_together=together)


def build_target_market(prices, target, **given):
    return align_frames(prices, [target], **given).views[0].market


def find_first_rows(market_column):
    """The row on which each value is first seen."""
    column = market_column.dropna().drop_duplicates()
    return pd.Series(column.index, column.to_numpy())


def read_case(name):
    return pd.read_csv(CASES / name, index_col=0, parse_dates=True)


def draw_dataset(rng):
    """Series that all sample one walk. It only rises, so a value tells when it was made."""
    rising = 100 + rng.uniform(0.001, 0.002, len(HALF_HOURS)).cumsum()
    stated = rng.random() < 0.6
    periods = [None] * 6 + [f"W-{day}" for day in [*WEEKDAYS, "SUN"]] + ["M", "M", "Q"]
    frames, instruments, stamped_last = {"close": {}, "rates": {}, "indicators": {}}, {}, {}
    for number, kind in enumerate(["close"] * 4 + ["rates", "indicators"]):
        period = rng.choice(periods) if stated or number >= 2 else None
        # Slow bars with no time could be any exchange's, and are assumed to be no coin's.
        exchange = rng.choice(list(CLOSES)[: None if stated or not period else -1])
        values = pd.Series(rising[locate_closes(exchange)], load_sessions(exchange))
        values = values.iloc[rng.integers(40) :]
        if period:
            grouped = values.index.to_series().groupby(values.index.to_period(period))
            opens, ends = grouped.first(), grouped.last()
            dates = [opens, opens.index.start_time, ends][style := rng.integers(3)]
            # Two series with the same dates are taken to be stamped alike.
            key = period if period in "MQ" else pd.DatetimeIndex(dates).day_of_week[1:].to_numpy()
            key = (style == 2, key) if period in "MQ" else np.bincount(key).argmax()
            if stamped_last.setdefault(key, style == 2) != (style == 2):
                continue
            values = pd.Series(values[ends].to_numpy(), pd.DatetimeIndex(dates))[:-1]
        else:
            values = values[rng.random(len(values)) > rng.choice([0, 0.01])]
        frames[kind][f"S{number}"] = values
        instruments[f"S{number}"] = Instrument(CLOSES[exchange] if stated else None, delay=0)
    close, rates, indicators = (
        pd.concat([values.to_frame().iloc[:0, :0], join_series(**frame)], axis=1, sort=True)
        if frame
        else values.to_frame().iloc[:0, :0]
        for frame in frames.values()
    )
    targets = list(close)[: rng.integers(1, 5 if stated else 3)]
    return Dataset({"close": close}, rates, indicators, instruments=instruments), targets, stated


def truncate_dataset(dataset, end):
    close, rates, indicators = (f[:end] for f in (dataset.close, dataset.rates, dataset.indicators))
    return Dataset({"close": close}, rates, indicators, instruments=dataset.instruments)


def join_all_series(market):
    return pd.concat([market.close, market.rates, market.indicators], axis=1)


@pytest.mark.parametrize("seed", [*range(50), 60, 89, 129, 154, 806])
def test_no_decision_sees_a_later_price_or_depends_on_later_rows(seed):
    rng = np.random.default_rng(seed)
    dataset, targets, stated = draw_dataset(rng)
    alignment = align_dataset(dataset, targets, list(dataset.close))
    end = pd.Timestamp("2015-11-01") + pd.Timedelta(days=rng.integers(900))
    earlier = align_dataset(truncate_dataset(dataset, end), targets, list(dataset.close))
    assert sorted(t for view in alignment.views for t in view.targets) == targets
    for view in alignment.views:
        known = join_all_series(view.market)
        latest = known.max(axis=1).cummax()
        for target in view.targets:
            own = alignment.market.close[target].dropna()
            assert known[target].dropna().equals(own)
            # Without a time, the first holidays must pass before they can show anything.
            own = own if stated else own["2016-01-01":]
            assert len(own) > 8
            assert (latest[own.index] <= own).all()
            before = join_all_series(next(v for v in earlier.views if target in v.targets).market)
            pd.testing.assert_frame_equal(before, known[: before.index[-1]], check_freq=False)
        assert known.count().min() > 0


@pytest.fixture
def tokyo_and_new_york():
    return join_series(
        N225=make_walk(load_sessions("XTKS")), SPY=make_walk(load_sessions("XNYS"), 1)
    )


@pytest.mark.parametrize(
    "closes",
    [{"N225": CLOSES["XTKS"], "SPY": CLOSES["XNYS"]}, {"N225": CLOSES["XTKS"]}],
    ids=["both", "one"],
)
def test_stated_times_make_only_the_later_close_late(closes, tokyo_and_new_york):
    alignment = align_frames(tokyo_and_new_york, ["N225", "SPY"], closes=closes)
    tokyo, new_york = alignment.views
    assert (tokyo.targets, tokyo.later_targets, new_york.targets) == (["N225"], ["SPY"], ["SPY"])
    assert (
        tokyo.market.close.loc["2016-06-08", "SPY"] == tokyo_and_new_york.loc["2016-06-07", "SPY"]
    )
    assert new_york.market.close["2016":].equals(alignment.market.close["2016":])
    np.testing.assert_array_equal(alignment.market.close, tokyo_and_new_york)


def test_without_times_another_exchange_is_a_row_late_and_flagged(tokyo_and_new_york):
    alignment = align_frames(tokyo_and_new_york, ["N225"])
    close = alignment.views[0].market.close["SPY"]["2015-04-10":].dropna()
    previous = tokyo_and_new_york["SPY"].asof(close.index - pd.Timedelta(days=1))
    np.testing.assert_array_equal(close, previous)
    diagnostic = alignment.diagnostics[0]
    assert (diagnostic.code, diagnostic.subject) == ("data.other_exchange", "SPY")
    assert (diagnostic.severity, diagnostic.values["option"]) == (Severity.WARNING, "`closes`")


def test_a_table_filled_forward_still_shows_its_exchanges(tokyo_and_new_york):
    close = build_target_market(tokyo_and_new_york.ffill().dropna(), "N225").close
    assert close.loc["2016-06-08", "SPY"] == tokyo_and_new_york.loc["2016-06-07", "SPY"]


def test_holidays_of_no_known_exchange_count_too():
    days = pd.bdate_range(FIRST, LAST)
    here, there = days.delete(slice(7, None, 23)), days.delete(slice(15, None, 29))
    prices = join_series(T=make_walk(here), A=make_walk(there, 1), B=make_walk(there, 2))
    assert (
        build_target_market(prices, "T").close.loc["2016-06-08", "A"]
        == prices.loc["2016-06-07", "A"]
    )


def test_with_a_lag_all_targets_decide_once(tokyo_and_new_york):
    (view,) = align_frames(tokyo_and_new_york, ["N225", "SPY"], together=True).views
    np.testing.assert_array_equal(view.market.close, tokyo_and_new_york)


def test_a_half_day_closes_before_a_market_that_stays_open():
    prices = join_series(
        SPY=make_walk(load_sessions("XNYS")), OIL=make_walk(load_sessions("XNYS"), 1)
    )
    instruments = {"SPY": Instrument(exchange="XNYS"), "OIL": Instrument("14:30 America/New_York")}
    close = align_dataset(
        Dataset({"close": prices}, instruments=instruments), ["SPY"], ["OIL"]
    ).market.close["OIL"]
    assert close["2016-11-23"] == prices["OIL"]["2016-11-23"]
    assert np.isnan(close["2016-11-25"])


@pytest.mark.parametrize("days", ["XNYS", "XLON", "weekdays"])
def test_halts_missing_days_and_late_listings_are_no_other_exchange(days):
    days = pd.bdate_range(FIRST, LAST) if days == "weekdays" else load_sessions(days)
    rng = np.random.default_rng(0)
    prices = join_series(**{f"S{n}": make_walk(days, n).round(2) for n in range(30)})
    prices = prices.mask(rng.random(prices.shape) < 0.02)
    for column in range(1, 30):
        start = rng.integers(900)
        prices.iloc[
            [slice(start), slice(start, None), slice(start, start + 20)][column % 3], column
        ] = None
    alignment = align_frames(prices, prices.columns)
    assert len(alignment.views) == 1
    np.testing.assert_array_equal(alignment.views[0].market.close, prices)
    assert len(alignment.diagnostics) <= 4


def test_a_bill_with_the_bond_markets_holidays_is_on_time():
    days = load_sessions("XNYS")
    bond_days = days[~days.strftime("%m-%d").isin(["11-11", "10-10", "10-12", "10-09", "10-08"])]
    rate = make_walk(bond_days.union(pd.to_datetime(["2015-04-03"]))).rename("DTB3") / 50
    market = build_target_market(join_series(SPY=make_walk(days)), "SPY", rates=rate)
    np.testing.assert_array_equal(market.rates["DTB3"], rate.asof(days))


def test_late_listings_beside_a_foreign_series_share_one_view(tokyo_and_new_york):
    stocks = {f"S{n}": make_walk(load_sessions("XNYS"), n)[50 * n :] for n in range(1, 15)}
    prices = tokyo_and_new_york.join(join_series(**stocks))
    prices.loc["2017":, "SPY"] = np.nan
    assert len(align_frames(prices, ["SPY", *stocks]).views) == 1


@pytest.mark.parametrize("halts", [[*range(1, 170), *range(172, 178)], [*range(2, 12)]])
def test_a_daily_series_that_starts_with_a_halt_stays_daily(halts, prices):
    prices.iloc[halts, 0] = np.nan
    (view,) = align_frames(prices, prices.columns).views
    np.testing.assert_array_equal(view.market.close, prices)


def test_a_coin_is_late_for_a_stock():
    prices = join_series(
        SPY=make_walk(pd.bdate_range(FIRST, LAST)), COIN=make_walk(load_sessions("24/7"), 1)
    )
    assert (
        build_target_market(prices, "SPY").close.loc["2015-02-02", "COIN"]
        == prices.loc["2015-02-01", "COIN"]
    )


def test_weekly_bars_from_a_tuesday_are_known_on_the_next_monday():
    prices = read_case("weekly_tuesday.csv")
    close = build_target_market(prices, "SPY").close.dropna()
    assert set(close.index.day_name()) == {"Monday"}
    assert len(close) == prices["BAR"].count()
    np.testing.assert_array_equal(close["BAR"], close["SPY"])


def make_period_bars(daily, period, skip=0):
    """Each period's last close, dated on its first day."""
    daily = daily[skip:]
    grouped = daily.index.to_series().groupby(daily.index.to_period(period))
    return pd.Series(daily[grouped.last()].to_numpy(), pd.DatetimeIndex(grouped.first()))


@pytest.mark.parametrize(
    ("period", "skip"),
    [*((f"W-{day}", 0) for day in WEEKDAYS), ("W-SUN", 4), ("M", 10), ("M", 21), ("Q", 30)],
)
def test_a_bar_is_known_when_its_period_ends_however_odd_the_first(period, skip):
    daily = make_walk(pd.bdate_range(FIRST, LAST))
    market = build_target_market(
        join_series(SPY=daily, BAR=make_period_bars(daily, period, skip)), "SPY"
    )
    known = find_first_rows(market.close["BAR"])
    delay = known - find_first_rows(daily)[known.index]
    assert len(known) >= len(make_period_bars(daily, period, skip)) - 2
    assert delay.min() == pd.Timedelta(0)
    assert delay.iloc[1:].max() <= pd.Timedelta(days=3)


def test_a_weekly_coin_ends_on_sunday():
    coin = make_walk(load_sessions("24/7"))
    prices = join_series(
        SPY=make_walk(pd.bdate_range(FIRST, LAST)),
        **{"BTC-USD": make_period_bars(coin, "W-SUN", 4)},
    )
    assert (
        build_target_market(prices, "SPY").close.loc["2015-01-12", "BTC-USD"] == coin["2015-01-11"]
    )


def test_slow_prices_rates_and_indicators_wait_for_their_periods_end():
    gdp, jobless, cpi = map(read_case, ["quarterly_gdp.csv", "monthly_rate.csv", "monthly_cpi.csv"])
    prices = read_case("daily.csv").join(gdp, how="outer")
    market = build_target_market(prices, "SPY", rates=jobless, indicators=cpi)
    assert find_first_rows(market.close["GDP"])[[1000, 1001]].tolist() == [
        pd.Timestamp("2015-03-31"),
        pd.Timestamp("2015-06-30"),
    ]
    assert find_first_rows(market.rates["JOBLESS"])[3.3] == pd.Timestamp("2015-04-30")
    assert find_first_rows(market.indicators["CPI"])[202] == pd.Timestamp("2015-04-30")
    delayed = build_target_market(prices, "SPY", indicators=cpi, delays=14).indicators["CPI"]
    assert find_first_rows(delayed)[202] == pd.Timestamp("2015-04-14")


@pytest.mark.parametrize(("delay", "rows"), [(None, 1), (0, 0), (7, 5)])
def test_a_daily_indicator(delay, rows, prices):
    market = build_target_market(prices, "SPY", indicators={"VIX": -prices["A"]}, delays=delay)
    np.testing.assert_array_equal(market.indicators["VIX"], -prices["A"].shift(rows))


@pytest.mark.parametrize("together", [False, True])
def test_weekly_bars_among_the_targets_are_late_for_the_others(together):
    daily = make_walk(pd.bdate_range("2015-01-05", LAST))
    alignment = align_frames(
        join_series(SPY=daily, BAR=make_period_bars(daily, "W-SUN")), ["SPY", "BAR"], together
    )
    for_daily, for_weekly = alignment.views
    assert for_daily.later_targets == ["BAR"]
    assert for_daily.market.close.loc["2015-01-09", "BAR"] == daily["2015-01-09"]
    # With no close time, the weekly target may close before SPY, unless orders wait for a lag.
    known_date = "2015-01-12" if together else "2015-01-09"
    assert for_weekly.market.close.loc["2015-01-12", "SPY"] == daily[known_date]


def test_weekly_bars_beside_a_weekly_target():
    daily = make_walk(pd.bdate_range("2015-01-05", LAST))
    wednesdays = daily[daily.index.day_of_week == 2]
    close = build_target_market(
        join_series(T=wednesdays, BAR=make_period_bars(daily, "W-SUN"), SAME=wednesdays), "T"
    ).close
    assert close.loc["2015-01-14", "BAR"] == daily["2015-01-09"]
    np.testing.assert_array_equal(close["SAME"], wednesdays)


def test_a_runs_span_does_not_change_what_is_known(tokyo_and_new_york):
    dataset = build_dataset(tokyo_and_new_york, rates=read_case("monthly_rate.csv"))
    full = align_dataset(dataset.slice_dates(None, None), ["N225"], ["SPY"]).market
    for start, end in [(None, "2015-01-07"), ("2016-06-01", "2016-06-30")]:
        part = align_dataset(dataset.slice_dates(start, end), ["N225"], ["SPY"]).market
        pd.testing.assert_frame_equal(
            join_all_series(part)[1:], join_all_series(full).loc[start:end][1:]
        )


def test_bars_that_share_a_row_become_one():
    coin = make_walk(load_sessions("24/7"))
    close = join_series(SPY=make_walk(pd.bdate_range(FIRST, LAST)), COIN=coin)
    fields = {"close": close, "open": close * 0.99, "high": close * 1.1, "volume": close * 0 + 1}
    market = build_target_market(fields, "SPY", closes="16:00 UTC")
    monday = "2015-01-12"
    assert market.close.loc[monday, "COIN"] == coin[monday]
    assert market.open.loc[monday, "COIN"] == coin["2015-01-10"] * 0.99
    assert market.high.loc[monday, "COIN"] == coin["2015-01-10":monday].max() * 1.1
    assert market.volume.loc[monday].tolist() == [1, 3]


def test_unread_fields_are_not_loaded(prices):
    dataset = build_dataset({"close": prices, "volume": prices}).slice_dates("2015-02-01", None)
    assert len(align_dataset(dataset, ["SPY"], ["A"]).market.returns)
    assert list(dataset.fields.computed) == ["close"]


def test_members_by_date(prices):
    spells = pd.DataFrame(
        [
            ["A", "2015-01-06", "2015-01-08"],
            ["A", "2015-01-10", None],
            ["GONE", "2000-01-01", None],
        ],
        columns=["ticker", "start", "end"],
    )
    alignment = align_dataset(
        build_dataset(prices, members=spells), ["A", "B"], ["A"], members="members"
    )
    members = alignment.market.members
    assert members["A"][:7].tolist() == [False, True, True, False, False, True, True]
    assert not members["B"].any()
    diagnostic = alignment.diagnostics[0]
    assert diagnostic.code == "data.unpriced_members"
    assert diagnostic.values["share"] == pytest.approx(0.5, abs=0.005)
    again = align_dataset(build_dataset(prices, members=members), ["A"], ["A"], members="members")
    assert again.market.members.equals(members)
    with pytest.raises(UserError, match="Unknown index 'SP500'"):
        align_dataset(build_dataset(prices), ["A"], ["A"], members="SP500")


def test_a_daily_indicator_with_a_close_time_is_known_at_that_time(prices):
    closes = {"SPY": CLOSES["XNYS"], "VIX": "09:00 America/New_York"}
    market = build_target_market(prices, "SPY", indicators={"VIX": prices["A"]}, closes=closes)
    np.testing.assert_array_equal(market.indicators["VIX"], prices["A"])


def test_only_members_add_rows(prices):
    prices.loc[:"2015-05-31", ["A", "B"]] = prices.loc["2016-03-01":, ["A", "B"]] = np.nan
    intervals = pd.DataFrame(
        [
            ["C", "1996-01-02", "1999-01-04"],
            ["A", "1996-01-02", None],
            ["B", "2015-09-01", "2016-01-04"],
        ],
        columns=["ticker", "start", "end"],
    )
    alignment = align_dataset(
        build_dataset(prices, members=intervals), [*"ABC"], [], members="members"
    )
    assert list(alignment.market.dates) == list(prices["A"].dropna().index)
    assert "data.survivors_only" not in [diagnostic.code for diagnostic in alignment.diagnostics]


@pytest.mark.parametrize(
    "third",
    [
        ("C", "2015-06-01", None),
        ("C", "2015-06-01", "2030-01-01"),
        ("GONE", "2015-06-01", "2015-06-09"),
    ],
)
def test_a_list_that_no_priced_member_leaves_is_reported(third, prices):
    intervals = pd.DataFrame([("A", "2015-06-01", None), third], columns=["ticker", "start", "end"])
    alignment = align_dataset(
        build_dataset(prices, members=intervals), [*"AB"], [], members="members"
    )
    assert [diagnostic.code for diagnostic in alignment.diagnostics] == ["data.survivors_only"]
    assert len(alignment.market.dates) == len(prices)  # the earlier rows stay, for warm-up
