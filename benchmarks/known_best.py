"""How near gfnn and the lasso come to the best forecast on planted markets, through a backtest.

python benchmarks/known_best.py [--markets 10] [--first-seed 1000]
"""

import argparse

import pandas as pd
from planted_market import generate_planted_market

import gfbacktest as gf

MODELS = ["gfnn", "lasso"]


def compute_scores(seed: int, strength: float, jobs: int | None) -> dict[str, float]:
    """With a signal, the share of the best forecast's IC; without, R2 against zero."""
    prices, oracle = generate_planted_market(seed, strength, 2000)
    run, scores = gf.backtest(prices, MODELS, target="INDEX", jobs=jobs).run, {}
    for name in MODELS:
        forecast, realized = (
            run.get_table(name)[column]["INDEX"] for column in ("forecast", "realized")
        )
        if strength:
            scores[name] = forecast.corr(realized) / oracle.corr(realized)
        else:
            scores[name] = 1 - ((realized - forecast) ** 2).sum() / (realized**2).sum()
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--markets", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.markets)
    for label, strength in (("Share of the best IC", 0.5), ("R2 with nothing to forecast", 0)):
        table = pd.DataFrame([compute_scores(seed, strength, args.jobs) for seed in seeds])
        print(
            label, *(f"{n}: {s.mean():.2%} +/- {s.std():.2%}" for n, s in table.items()), sep="; "
        )


if __name__ == "__main__":
    main()
