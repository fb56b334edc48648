"""Every public name is typed and documented, and its example runs."""

import doctest
import inspect
import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gfbacktest as gf

REFERENCE = runpy.run_path(Path(__file__).parents[1] / "docs" / "make_api.py")
PUBLIC = REFERENCE["list_public_objects"]()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_explains_its_parameters_and_its_example_runs(
    name, prices, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    docstring = inspect.cleandoc(PUBLIC[name].__doc__)
    form = REFERENCE["format_signature"](name, PUBLIC[name]).removeprefix(name)
    own = form.partition("*, ")[0] if "options:" in docstring else form
    for parameter in re.findall(r"(?:^\(|, )\**([a-z_]+)(?=[=,)])", own):
        assert re.search(rf"^ +[\w*, ]*\b{parameter}\b[\w, ]*:", docstring, re.MULTILINE), parameter
    names = {"gf": gf, "np": np, "pd": pd, "prices": prices}
    if is_analysis := name.startswith("gfbacktest.analysis"):
        module = inspect.getmodule(PUBLIC[name])
        names |= {key: getattr(module, key) for key in module.__all__}
    example = doctest.DocTestParser().get_doctest(docstring, names, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted or is_analysis
    assert not failed


def test_the_page_is_made_from_the_docstrings():
    written = REFERENCE["PAGE"].read_text(encoding="utf-8")
    assert written == REFERENCE["render_page"](), "run `python docs/make_api.py`"
    assert all(f"### {name}\n" in written for name in PUBLIC)
