import numpy as np
import pytest
from sklearn.linear_model import Ridge

from gfbacktest.audit.auditor import Auditor
from gfbacktest.learning import walk_forward
from gfbacktest.learning.fitting.job import Job
from gfbacktest.learning.fitting.space import Log
from gfbacktest.learning.fitting.task import Task


@pytest.fixture(scope="session")
def make_task():
    def build_task(seed=0, test_rows=30):
        rng = np.random.default_rng(seed)
        x = rng.normal(5, 2, (200, 4))
        y = 0.01 * (x[:, 0] + rng.standard_normal(200))
        return Task(x[:80], y[:80], x[80:110], y[80:110], x[110 : 110 + test_rows], tuple("abcd"))

    return build_task


@pytest.fixture(scope="session")
def make_job(make_task):
    def build_job(estimator=None, space=None, task=None, trials=3, seed=0, label="the job"):
        if estimator is None:
            estimator, space = Ridge(), space or {"alpha": Log(0.01, 100)}
        return Job(label, estimator, space or {}, task or make_task(), trials, seed)

    return build_job


@pytest.fixture
def submitted_jobs(monkeypatch):
    """Every job that a backtest submits."""
    submitted, run_jobs = [], walk_forward.run_jobs

    def record_jobs(jobs, *arguments):
        submitted.extend(jobs)
        return run_jobs(jobs, *arguments)

    monkeypatch.setattr(walk_forward, "run_jobs", record_jobs)
    return submitted


@pytest.fixture
def audited_features(monkeypatch):
    """The strategy's name for each completed audit of a features function."""
    names, evaluate = [], Auditor.evaluate

    def record_call(auditor, call, *arguments):
        result = evaluate(auditor, call, *arguments)
        if call.role == "features function":
            names.append(call.strategy)
        return result

    monkeypatch.setattr(Auditor, "evaluate", record_call)
    return names
