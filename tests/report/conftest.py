import html
import json
import re
import warnings
from itertools import product

import numpy as np
import pandas as pd
import pytest

import gfbacktest as gf
from gfbacktest.models.statistical.linear import Lasso
from gfbacktest.report import write_report
from gfbacktest.report.page import write_page
from gfbacktest.report.studies import fred_md, simulation
from gfbacktest.studies import paper
from gfbacktest.studies.sensitivity import Sensitivity
from gfbacktest.studies.simulation import ABLATED, ABLATIONS


@pytest.fixture(scope="session")
def planted_prices(make_prices):
    """SPY's return includes 0.6 times A's previous return."""
    returns = make_prices(rows=900).pct_change().fillna(0)
    returns["SPY"] += 0.6 * returns["A"].shift(fill_value=0)
    return 100 * (1 + returns).cumprod()


@pytest.fixture(scope="session")
def backtest(small):
    def run_backtest(prices, strategies, **options):
        close = prices["close"] if isinstance(prices, dict) else prices
        closes = dict.fromkeys(close.columns, "16:00 America/New_York")  # so a lead is genuine
        first_test = close.index[246].date()
        options = {"target": "SPY", "first_test": first_test, "closes": closes, **small, **options}
        with warnings.catch_warnings(action="ignore"):  # the unusual data is intentional
            return gf.backtest(prices, strategies, **options).run

    return run_backtest


@pytest.fixture(scope="session")
def make_sign_strategy():
    """A strategy that takes the sign of a ticker's last return, times a weight."""

    def make_strategy(ticker, weight=1):
        def take_sign(weights, market):
            return weight * ((weights > 0) * 2.0 - 1)

        return gf.Strategy(lambda market: market.returns[ticker], sizing=(take_sign,))

    return make_strategy


@pytest.fixture(scope="session")
def run(backtest, planted_prices, make_sign_strategy):
    """A learned strategy, and rules with right, wrong and random."""
    strategies = {
        "learner": gf.Strategy(gf.Learned(Lasso(), {"penalty": gf.Log(0.05, 0.5)})),
        "right": make_sign_strategy("A"),
        "wrong": make_sign_strategy("A", -1),
        "random": make_sign_strategy("B"),
    }
    return backtest(planted_prices, strategies, seeds=2, test=200, risk_free=2)


@pytest.fixture(scope="session")
def stocks(make_prices):
    """39 stocks whose drifts are constant and differ: momentum has only cross-sectional skill."""
    returns = make_prices(rows=700, tickers=[f"S{n:02}" for n in range(39)]).pct_change().fillna(0)
    return 100 * (1 + returns + np.linspace(-0.001, 0.001, 39)).cumprod()


@pytest.fixture(scope="session")
def momentum():
    return gf.Strategy(lambda market: market.close.pct_change(126))


@pytest.fixture(scope="session")
def portfolio_run(backtest, stocks, momentum):
    """A market-neutral portfolio that pays every kind of cost."""
    fields = {"close": stocks, "volume": stocks * 0 + 1e6}
    costs = {"borrow_bps": 50, "impact": 1, "capital": 2e6, "risk_free": 2}
    sizing = {"smooth": 5, "market_neutral": True, "rebalance": "weekly"}
    return backtest(fields, {"momentum": momentum}, target="all", **costs, **sizing)


@pytest.fixture(scope="session")
def portfolio_page(render_page, portfolio_run):
    return render_page(portfolio_run)


