import pytest

from gfbacktest.audit import auditor, grids
from gfbacktest.audit.budget import REDUCED_BUDGET


@pytest.fixture
def reduced_audit_budget(monkeypatch):
    for module in (auditor, grids):
        monkeypatch.setattr(module, "compute_budget", lambda *_: REDUCED_BUDGET)
