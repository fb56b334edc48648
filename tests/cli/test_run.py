import io
import json
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import gfbacktest as gf
from gfbacktest.cli import backtesting
from gfbacktest.cli.run import run as run_command
from gfbacktest.config import OPTIONS

INDEX_RETURNS = Path(__file__).parents[3] / "shared/data/sp500_sector_index_returns.csv"
TREND = "strategy = gf.Strategy(lambda market: market.close.pct_change(20))"
MODEL = """
from sklearn.linear_model import Ridge
from _helper import boost

class Model(Ridge):
    def predict(self, x):
        return boost(super().predict(x)) * {factor}

strategy = gf.Strategy(gf.Learned(Model(), {{"alpha": gf.Log(1, {top})}}))
"""


@pytest.fixture
def run(gfbacktest, quick, tmp_path, monkeypatch):
    """Runs into out/. Returns the output, with the saved result and the count of fits made."""
    monkeypatch.setattr(backtesting, "write_report", lambda analysis, path, *_, **__: path.touch())
    monkeypatch.setattr(backtesting, "render_summary", lambda analysis: "")
    monkeypatch.setattr(backtesting, "update_index", lambda reports, analysis: None)

    def invoke_run(*arguments, fails=False):
        output = gfbacktest("run", *quick, "--out", tmp_path / "out", *arguments, fails=fails)
        output.fits = sum(map(int, re.findall(r"Fits to make: (\d+)", output.stderr)))
        output.saved = None if fails else gf.load(tmp_path / "out")
        return output

    return invoke_run


def test_a_run_writes_the_whole_directory(gfbacktest, store, prices, quick, tmp_path):
    store(prices)
    output = gfbacktest("run", "lasso", *quick, "--seeds", 2)
    [directory] = (tmp_path / "reports").glob("*-*")
    assert str(directory / "report.html") in output.stdout
    assert "lasso" in (directory / "report.html").read_text(encoding="utf-8")
    daily = pd.read_parquet(directory / "daily.parquet")
    assert " ".join(daily) == (
        "date strategy seed target forecast realized scaled position gross_return net_return"
    )
    days = daily.groupby(["strategy", "seed"])["date"].agg(list)
    assert days.index.tolist() == [
        ("always-long", "ensemble"),
        ("buy-and-hold", "ensemble"),
        *(("lasso", seed) for seed in ("0", "1", "ensemble")),
    ]
    assert all(dates == list(prices.index[246:-1]) for dates in days)
    assert len(pd.read_csv(directory / "metrics.csv")) == 10
    assert pd.read_csv(directory / "fits.csv")["fold"].tolist() == [0, 0, 1, 1, 2, 2]


@pytest.mark.skipif(not INDEX_RETURNS.exists(), reason="the sector index returns are not at hand")
def test_the_baselines_on_the_papers_span(gfbacktest, run):
    gfbacktest("data", "import", INDEX_RETURNS, "--kind", "returns")
    paper = "--target SP500 --first-test 2017-08-01 --cost-bps 0 --train 504 --valid 60 --test 252"
    result = run("always-long", *paper.split()).saved
    assert len(result.run.manifest.folds) == 7
    assert result.metrics["days"].unique().tolist() == [1761]
    assert result.summary["sharpe"].tolist() == pytest.approx([0.677, 0.737], abs=5e-4)
    assert result.metrics["up_days"][0] == pytest.approx(0.546, abs=5e-4)


def test_only_what_a_fit_depends_on_causes_a_refit(run, store, prices, plugin):
    store(prices)
    plugin("_helper", "def boost(forecast): return forecast")
    plugin("mine", MODEL.format(factor=1, top=100))
    first = run("mine")
    assert first.fits == 3
    assert run("mine", "--cost-bps", 9, "--smooth", 3, "--lag", 1, "--cap", 1).fits == 0
    for options in ([], ["--no-cache"], ["--no-cache", "--jobs", 2]):
        again = run("mine", *options)
        assert again.fits == (3 if options else 0)
        pd.testing.assert_frame_equal(again.saved.daily, first.saved.daily)

    plugin("mine", MODEL.format(factor=2, top=100))
    assert run("mine").fits == 3
    plugin("mine", MODEL.format(factor=2, top=200))
    assert run("mine").fits == 3
    plugin("_helper", "def boost(forecast): return -forecast")
    assert run("mine").fits == 3
    prices.iloc[5, 0] *= 1.01  # the first fold's longest moving average alone reaches it
    store(prices, "--replace")
    assert run("mine").fits == 1


