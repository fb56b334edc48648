import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from gfbacktest.cli import main
from gfbacktest.data.alignment import align_dataset
from gfbacktest.data.dataset import Dataset


@pytest.fixture(scope="session")
def make_prices():
    """Independent random walks on business days."""

    def build_prices(rows=400, tickers=("A", "B", "C", "SPY"), seed=0, freq="B"):
        returns = np.random.default_rng(seed).normal(3e-4, 0.01, (rows, len(tickers)))
        dates = pd.date_range("2015-01-05", periods=rows, freq=freq, name="Date")
        return 100 * (1 + pd.DataFrame(returns, dates, list(tickers))).cumprod()

    return build_prices


@pytest.fixture
def prices(make_prices):
    return make_prices()


@pytest.fixture(scope="session")
def make_market():
    def build_market(prices, targets=("SPY",), rates=None):
        universe = [ticker for ticker in prices if ticker != "SPY"]
        rates = prices.iloc[:, :0] if rates is None else rates
        return align_dataset(Dataset({"close": prices}, rates), list(targets), universe).market

    return build_market


@pytest.fixture(scope="session")
def small():
    """Options for a quick run: on `prices`, three folds from row 246."""
    return {"train": 100, "valid": 20, "test": 60, "seeds": 1, "trials": 2, "jobs": 1}


@pytest.fixture
def gfbacktest(tmp_path):
    """Runs a command in the workspace `tmp_path`. It must succeed, or else fail plainly."""

    def invoke_command(*arguments, fails=False):
        arguments = ["--workspace", str(tmp_path), *map(str, arguments)]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert (result.exit_code != 0) == fails, result.output
        return result

    return invoke_command
