"""Shallow boosted trees on trend, volatility and dispersion, a week ahead."""

import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor

import gfbacktest as gf


def compute_features(market):
    target_returns = market.returns[market.target]
    members = market.returns[market.universe]
    daily = {
        "trend": target_returns,
        "size_of_moves": target_returns.abs(),
        "dispersion": members.std(axis=1),
        "breadth": (members > 0).sum(axis=1) / members.count(axis=1),
    }
    return pd.DataFrame(
        {
            f"{name}_{days}": series.rolling(days, min_periods=days // 2).mean()
            for name, series in daily.items()
            for days in (5, 20, 60)
        }
    )


trees = HistGradientBoostingRegressor(max_iter=50, min_samples_leaf=40, max_features=0.5)
space = {"learning_rate": gf.Log(0.005, 0.2), "max_depth": gf.Int(1, 3)}
strategy = gf.Strategy(gf.Learned(trees, space, compute_features, horizon=5, trials=6))