def test_no_cache_writes_none(run, store, prices, plugin, tmp_path):
    store(prices)
    plugin("trend", TREND)
    run("lasso", "trend", "--no-cache")
    assert not (tmp_path / "data" / "cache").exists()


def test_a_failure_in_one_fold_names_it_and_keeps_the_other_fits(
    run, store, prices, plugin, tmp_path
):
    store(prices)
    code = """
import numpy as np, pandas as pd
from sklearn.linear_model import Ridge
class Model(Ridge):
    def fit(self, x, y):
        assert len(x) < 200, "too much"
        return super().fit(x, y)
strategy = gf.Strategy(gf.Learned(Model()))
"""
    plugin("fragile", code)
    output = run("fragile", "--expanding", fails=True)
    assert re.search(r"'fragile' on SPY in fold 2.*too much.*fragile.py, line 7", output.stderr)
    assert not (tmp_path / "out").exists()
    assert run("fragile", "--expanding", "--end", prices.index[360].date()).fits == 0


def test_a_run_repeats_from_its_record_after_new_days_and_series(
    gfbacktest, run, store, make_prices, plugin, tmp_path
):
    prices = make_prices(450, ("A", "B", "SPY", "NEW"))
    store(prices.iloc[:400, :3])
    path = plugin("trend", TREND).rename(tmp_path / "trend.py")
    first = run("lasso", path, "--smooth", 7).saved
    store(prices)
    store(prices[["A"]].set_axis(["RATE"], axis=1) * 0 + 3, "--kind", "rate")

    def repeat_run(*flags):
        again = tmp_path / "again"
        gfbacktest("run", "--config", tmp_path / "out" / "run.json", "--out", again, *flags)
        return gf.load(again)

    def list_changes(result):
        notes = result.run.manifest.notes
        return {(note.subject, note.values["what"]) for note in notes if note.topic == "repeat"}

    again = repeat_run()
    pd.testing.assert_frame_equal(again.daily, first.daily)
    assert list_changes(again) == set()
    path.write_text(path.read_text().replace("20", "30"))
    prices.iloc[300, 0] *= 1.01
    store(prices, "--replace")
    again = repeat_run("--jobs", 1, "--cap", 1)
    assert list_changes(again) == {("A", "data"), ("trend", "code")}
    assert again.run.manifest.settings.cap == 1


def test_a_flag_wins_over_the_config(run, store, prices, tmp_path):
    store(prices)
    config = tmp_path / "options.toml"
    config.write_text(
        'strategies = ["ridge"]\ntarget = ["A", "B"]\ncost-bps = 7\nlag = 2\nexpanding = true\n'
        "long_only = true\nstart = 2015-01-07\n"
    )
    settings = run("--config", config, "--lag", 0, "--rolling").saved.run.manifest.settings
    assert (settings.strategies, settings.target) == (("ridge",), ("A", "B"))
    assert (settings.cost_bps, settings.long_only) == (7, True)
    assert (settings.lag, settings.expanding) == (0, False)
    config.write_text("cost_bsp = 7")
    assert "Did you mean 'cost_bps'" in run("--config", config, fails=True).stderr


def test_a_signal_from_a_repeated_run_is_for_the_newest_close(gfbacktest, store, prices, tmp_path):
    store(prices[:300])
    gfbacktest("run", "always-long", "--out", tmp_path / "a")
    gfbacktest("run", "--config", tmp_path / "a/run.json", "--cost-bps=10", "--out", tmp_path / "b")
    store(prices)
    signal = gfbacktest("signal", "--config", tmp_path / "b/run.json").stdout
    assert f"{prices.index[-1]:%Y-%m-%d}" in signal


