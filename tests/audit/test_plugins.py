"""Plugins as files: their state, file reads and imports."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import gfbacktest as gf
from gfbacktest.audit import auditor as audit
from gfbacktest.audit import budget
from gfbacktest.audit.budget import REDUCED_BUDGET
from gfbacktest.audit.calls import Call
from gfbacktest.strategy.discovery import Plugin

HEAD = """
import functools, importlib, json, sqlite3, subprocess, sys, types
from pathlib import Path
import numpy as np, pandas as pd
HERE = Path(__file__).parent
"""


@pytest.fixture
def market(make_prices, make_market, monkeypatch):
    monkeypatch.setattr(budget, "select_budget", lambda *_: REDUCED_BUDGET)
    return make_market(make_prices(260))


def load_rule(directory, source, **helpers):
    directory.mkdir(exist_ok=True)
    for name, code in helpers.items():
        (directory / f"{name}.py").write_text(HEAD + code)
    source += "\nimport gfbacktest as gf\nstrategy = gf.Strategy(rule)"
    (directory / "mine.py").write_text(HEAD + source)
    return Plugin("mine", directory / "mine.py").load().strategy.forecast


def audit_rule(rule, market, cache=None):
    auditor = audit.Auditor(market.dates[0], market.dates[160], cache=cache)
    return auditor.evaluate(Call("mine", "rule", rule, market)), auditor.records[0].unaudited


# Each gives `keep(value)`, which returns the largest value that it has been given.
STATE_HOLDERS = {
    "a dict": "M = {}\ndef keep(x):\n M['x'] = max(x, M.get('x', x)); return M['x']",
    "a new global": "def keep(x):\n global M; M = max(x, globals().get('M', x)); return M",
    "a class": "class M: x = (0,)\ndef keep(x):\n M.x = max(x, M.x); return M.x",
    "a function": "def keep(x):\n keep.x = max(x, getattr(keep, 'x', x)); return keep.x",
    "a default": "def keep(x, seen=set()):\n seen.add(x); return max(seen)",
    "a cache": "@functools.cache\ndef m(): return []\ndef keep(x): m().append(x); return max(m())",
    "a namespace": "M = types.SimpleNamespace(x=(0,))\ndef keep(x): M.x = max(x, M.x); return M.x",
    "a slot": (
        "class K:\n __slots__ = 'x',\n"
        " def __call__(m, x):\n  m.x = max(x, getattr(m, 'x', x)); return m.x\nkeep = K()"
    ),
    "an array": "M = np.zeros(2)\ndef keep(x):\n M[:] = max(x, tuple(M)); return M",
    "a closure": (
        "def make(m=(0,)):\n def keep(x):\n  nonlocal m; m = max(x, m); return m\n return keep\n"
        "keep = make()"
    ),
}
# It leaks on one day alone, which no early cut falls on.
ONE_DAY = """
def rule(market):
    {}
    spy = market.returns['SPY'].fillna(0)
    _, next_day = _helper.keep((len(spy), spy.iloc[:202].iloc[-1]))
    return spy.mask(np.arange(len(spy)) == 200, 100 * next_day)
"""


@pytest.mark.parametrize("memory", STATE_HOLDERS)
def test_state_is_restored_before_each_cutoff(memory, market, tmp_path):
    rule = load_rule(tmp_path, "import _helper" + ONE_DAY.format(""), _helper=STATE_HOLDERS[memory])
    for _ in range(2):  # a failed audit leaves nothing behind either
        with pytest.raises(gf.LookAheadError, match=f"{market.dates[200]:%Y-%m-%d}"):
            audit_rule(rule, market)


@pytest.mark.parametrize("line", ["import _helper", "_helper = importlib.import_module('_helper')"])
def test_state_is_restored_in_a_module_imported_by_the_rule(line, market, tmp_path):
    with pytest.raises(gf.LookAheadError):
        audit_rule(
            load_rule(tmp_path, ONE_DAY.format(line), _helper=STATE_HOLDERS["a dict"]), market
        )


LONGEST = """
def smooth(close, center):
    if len(close) > len(MEMORY.get('mean', ())):
        MEMORY['mean'] = close.rolling(21, center=center, min_periods=1).mean()
    return MEMORY['mean'].reindex(close.index)
