import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import gfbacktest as gf


@pytest.mark.parametrize(
    ("make", "remedy"),
    [
        (lambda: gf.Learned(Ridge), r"Learned\(Ridge\(\)\)"),
        (lambda: gf.Learned(Ridge(), {"alhpa": gf.Log(1, 2)}), "Did you mean 'alpha'"),
        (lambda: gf.Learned(Ridge(), {"alpha": [1, 2]}), "gf.Log"),
        (lambda: gf.Learned(Ridge(), features=pd.DataFrame()), "function of the market"),
        (lambda: gf.Learned(Ridge(), horizon=0), "1 or more"),
        (lambda: gf.Strategy(Ridge()), "gf.Learned"),
        (lambda: gf.Strategy(abs, sizing=[0.5]), "step"),
        (lambda: gf.Forecasts(pd.DataFrame()), "name of a field"),
        (lambda: gf.EntryExit(abs, stop_loss=4), "between 0 and 1"),
        (lambda: gf.Strategy(gf.EntryExit(abs), sizing=gf.cap(1)), "no sizing"),
        (lambda: gf.Strategy(gf.EntryExit(abs), grid={"stop_loss": [0.1, 5]}), "cannot be 5"),
        (lambda: gf.Ensemble({"a": abs}), "a name and a weight"),
        (lambda: gf.Composite({"a": (abs, float("nan"))}), "non-zero number"),
        (lambda: gf.Strategy(gf.Ensemble({"a": (gf.Weights({"A": 1}), 1)})), "gf.Composite"),
        (lambda: gf.Strategy(abs, constraints={"max_weight": 1}), "gf.Constraints"),
        (lambda: gf.Strategy(abs, rebalance="montly"), "Did you mean 'monthly'"),
    ],
)
def test_a_mistake_is_refused_with_its_remedy(make, remedy):
    with pytest.raises(gf.UserError, match=remedy):
        make()


def test_one_target_or_step_needs_no_tuple():
    strategy = gf.Strategy(abs, targets="SPY", sizing=max)
    assert (strategy.targets, strategy.sizing) == (("SPY",), (max,))


def test_steps_from_an_iterator_are_kept():
    assert gf.Strategy(abs, sizing=filter(None, [min, None, max])).sizing == (min, max)


def test_an_allocation_is_weights():
    assert isinstance(gf.Strategy(gf.Allocation()).forecast, gf.Weights)