def test_a_rule_of_the_first_format_repeats_on_its_own_days(gfbacktest, store, prices, tmp_path):
    store(prices)
    gfbacktest("run", "always-long", "--first-test=2016-01-04", "--out", tmp_path / "a")
    record = json.loads((tmp_path / "a/run.json").read_bytes())
    record["format_version"], record["settings"]["first_test"] = 1, None
    (tmp_path / "old.json").write_text(json.dumps(record))
    gfbacktest("run", "--config", tmp_path / "old.json", "--out", tmp_path / "b")
    pd.testing.assert_frame_equal(gf.load(tmp_path / "a").daily, gf.load(tmp_path / "b").daily)


def test_every_setting_is_an_option_and_help_gives_its_true_default():
    options = {option.name: option for option in run_command.params}
    assert set(options) == {*OPTIONS, "config"}
    for name, field in OPTIONS.items():
        if field.default not in (None, ()) and not options[name].is_flag:
            assert options[name].help.endswith(f"[default: {field.default}]".replace(".0]", "]"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("laso", "Did you mean 'lasso'"),
        ("missing.py", "no plugin file"),
        ("lasso --target SYP", "Did you mean 'SPY'"),
        ("lasso --universe A,Z", "Unknown ticker 'Z'"),
        ("lasso --train 504", "Too few rows"),
        ("lasso --test 0", "--test cannot be '0'"),
        ("lasso --cost-bps nan", "--cost-bps"),
        ("lasso --lag -1", "--lag"),
        ("lasso --vol-target 20", "--vol-target"),
        ("lasso --start yesterday", "--start"),
        ("lasso --start 2015", "as in 2024-01-31"),
        ("lasso --start 2030-01-01", "Widen --start"),
        ("lasso --start 2016-01-01 --end 2015-01-01", "before --end"),
        ("lasso --first-test 9999-01-01", "--first-test must be from"),
        ("lasso --risk-free TBILL", "Unknown rate series"),
        ("lasso --market-neutral", "several targets"),
        ("lasso --target A,B,C --top 2 --bottom 2", "exceed the 3 targets"),
        ("lasso --benchmark SYP", "Did you mean 'SPY'"),
        ("lasso --fill open", "needs the open of the targets"),
        ("lasso --impact 1", "needs the volume of the targets"),
        ("lasso --members sp500", "Unknown index"),
        ("lasso --buffer 2", "--buffer requires --top or --bottom"),
        ("lasso --top 1 --sizing optimal", "requires --sizing paper"),
        ("lasso --base-currency dollars", "as in USD"),
        ("lasso --price-limit 9.5", "less than 1"),
        ("lasso --rebalance fortnightly", "month-end"),
    ],
)
def test_a_mistake_gets_one_message_and_writes_nothing(
    run, store, prices, tmp_path, arguments, cause
):
    store(prices)
    assert cause in run(*arguments.split(), fails=True).stderr
    assert not (tmp_path / "out").exists()


def test_an_empty_store_says_how_to_fill_it(run, tmp_path):
    assert "data import" in run("lasso", fails=True).stderr
    assert not list(tmp_path.iterdir())


