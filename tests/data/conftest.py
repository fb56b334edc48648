import pytest

from gfbacktest.data.importers.options import ImportOptions
from gfbacktest.data.importers.series import read_series
from gfbacktest.data.store.store import Store


class AutocommitStore(Store):
    def add_histories(self, histories, replace=False, force=False):
        with self.open_transaction() as transaction:
            return transaction.add_histories(histories, replace, force)


@pytest.fixture
def store(tmp_path):
    return AutocommitStore(tmp_path / "data")


@pytest.fixture
def diagnostics():
    return []


@pytest.fixture
def read_histories(tmp_path, diagnostics):
    """Reads text, or a path, into histories by ticker; any diagnostics go to `diagnostics`."""

    def read_source(source, **options):
        if isinstance(source, str):
            (tmp_path / "file.csv").write_bytes(source.encode())
            source = tmp_path / "file.csv"
        histories, new_diagnostics = read_series([source], ImportOptions(**options))
        diagnostics.extend(new_diagnostics)
        return {history.ticker: history for history in histories}

    return read_source


@pytest.fixture
def read_values(read_histories):
    """As `read_histories`, but gives {ticker: {"2024-01-15": value}}."""

    def read_source_values(source, **options):
        return {
            ticker: {f"{day:%Y-%m-%d}": value for day, value in history.values.items()}
            for ticker, history in read_histories(source, **options).items()
        }

    return read_source_values
