from itertools import combinations

import numpy as np
import pytest
from scipy.stats import rankdata

from gfbacktest.analysis.overfitting import (
    BLOCK_COUNT,
    compute_block_edges,
    compute_overfitting_probability,
)


def compute_pbo(returns):
    starts = compute_block_edges(len(returns))[:-1]
    sums, squares = (np.add.reduceat(values, starts).T for values in (returns, returns**2))
    return compute_overfitting_probability(sums, squares, len(returns))


def test_pbo_matches_its_definition():
    returns = np.random.default_rng(0).normal(0, 0.01, (125, 8)) * np.arange(1, 9) + 0.002
    blocks, logits = np.split(returns, compute_block_edges(125)[1:-1]), []
    for half in combinations(range(BLOCK_COUNT), BLOCK_COUNT // 2):
        inside, outside = (
            np.concatenate([block for n, block in enumerate(blocks) if (n in half) == chosen])
            for chosen in (True, False)
        )
        best = np.argmax(inside.mean(0) / inside.std(0))
        rank = rankdata(outside.mean(0) / outside.std(0))[best] / 9
        logits.append(np.log(rank / (1 - rank)))
    assert compute_pbo(returns) == pytest.approx(np.mean(np.array(logits) < 0))


def test_pbo_is_half_on_noise_and_near_zero_with_one_skilled_variant():
    markets = np.random.default_rng(0).normal(0, 0.01, (100, 600, 21))
    assert np.mean([compute_pbo(returns) for returns in markets]) == pytest.approx(0.5, abs=0.06)
    assert compute_pbo(markets[0] + 0.004 * (np.arange(21) == 7)) < 0.02


def test_pbo_is_half_for_duplicates_and_nan_for_small_samples():
    returns = np.random.default_rng(0).normal(0, 0.01, (600, 1))
    assert compute_pbo(returns.repeat(5, axis=1)) == 0.5
    assert np.isnan([compute_pbo(returns), compute_pbo(returns.reshape(30, 20))]).all()