def test_the_rate_is_the_option_else_a_stored_cash_rate_else_zero(run, store, prices):
    def get_rate(*options):
        return run("always-long", *options).saved.run.rate.iloc[-1]

    def get_rate_diagnostic(*arguments):
        output = run(*arguments)
        [note] = [note for note in output.saved.run.manifest.notes if note.topic == "rate"]
        assert f"Warning: {note}" in output.stderr
        return note

    store(prices)
    assert get_rate() == 0
    store(pd.DataFrame({"UNRATE": 5.0}, prices.index[::7]), "--kind", "rate")
    assert get_rate() == 0
    store(pd.DataFrame({"SOFR": 1.0}, prices.index[::7]), "--kind", "rate")
    assert get_rate() == pytest.approx(3.95e-5, rel=1e-3)
    assert get_rate("--risk-free", -1) == pytest.approx(-3.99e-5, rel=1e-3)
    store(pd.DataFrame({"R2": 2.0}, prices.index[300:]), "--kind", "rate")
    note = get_rate_diagnostic("lasso", "--risk-free", "R2")
    assert (note.code, note.subject, *note.values.values()) == ("rate.late_start", "R2", 54)
    store(pd.DataFrame({"R3": 3.0}, prices.index[:5]), "--kind", "rate")
    note = get_rate_diagnostic("always-long", "--risk-free", "R3")
    assert (note.code, note.subject, *note.values.values()) == ("rate.stale", "R3", "2015-01-09")


def test_groups_of_tickers_are_spelled_out(run, store, make_prices):
    store(make_prices(400, ("XLB", "XLE", "A", "SPY")))
    saved = run("always-long", "--target", "all", "--universe", "sectors,A").saved
    assert saved.run.manifest.settings.target == ("XLB", "XLE", "A", "SPY")
    assert saved.run.manifest.settings.universe == ("XLB", "XLE", "A")


def test_sectors_rotate_from_the_command_line(run, store, make_prices):
    store(make_prices(400, ("XLB", "XLE", "XLF", "XLK", "SPY")))
    options = "--target sectors --top 2 --smooth 1 --vol-target 0 --rebalance weekly"
    weights = run("ridge", *options.split()).saved.run.orders["ridge", "position"].dropna()
    assert list(weights) == ["XLB", "XLE", "XLF", "XLK"]
    assert ((weights == 0.5).sum(axis=1) == 2).all()
    assert len(weights.drop_duplicates()) > 2


@pytest.mark.parametrize("flags", [[], ["--smooth", 20]])
def test_a_repeat_knows_which_options_were_given(
    gfbacktest, store, prices, plugin, tmp_path, flags
):
    store(prices)
    plugin("trend", TREND)
    gfbacktest("run", "trend", "--target", "all", "--top", 1, *flags, "--out", tmp_path / "a")
    gfbacktest("run", "--config", tmp_path / "a/run.json", "--out", tmp_path / "b")
    first, repeat = gf.load(tmp_path / "a"), gf.load(tmp_path / "b")
    pd.testing.assert_frame_equal(repeat.daily, first.daily)
    assert (repeat.holdings("trend").ne(0).sum(axis=1).max() > 1) == bool(flags)


def test_distinct_configurations_are_counted_for_each_target(run, store, prices):
    def count_trials(*options):
        return len(run(*options).saved.run.manifest.strategies[0].tried)

    store(prices)
    assert (
        count_trials("lasso")
        == count_trials("lasso")
        == count_trials("lasso", "--cost-bps", 5)
        == 1
    )
    assert count_trials("lasso", "--smooth", 5) == 2
    assert count_trials("ridge", "pcr") == 4
    assert count_trials("lasso", "--target", "A") == 1


def test_out_replaces_a_run_and_nothing_else(run, store, prices, tmp_path):
    store(prices)
    out = tmp_path / "out"
    out.mkdir()
    for name in ("report.html", "metrics.csv", "run.json"):
        (out / name).write_text("{}")
        output = run("lasso", fails=True)
        assert "would be overwritten" in output.stderr
        assert (output.fits, (out / name).read_text()) == (0, "{}")
        (out / name).rename(out / "notes.txt")
    run("lasso")
    assert "ridge" in run("ridge").saved.run.strategies
    assert (out / "notes.txt").read_text() == "{}"


def test_a_failed_report_does_not_lose_the_run(run, store, prices, monkeypatch, tmp_path):
    store(prices)
    run("always-long")
    monkeypatch.setattr(backtesting, "write_report", lambda *_, **__: 1 / 0)
    assert "The run is saved" in run("lasso", fails=True).stderr
    assert "lasso" in gf.load(tmp_path / "out").run.strategies
    assert not (tmp_path / "out" / "report.html").exists()  # it described the previous run


