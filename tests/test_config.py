import subprocess
import sys

import pandas as pd
import pytest

from gfbacktest.config import OPTIONS, Settings, parse_settings
from gfbacktest.errors import UserError, use_flag_syntax


def test_the_declared_defaults_are_valid_and_survive_a_round_trip():
    assert parse_settings(Settings().to_dict()) == Settings()
    assert list(Settings().to_dict()) == list(OPTIONS)
    options = {"target": "A, B", "start": "2020-01-02", "cost_bps": pd.Series({"A": 5}), "top": "3"}
    settings = parse_settings(options)
    assert settings.explicit == tuple(sorted(options))
    assert settings.to_dict(exclude_defaults=True) == {
        "target": ["A", "B"],
        "start": "2020-01-02",
        "cost_bps": {"A": 5},
        "top": 3,
    }
    assert parse_settings(settings.to_dict()) == settings


@pytest.mark.parametrize("value", [-1, float("nan"), {"A": 1e4}, "many"])
def test_an_invalid_value_names_the_option_in_the_callers_syntax(value):
    with pytest.raises(UserError, match=r"^`cost_bps` cannot be"):
        parse_settings({"cost_bps": value})
    with use_flag_syntax(), pytest.raises(UserError, match=r"^--cost-bps cannot be"):
        parse_settings({"cost_bps": value})


def test_help_imports_no_heavy_library():
    script = (
        "import sys; from gfbacktest.cli import main\n"
        "for command in ([], ['run'], ['study', 'etf']):\n"
        "    main([*command, '--help'], standalone_mode=False)\n"
        "assert not {'numpy', 'pandas', 'pydantic'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)
