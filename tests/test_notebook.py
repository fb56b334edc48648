"""The notebook guide, run by a real kernel."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient

import gfbacktest as gf

GUIDE = Path(__file__).parents[1] / "docs" / "guide.ipynb"


def test_the_guide_shows_a_verdict_plots_and_a_short_error(tmp_path):
    notebook = nbformat.read(GUIDE, as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    displayed = [output["data"] for output in outputs if "data" in output]

    [inline] = [data["text/html"] for data in displayed if "<img" in data.get("text/html", "")]
    assert gf.load(tmp_path / "reports/ridge").verdicts["verdict"].item() in " ".join(
        inline.split()
    )
    assert sum("image/png" in data for data in displayed) == 3
    assert gf.FittedModel.load(tmp_path / "ridge.pickle").feature_names[0] == "momentum"
    [error] = [output for output in outputs if output["output_type"] == "error"]
    assert error["traceback"] == [f"LookAheadError: {error['evalue']}"]