@pytest.mark.parametrize("name", ["<script>", "=1+1", "../x", "BRK/B", "^GSPC", "NA"])
def test_an_odd_name_stays_text(run, store, prices, plugin, tmp_path, name):
    store(prices.rename(columns={"SPY": name}))
    plugin("=1+2", "from sklearn.svm import SVR\nstrategy = gf.Strategy(gf.Learned(SVR()))")
    fits = run("=1+2", "--target", name).saved.fits
    assert (fits["strategy"][0], fits["target"][0]) == ("=1+2", name)
    assert not re.search(r"(^|,)=", (tmp_path / "out" / "fits.csv").read_text(), re.MULTILINE)
    assert not (tmp_path.parent / "x").exists()


def test_two_runs_at_once_get_a_directory_each(store, prices, quick, tmp_path):
    store(prices)
    command = [sys.executable, "-m", "gfbacktest", "--workspace", tmp_path, "run", "lasso", *quick]
    runs = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [process.wait() for process in runs] == [0, 0]
    first, second = map(gf.load, (tmp_path / "reports").glob("*-*"))
    pd.testing.assert_frame_equal(first.daily, second.daily)


def test_signal_gives_json_and_warns_of_stale_data(gfbacktest, run, store, prices, plugin, quick):
    store(prices[:380])
    plugin("trend", f"print('hello')\n{TREND}")
    output = gfbacktest("signal", "lasso", "trend", "--json", *quick)
    assert "stale" in output.stderr
    store(prices)
    later = run("lasso", "trend")
    assert later.fits == 0
    day = prices.index[379]
    rows = later.saved.daily.query("seed == 'ensemble' and date == @day")[:2]
    rows = rows[["strategy", "target", "forecast", "position"]].assign(date=f"{day:%Y-%m-%d}")
    assert json.loads(output.stdout) == [pytest.approx(row) for row in rows.to_dict("records")]
    assert "stale" not in gfbacktest("signal", "lasso", *quick, "--end", day.date()).stderr


def test_trades_and_fills_need_no_vectorbt(gfbacktest, prices, tmp_path, monkeypatch):
    def hold_twice(market):
        rows = pd.Series(range(len(market.dates)), market.dates)
        return (rows.between(100, 149) - 0.5 * (rows >= 300)).rename("A").to_frame()

    monkeypatch.setitem(sys.modules, "vectorbt", None)
    strategy = gf.Strategy(gf.Weights(hold_twice))
    result = gf.backtest(prices, strategy, cost_bps=10, out=tmp_path / "reports" / "twice")
    with pytest.raises(gf.UserError, match=r"not installed.*below 3\.15.*on Python 3\.14"):
        result.to_vectorbt("hold_twice")

    trades, fills = (
        pd.read_csv(io.StringIO(gfbacktest("trades", "twice", "--capital", 100, *flags).stdout))
        for flags in ([], ["--orders"])
    )
    assert trades["Direction"].tolist() == ["Long", "Short"]
    assert trades["Status"].tolist() == ["Closed", "Open"]
    assert trades["Exit Timestamp"][0] == f"{prices.index[150]:%Y-%m-%d}"
    profit = 100 * ((1 + result.returns()["hold_twice"]).prod() - 1)
    assert trades["PnL"].sum() == pytest.approx(profit)
    assert result.get_trades("hold_twice", 100)["profit"].tolist() == pytest.approx(trades["PnL"])
    with pytest.raises(gf.UserError, match="`capital` is -1"):
        result.get_trades("hold_twice", -1)
    assert fills["Side"][:3].tolist() == ["Buy", "Sell", "Sell"]
    assert fills["Price"][:3].tolist() == pytest.approx(prices["A"].iloc[[100, 150, 300]].tolist())
    assert fills["Size"][0] == pytest.approx(100 / prices["A"].iloc[100])
    assert fills["Fees"].tolist() == pytest.approx(1e-3 * fills["Size"] * fills["Price"])