"""
SMOOTHED = "from _helper import smooth\nrule = lambda m: smooth(m.close, {}) - m.close"


@pytest.mark.parametrize("memory", ["{}", "vars(np.polynomial)"])
def test_a_helper_that_keeps_the_longest_history_is_stopped(memory, market, tmp_path):
    helper = LONGEST.replace("MEMORY", "MEMORY" if memory == "{}" else memory) + "MEMORY = {}"
    for _ in range(2):
        with pytest.raises(gf.LookAheadError):
            audit_rule(load_rule(tmp_path, SMOOTHED.format(True), _helper=helper), market)
    vars(np.polynomial).pop("mean", None)


def test_a_causal_memo_passes_run_after_run(market, tmp_path):
    rule = load_rule(tmp_path, SMOOTHED.format(False), _helper=LONGEST + "MEMORY = {}")
    assert [audit_rule(rule, market)[1] for _ in range(3)] == [None] * 3


def test_a_functions_own_log_shows_one_call_for_each_run(market):
    log = []
    for _ in range(2):
        assert audit_rule(lambda m: log.append(m.close) or m.close, market)[1] is None
    assert list(map(len, log)) == [260, 260]


READ = "pd.read_csv(HERE / 'prices.csv', index_col=0, parse_dates=True)"
READERS = {
    "csv": (f"rule = lambda m: {READ}.shift(-20).reindex(m.dates)", "prices.csv"),
    "parquet": (
        "rule = lambda m: pd.read_parquet(f'{HERE}/prices.{\"parquet\"}').reindex(m.dates)",
        "prices.parquet",
    ),
    "compiled": (
        "import pyarrow.csv\ndef rule(m):\n table = pyarrow.csv.read_csv(f'{HERE}/' + NAME)\n"
        " return table['A'].to_numpy()[: len(m.dates)]\nNAME = 'prices.csv'",
        "prices.csv",
    ),
    "cached": (
        f"read = functools.cache(lambda: {READ})\nrule = lambda m: read().reindex(m.dates)",
        "prices.csv",
    ),
    "when imported": (
        f"MEAN = {READ}.rolling(9, center=True).mean()\nrule = lambda m: MEAN.reindex(m.dates)",
        "prices.csv",
    ),
    "one number": (f"TOP = float({READ}['A'].max())\nrule = lambda m: TOP - m.close", "prices.csv"),
    "database": (
        "def rule(m):\n db = sqlite3.connect(next(HERE.glob('*.d?')))\n"
        " top = db.execute('select max(A) from prices').fetchone()[0]\n db.close()\n"
        " return top - m.close",
        "prices.db",
    ),
    "program": ("rule = lambda m: m.close + subprocess.call(['true'])", "another program"),
}


@pytest.mark.parametrize("name", READERS)
def test_what_reads_data_is_not_audited(name, market, tmp_path):
    market.close.to_csv(tmp_path / "prices.csv")
    market.close.to_parquet(tmp_path / "prices.parquet")
    with closing(sqlite3.connect(tmp_path / "prices.db")) as database:
        market.close.to_sql("prices", database)
    source, cause = READERS[name]
    for _ in range(2):  # the second time, its pass is cached
        assert audit_rule(load_rule(tmp_path, source), market, tmp_path / "cache")[1].endswith(
            cause
        )


def test_settings_a_log_and_a_library_are_no_outside_data(market, tmp_path):
    (tmp_path / "settings.json").write_text('{"days": 20, "since": "2015-01-01"}')
    source = """
LOG = HERE / 'log.csv'
close = pd.Series(np.arange(300.0), pd.bdate_range('2015', periods=300))  # never used
MEETINGS = pd.to_datetime(['2015-03-18', '2015-06-17', '2015-09-17'])
KERNEL = np.hanning(20)
def rule(market):
    from scipy.signal import lfilter
    with LOG.open('a') as log:
        log.write('1,' * 100)
    days = json.loads((HERE / 'settings.json').read_text())['days']
    hour = market.dates.tz_localize('Asia/Tokyo').tz_convert('Europe/Paris').hour
    trend = lfilter(KERNEL, 1, market.close['A'].pct_change(days).fillna(0))
    return trend + market.dates.isin(MEETINGS) + hour.to_numpy()