def extract_text(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


class Page:
    """A page's markup without its scripts, and the text that a reader sees."""

    def __init__(self, path):
        self.path = path
        self.markup = re.sub(r"(?s)<(script|style).*?</\1>", "", path.read_text(encoding="utf-8"))
        self.text = extract_text(self.markup)

    def read_table(self, title):
        """{row: {column: text}} of the first table after a heading."""
        markup = self.markup.split(f"<h3>{title}</h3>")[1].split("</table>")[0]
        head, *rows = (
            [extract_text(cell) for cell in re.findall(r"(?s)<t[hd]\b.*?</t[hd]>", row)]
            for row in markup.split("<tr>")[1:]
        )
        return {row[0]: dict(zip(head[1:], row[1:], strict=True)) for row in rows}

    @property
    def first_screen(self):
        return extract_text(self.markup.split('<section id="section-2">')[0])

    def read_plot(self, title):
        """For each pane, date x name: the values that its paths encode."""
        markup = self.markup.split(f"<h3>{title}</h3>")[1].split("</figure>")[0]
        names = [extract_text(name) for name in re.findall(r"(?s)<button.*?</button>", markup)]
        panes = []
        for scale, pane in re.findall(r"(?s)data-scale='(.*?)'(.*?)</svg>", markup):
            scale, lines = json.loads(scale), {}
            for number, data in re.findall(r'(?s)data-line="(\d+)".*? d="(.*?)"', pane):
                pieces = [np.array(re.split("[ l]", path), int) for path in data.split("M")[1:]]
                x, y = np.vstack([moves.reshape(-1, 2).cumsum(axis=0) for moves in pieces]).T
                values = pd.Series(-y * scale["step"], pd.to_datetime(x, unit="D"))
                lines[names[int(number)]] = values.groupby(level=0).first()
            frame = pd.DataFrame(lines)
            panes.append(np.exp(frame) if scale["log"] else frame)
        return panes


@pytest.fixture(scope="session")
def render_page(tmp_path_factory):
    """Every page is checked for undefined values that were not formatted as n/a."""

    def render_runs(*runs, **options):
        path = tmp_path_factory.mktemp("page") / "report.html"
        with warnings.catch_warnings(action="error"):
            write_report(runs, path, **options)
        page = Page(path)
        assert not re.search(r"\b(nan|NaN|NaT|inf|None(?! of)|-0\.0+%?(?= ))\b", page.text)
        return page

    return render_runs


@pytest.fixture(scope="session")
def page(render_page, run):
    return render_page(run)


@pytest.fixture(scope="session")
def make_sweep():
    def follow_trend(market, rows=1, ticker="A", size=1):
        return size * (market.returns[ticker].rolling(rows).mean() > 0)

    return lambda **grid: gf.Strategy(gf.Weights(follow_trend), grid=grid)


@pytest.fixture(scope="session")
def sweep_run(backtest, planted_prices, make_sweep):
    sweep = make_sweep(rows=[1, 2, 5], ticker=["A", "B"])
    return backtest(planted_prices, {"trend": sweep}, test=200)


@pytest.fixture(scope="session")
def sweep_page(render_page, sweep_run):
    return render_page(sweep_run)


@pytest.fixture(scope="session")
def render_study(tmp_path_factory):
    def write_study(study):
        path = tmp_path_factory.mktemp("study") / "report.html"
        facts = [("Conclusion", study.conclusion), *study.facts]
        write_page(path, study.title, study.sections, facts, study.warnings)
        return Page(path)

    return write_study


@pytest.fixture(scope="session")
def simulation_results():
    """Every model, observation and dimension over five seeds, at the paper's errors or at 0.5."""
    models = dict.fromkeys([*paper.SIMULATION.index, *ABLATIONS, *ABLATED])
    levels = {"model": models, "observation": [1, 2], "p": [100, 500, 1000], "seed": range(5)}
    results = pd.DataFrame(product(*levels.values()), columns=list(levels))
    published = paper.SIMULATION.stack().reindex(pd.MultiIndex.from_frame(results.iloc[:, :2]))
    return results.assign(test_mse=published.fillna(0.5).to_numpy() * (0.8 + 0.1 * results["seed"]))


@pytest.fixture(scope="session")
def simulation_page(render_study, simulation_results):
    errors = np.linspace(2, 0.2, 40).tolist()
    layer = {"layer": 1, "epochs": [0, 10, 20], "shares": [0.5, 0.7, 0.8]}
    details = {"curves": {"train": errors, "validation": errors}, "explained_variance": [layer]}
    importances = pd.DataFrame({"pca-nn": [0.7, 0.3]}, ["learning_rate", "width"])
    sensitivity = Sensitivity({"every epoch": details, "epoch 0": details}, importances)
    return render_study(simulation.build_page(simulation_results, sensitivity, "uniform"))


@pytest.fixture(scope="session")
def fred_md_results():
    """Test R² of the paper's five models on 127 series over three seeds, and the months."""
    names = [*paper.FRED_MD_R2.index, *(f"S{number}" for number in range(117))]
    index = pd.MultiIndex.from_product([names, range(3)], names=["series", "seed"])
    values = np.random.default_rng(0).uniform(0, 0.9, (len(index), 5))
    months = pd.DataFrame(0.0, pd.date_range("1980-01-01", periods=300, freq="MS"), names)
    return pd.DataFrame(values, index, paper.FRED_MD_RANK.index), months


@pytest.fixture(scope="session")
def fred_md_page(render_study, fred_md_results):
    return render_study(fred_md.build_page(*fred_md_results))
