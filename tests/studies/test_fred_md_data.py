from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gfbacktest.errors import UserError
from gfbacktest.studies.fred_md_data import make_series_task, read_fred_md

PUBLISHED = Path(__file__).parents[3] / "shared" / "data" / "fred_md"
HEADER = "sasdate,A,B,C,D,E,F,G\nTransform:,1,2,3,4,5,6,7\n"
ROWS = "".join(
    f"{month}/1/1980" + f",{level}" * 7 + "\n" for month, level in enumerate((1, 2, 6), 1)
)


@pytest.mark.skipif(not PUBLISHED.exists(), reason="FRED-MD may not be redistributed")
@pytest.mark.parametrize("name", ["2022-08.csv", "2022-08_from_1980.csv"])
def test_equal_to_mccracken_and_ng(name):
    months = read_fred_md(PUBLISHED / name)
    expected = np.genfromtxt(PUBLISHED / "2022-08_from_1980_transformed.csv", delimiter=",")
    np.testing.assert_allclose(months, expected, rtol=5e-5, atol=1e-12)
    task, y_test = make_series_task(months, "RPI")
    assert (task.x_train.shape, len(task.y_valid), len(y_test)) == ((140, 126), 60, 130)


def test_each_transform_code(tmp_path):
    (tmp_path / "f.csv").write_text(HEADER + ROWS + ",,,,,,,\n")
    expected = [6, 4, 3, np.log(6), np.log(3), np.log(1.5), 1]
    np.testing.assert_allclose(read_fred_md(tmp_path / "f.csv"), [expected])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a monthly FRED-MD file"),
        ("Date,Close\n2020-01-02,1\n", "not a monthly FRED-MD file"),
        (HEADER + ROWS.replace(",6", ",six"), "six"),
        (HEADER.replace("7", "8") + ROWS, "G needs a transform code"),
        (HEADER + ROWS.replace("3/1", "4/1"), "each month"),
        (HEADER + ROWS.replace("1980", "1970"), "no values from 1980"),
    ],
)
def test_other_files_are_refused(tmp_path, text, cause):
    (tmp_path / "f.csv").write_text(text)
    with pytest.raises(UserError, match=cause):
        read_fred_md(tmp_path / "f.csv")


def test_the_target_is_no_feature_and_test_months_come_last():
    months = pd.DataFrame({"A": np.arange(330.0), "B": -np.arange(330.0)})
    task, y_test = make_series_task(months, "A")
    assert task.columns == ("B",)
    assert sorted([*task.y_train, *task.y_valid]) == list(range(200))
    assert list(y_test) == list(-task.x_test[:, 0]) == list(range(200, 330))