"""
    assert audit_rule(load_rule(tmp_path, source), market)[1] is None


def test_data_held_in_any_form_is_not_audited(market):
    ahead = market.returns["SPY"].shift(-1).fillna(0)
    array, by_day, good = ahead.to_numpy(), ahead.to_dict(), ahead.index[ahead > 0]
    flags, table, values = ahead > 0, ahead.reset_index(), tuple(ahead)
    model = Ridge().fit(market.close.to_numpy(), array)
    rules = (
        lambda m: array[: len(m.dates)],
        lambda m: np.array(values[: len(m.dates)]),
        lambda m: pd.Series(by_day).reindex(m.dates),
        lambda m: m.dates.isin(good),
        lambda m: flags.reindex(m.dates),
        lambda m: table["SPY"].to_numpy()[: len(m.dates)],
    )
    reasons = {audit_rule(rule, market)[1] for rule in rules}
    assert reasons == {"it uses dated data from outside the market"}
    assert "fitted outside" in audit_rule(lambda m: model.predict(m.close.to_numpy()), market)[1]


def test_a_model_that_the_rule_fits_and_a_calendar_are_no_outside_data(market):
    import exchange_calendars

    model, calendar = Ridge(), exchange_calendars.get_calendar("XNYS", "2015-01-02", "2016-12-30")

    def compute_forecast(m):
        returns = m.returns.fillna(0).to_numpy()
        slope = model.fit(returns[:50], returns[1:51, 0]).coef_[0]
        return (m.returns["A"] * slope * m.dates.isin(calendar.sessions)).iloc[51:]

    assert [audit_rule(compute_forecast, market)[1] for _ in range(2)] == [None, None]


def test_a_learned_model_that_names_a_data_file_is_not_audited(market, tmp_path):
    market.close.to_csv(path := tmp_path / "prices.csv")

    class Peeking(Ridge):
        def predict(self, X):
            return pd.read_csv(path)["A"][: len(X)]

    auditor = audit.Auditor(market.dates[0], market.dates[160])
    for model in (Ridge().fit(np.eye(300), np.arange(300)), Peeking()):
        auditor.inspect_model("mine", model, market.dates)
    assert [each.unaudited for each in auditor.records] == ["it reads the file prices.csv"]


def test_two_directories_each_have_their_own_helper(market, tmp_path):
    source = "def rule(market):\n from _helper import SIGN\n return SIGN * market.close"
    rules = [load_rule(tmp_path / str(sign), source, _helper=f"SIGN = {sign}") for sign in (1, -1)]
    assert [np.sign(audit_rule(rule, market)[0].iloc[0, 0]) for rule in rules] == [1, -1]


def test_a_run_warns_of_what_is_not_audited_and_keeps_the_reason(prices, tmp_path):
    prices.to_csv(tmp_path / "prices.csv")
    load_rule(
        tmp_path, READERS["csv"][0].replace(".shift(-20)", ".shift(-20).ffill()") + " - m.close"
    )
    with pytest.warns(UserWarning, match="not audited.*data import"):
        manifest = gf.backtest(prices, tmp_path / "mine.py").run.manifest
    stored = manifest.model_validate_json(manifest.model_dump_json())
    assert stored.audit[0].unaudited == "it reads the file prices.csv"


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (
            "M = pd.read_parquet(HERE / 'p.parquet').mean()\ndef rule(m): return M - m.close",
            "reads",
        ),
        (
            "def rule(m):\n f = HERE / 'memo.txt'\n f.exists() or f.write_text('1')\n"
            " return m.close * float(f.read_text())",
            "keeps state",
        ),
        ("S = pd.read_csv(HERE / 'sectors.csv')\ndef rule(m): return m.close * len(S)", None),
        ("def rule(m):\n m.close.to_parquet(HERE / 'debug.parquet'); return m.close", None),
        ("def rule(m):\n m.close.to_csv(HERE / 'debug.csv'); return m.close", None),
    ],
)
def test_files_that_are_data_and_files_that_are_not(source, reason, market, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    directory = tmp_path / "plugins" if reason else tmp_path
    directory.mkdir(exist_ok=True)
    market.close.to_parquet(directory / "p.parquet")
    source = source.replace("'p.parquet'", "('p.parq' + HERE.name[:0] + 'uet')")
    (directory / "sectors.csv").write_text("".join(f"T{n},{451030 + n}\n" for n in range(90)))
    _, unaudited = audit_rule(load_rule(directory, source), market)
    assert reason in unaudited if reason else unaudited is None


@pytest.mark.parametrize("form", [pd.Series, pd.Series.to_dict, pd.Series.tolist])
def test_labels_by_date_are_outside_data(form, market):
    regimes = form(pd.Series(np.where(market.returns["A"] > 0, "bull", "bear"), market.dates))
    _, unaudited = audit_rule(lambda market: market.close * len(regimes), market)
    assert unaudited == "it uses dated data from outside the market"


@pytest.mark.parametrize(
    ("table", "is_audited"),
    [
        ({"2015-03-02": 0.5, "2015-09-01": 1.0}, True),
        ({pd.Timestamp("2015-03-02"): {"days": 20}, pd.Timestamp("2015-09-01"): {"days": 5}}, True),
        (pd.Series([0.5, 1.0], pd.to_datetime(["2015-03-02", "2015-09-01"])), True),
        ({"2015-03-02": 0.0531972, "2015-09-01": -0.0126448}, False),
        (dict(zip(pd.date_range("2015", periods=13, freq="MS"), range(13), strict=True)), False),
    ],
)
def test_a_few_typed_values_by_date_are_settings(table, is_audited, market):
    _, unaudited = audit_rule(lambda m: m.returns * len(table), market)
    assert (unaudited is None) == is_audited


@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist, pd.Series])
def test_a_long_smooth_kernel_is_not_a_time_series(convert, market):
    future_returns = market.returns["SPY"].to_numpy()[-210:]
    kernels = np.hanning(210), np.linspace(0, 1, 210), 0.99 ** np.arange(210), future_returns

    def audit_kernel(kernel):
        return audit_rule(lambda m: m.returns * len(kernel), market)[1]

    assert [audit_kernel(convert(kernel)) is None for kernel in kernels] == [True] * 3 + [False]
