import gfbacktest as gf
from gfbacktest.cli import demo
from gfbacktest.models import catalog

SHORT_SPAN = {"start": "2020-06-01", "train": 300, "seeds": 1, "trials": 2, "jobs": 1}


def test_the_demo_fits_the_default_models_and_writes_only_its_report(
    gfbacktest, tmp_path, monkeypatch
):
    monkeypatch.setattr(demo, "DEMO_OPTIONS", demo.DEMO_OPTIONS | SHORT_SPAN)
    gfbacktest("demo")
    [directory] = tmp_path.glob("*/*/")
    assert directory.parent.name == "reports"
    assert "survivors" in (directory / "report.html").read_text(encoding="utf-8")
    result = gf.load(directory)
    assert result.run.manifest.notes[0].code == "data.sample"
    features = result.fits.groupby("strategy")["features"].max()
    assert set(features.index) == set(catalog.DEFAULT_MODELS)
    assert features["lasso"] == 100
    assert result.summary["sharpe"].notna().all()
