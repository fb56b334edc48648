import pandas as pd

from gfbacktest.spreadsheet import to_csv


def test_columns_with_the_same_name_keep_their_own_values():
    table = pd.DataFrame([["=a", -0.5, "b"]], columns=["factor", "factor", "+x"])
    assert to_csv(table) == "factor,factor,'+x\n'=a,-0.5,b\n"
