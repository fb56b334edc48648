"""A fit is cached under everything that a user's model imports and reads."""

import re

import loky
import numpy as np
import pandas as pd
import pytest

from gfbacktest.introspection.hashing import hash_objects, traverse_object_graph
from gfbacktest.learning.fitting import worker
from gfbacktest.learning.fitting.runner import run_jobs
from gfbacktest.parallel import remote
from gfbacktest.parallel.executor import ComputeOptions
from gfbacktest.strategy.discovery import Plugin

MODEL = """
import functools, importlib, json, os, re
from pathlib import Path
import numpy as np, pandas as pd
from sklearn.base import BaseEstimator
import gfbacktest as gf
HERE = Path(__file__).parent
{}
class Model(BaseEstimator):
    def fit(self, X, y):
        {}
        self.sign_ = sign
        return self

    def predict(self, X):
        return self.sign_ * np.asarray(X)[:, 0]

strategy = gf.Strategy(gf.Learned(Model()))
"""
DEPENDENCIES = {
    "import": ("", "import _helper; sign = _helper.SIGN"),
    "from a package": ("", "from _package.inner import SIGN as sign"),
    "a computed name": ("", "sign = importlib.import_module('_he' + 'lper'.lower()).SIGN"),
    "a file": ("", "sign = json.loads((HERE / 'SIGN'.lower()).read_text())"),
    "a file, once": (
        "read = functools.cache(lambda: int((HERE / 'sign').read_text()))",
        "sign = read()",
    ),
    "parquet": ("", "sign = pd.read_parquet(HERE / 'SIGN.PARQUET'.lower()).iloc[0, 0]"),
    "a variable": ("", "sign = int(os.environ['SIGN'])"),
}


def load_estimator(directory, top, body):
    (directory / "mine.py").write_text(MODEL.format(top, body))
    return Plugin("mine", directory / "mine.py").load().strategy.forecast.estimator


@pytest.fixture
def fit(make_job, tmp_path):
    """The sign of each of two fits of a model, and how many were made."""

    def run_fits(top, body):
        model, counts = load_estimator(tmp_path, top, body), []
        jobs = [make_job(model, seed=seed) for seed in range(2)]
        fits = run_jobs(
            jobs, ComputeOptions(1, cache=tmp_path / "cache"), lambda _, n: counts.append(n)
        )
        first = jobs[0].task.x_test[:, 0]
        return [round(np.corrcoef(result.test, first)[0, 1]) for result in fits], counts[0]

    return run_fits


@pytest.mark.parametrize("way", DEPENDENCIES)
def test_an_edit_to_what_fit_imports_or_reads_refits(way, fit, tmp_path, monkeypatch):
    (tmp_path / "_package").mkdir()
    for sign in (1, -1):
        for module in ("_helper.py", "_package/inner.py"):
            (tmp_path / module).write_text(f"SIGN = {sign:+}")
        (tmp_path / "sign").write_text(f"{sign:2}")
        pd.DataFrame({"sign": [sign]}).to_parquet(tmp_path / "sign.parquet")
        monkeypatch.setenv("SIGN", str(sign))
        assert fit(*DEPENDENCIES[way]) == ([sign, sign], 2)
        assert fit(*DEPENDENCIES[way]) == ([sign, sign], 0)


def test_a_log_that_fit_writes_refits_nothing(fit):
    way = "LOG = HERE / 'fits.txt'", "sign = 1; LOG.open('a').write('fitted')"
    assert [fit(*way)[1] for _ in range(3)] == [2, 0, 0]


def test_what_cannot_be_hashed_is_not_cached(fit, tmp_path):
    for sign in (1, -1):
        assert fit(f"SIGNS = ({sign} for _ in range(9))", "sign = next(SIGNS)") == ([sign] * 2, 2)
    assert not list(tmp_path.glob("cache/*.npz"))


def test_a_regular_expression_is_hashed_by_its_pattern():
    assert hash_objects(re.compile("a")) != hash_objects(re.compile("b"))
    assert traverse_object_graph(re.compile("a")).code.hashable


def test_a_module_imported_inside_fit_is_sent_to_a_worker_that_lacks_it(make_job, tmp_path):
    (tmp_path / "_helper.py").write_text("SIGN = -1")
    job = make_job(load_estimator(tmp_path, *DEPENDENCIES["import"]))
    arguments = [job], traverse_object_graph(job.estimator).code, "cpu", None
    call = remote.make_remote_call("fit", remote.pickle_value("fit", worker.fit_jobs), arguments)
    (tmp_path / "_helper.py").unlink()
    with loky.ProcessPoolExecutor(1) as pool:
        [result], _ = pool.submit(call).result()
    assert np.corrcoef(result.test, job.task.x_test[:, 0])[0, 1] == pytest.approx(-1)
