"""Selection of the additive components and interactions that forecast the specific return."""

from dataclasses import dataclass

import numpy as np

from gfbacktest.models.pooled import curves
from gfbacktest.models.pooled.moments import RunningSums
from gfbacktest.models.pooled.shrinkage import fit_single_effects
from gfbacktest.models.pooled.terms import (
    CURVE_TABLES,
    UNIVARIATE_CURVE_COUNT,
    ProductTerms,
    build_terms,
)

RETAINED_TERM_COUNT = 100  # candidates from the previous fit
ADDED_TERM_COUNT = 120  # candidates from screening
LEADING_TERM_COUNT = 15  # the largest terms, for whose features other curves are also tried
ALTERNATIVE_TERM_COUNT = 5  # other curves per leading term
MIN_RELATIVE_SIZE = 0.02  # of the largest component's root mean square
INITIAL_ROUND_COUNT = 3  # of screening and fitting; a warm-started fit runs one


@dataclass(frozen=True)
class Components:
    """Coefficients of the selected terms, in the units of the specific label."""

    feature_count: int
    term_indices: np.ndarray
    coefficients: np.ndarray

    def build_lookup_tables(self) -> tuple[np.ndarray, dict[tuple[int, int], np.ndarray]]:
        """Return feature x bin, and bin x bin for each pair with a non-negligible interaction."""
        terms = build_terms(self.feature_count)
        univariate = np.zeros((self.feature_count, curves.BIN_COUNT))
        pairs: dict[tuple[int, int], np.ndarray] = {}
        for term, coefficient in zip(self.term_indices, self.coefficients, strict=True):
            first, second = terms.features[:, term].tolist()
            first_curve, second_curve = CURVE_TABLES[terms.curves[:, term]]
            if first == second:
                univariate[first] += coefficient * first_curve
            else:
                table = coefficient * np.outer(first_curve, second_curve)
                pairs[first, second] = pairs.get((first, second), 0) + table
        compute_size = curves.compute_root_mean_square
        max_size = max(map(compute_size, [*univariate, *pairs.values()]))
        min_size = max(MIN_RELATIVE_SIZE * max_size, 1e-4)
        return univariate, {key: v for key, v in pairs.items() if compute_size(v) > min_size}


def select_components(moments: RunningSums, previous: Components | None) -> Components:
    """Fit the terms of `previous` together with those that best explain its residual."""
    terms, bins = build_terms(moments.curved_count), moments.sample[:, : moments.curved_count]
    basis, label_std = curves.build_basis_design(bins), moments.variances[1] ** 0.5
    bin_shares = curves.compute_histograms(bins) / len(bins)
    means = terms.gather_sums(bin_shares, basis.T @ basis / len(bins))
    variances = np.maximum(_compute_mean_squares(terms, bins, bin_shares) - means**2, 0.02)
    scores = terms.gather_sums(moments.histograms / moments.pairs.weight, moments.pairs.mean)
    scores = (scores - moments.pairs.mean[0, 0] * means) / label_std
    noise = _estimate_score_variances(moments, terms, basis)

    linear_terms = np.arange(moments.curved_count) * UNIVARIATE_CURVE_COUNT
    selected, fit = linear_terms, 0.0 * linear_terms
    if previous:
        selected, fit = previous.term_indices, previous.coefficients / label_std
    values = terms.evaluate_terms(selected, bins)
    for _ in range(1 if previous else INITIAL_ROUND_COUNT):
        fitted = fit.astype(np.float32) @ values
        fitted -= fitted.mean()
        products = basis.T @ (basis * fitted[:, None])
        explained = terms.gather_sums(curves.compute_histograms(bins, fitted), products)
        residuals = scores - explained / len(bins)
        error = noise + fitted.var() / len(bins)  # adds the sampling error of `bins`
        before, after = (score**2 / (2 * variances * error) for score in (scores, residuals))
        candidates = _select_candidate_terms(terms, selected, fit, before, after)
        selected = np.r_[linear_terms, np.setdiff1d(candidates, linear_terms)]
        values = terms.evaluate_terms(selected, bins)
        covariance = values @ values.T / len(bins) - np.outer(means[selected], means[selected])
        fit, slopes = fit_single_effects(
            covariance, scores[selected], error[selected], terms.prior[selected], len(linear_terms)
        )
        fit[: len(linear_terms)] += slopes
    return Components(moments.curved_count, selected, fit * label_std)


def _compute_mean_squares(
    terms: ProductTerms, bins: np.ndarray, bin_shares: np.ndarray
) -> np.ndarray:
    sample = bins[:: -(-len(bins) // 3000)]  # suffices for screening
    squared_curves = (curves.INTERACTION_CURVES**2).astype(np.float32)
    squares = squared_curves.take(sample, axis=0).reshape(len(sample), -1)
    univariate = bin_shares @ curves.UNIVARIATE_CURVES**2
    return np.r_[univariate.ravel(), (squares.T @ squares)[terms.cells] / len(sample)]


def _estimate_score_variances(
    moments: RunningSums, terms: ProductTerms, basis: np.ndarray
) -> np.ndarray:
    """Estimate the score variance of each unit term, at least that of independent rows."""
    count, squares = moments.curved_count, basis**2
    feature = np.r_[0, 1 + np.repeat(np.arange(count), curves.BASIS.shape[1] - 1)]
    aggregation = np.eye(count + 1)[feature]
    observed = aggregation.T @ moments.pairs.error @ aggregation / moments.variances[1]
    measured = observed / (aggregation.T @ (squares.T @ squares) @ aggregation / len(basis))
    measured /= 1 + 1.5 * (2 / moments.pairs.block_count) ** 0.5  # discounts sampling error
    first, second = terms.features + 1
    variances = measured[first, np.where(first == second, 0, second)]
    return np.maximum(variances, 1 / moments.effective_row_count)


def _select_candidate_terms(
    terms: ProductTerms,
    selected: np.ndarray,
    fit: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
) -> np.ndarray:
    """`before` and `after` are each term's evidence before and after subtracting the fit."""
    by_size, prior = selected[np.argsort(-np.abs(fit), kind="stable")], np.log(terms.prior)
    pair = terms.features[0] * len(terms.prior) + terms.features[1]
    candidates = [
        by_size[:RETAINED_TERM_COUNT],
        np.argsort(-after - prior, kind="stable")[:ADDED_TERM_COUNT],
    ]
    for leading_pair in np.unique(pair[by_size[:LEADING_TERM_COUNT]]):
        alternatives = np.flatnonzero(pair == leading_pair)
        order = np.argsort(-before[alternatives] - prior[alternatives], kind="stable")
        candidates.append(alternatives[order[:ALTERNATIVE_TERM_COUNT]])
    return np.concatenate(candidates)
