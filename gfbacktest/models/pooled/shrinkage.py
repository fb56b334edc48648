"""Posterior means of a regression's coefficients, from its scores and their errors.

A score is the covariance of a regressor with the label. Labels have unit variance here.
"""

import numpy as np

EFFECT_COUNT, SWEEP_COUNT = 14, 5
NULL_PROBABILITY = 0.1  # the prior probability that an effect is absent
EFFECT_SIZES = 2.5e-5 * 4.0 ** np.arange(7)[:, None]  # shares of the label's variance
RIDGE_SIZES = np.r_[0, 1e-6 * 3.0 ** np.arange(11)][:, None]  # the same, for each regressor


class RidgePrior:
    """A Gaussian prior whose variance is averaged over `RIDGE_SIZES` by marginal likelihood."""

    def __init__(self, covariance: np.ndarray, error: np.ndarray) -> None:
        jitter = (1e-6 * np.trace(error) + 1e-18) * np.eye(len(error))
        whiten = np.linalg.inv(np.linalg.cholesky(error + jitter))
        left_vectors, self.singular_values, self.right_vectors = np.linalg.svd(whiten @ covariance)
        self.rotation = left_vectors.T @ whiten

    def compute_posterior_mean(self, scores: np.ndarray) -> np.ndarray:
        rotated = self.rotation @ scores
        variances = 1 + RIDGE_SIZES * self.singular_values**2
        evidence = -0.5 * (np.log(variances) + rotated**2 / variances).sum(axis=1)
        weights = np.exp(evidence - evidence.max())
        shrinkage = weights @ (RIDGE_SIZES * self.singular_values / variances) / weights.sum()
        return (shrinkage * rotated) @ self.right_vectors


def fit_single_effects(
    covariance: np.ndarray,
    scores: np.ndarray,
    noise: np.ndarray,
    prior: np.ndarray,
    linear_count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Fit a few effects, each on one unknown term, and a ridge on the leading terms.

    Each effect in turn is fitted to the residual of the others, averaged over all terms by their
    posterior probability: the "sum of single effects" regression.

    Args:
        covariance: The covariance matrix of the terms.
        scores: Each term's covariance with the label.
        noise: The variance of each score, for a term of unit variance.
        prior: Each term's probability of being an effect. It may sum to less than 1.
        linear_count: The number of leading terms that the ridge covers.

    Returns:
        The effects' coefficients for all terms, and the ridge's for the leading terms.
    """
    variance = np.maximum(np.diag(covariance), 0.02)
    signal_to_noise = EFFECT_SIZES * variance / noise
    shrinkage = signal_to_noise / (1 + signal_to_noise)
    log_prior = np.log(prior * (1 - NULL_PROBABILITY) / len(signal_to_noise))
    log_odds = log_prior - 0.5 * np.log1p(signal_to_noise)
    null_log_odds = np.log(NULL_PROBABILITY)
    linear_covariance = covariance[:linear_count, :linear_count]
    score_std = np.sqrt(noise[:linear_count])
    ridge = RidgePrior(linear_covariance, linear_covariance * np.outer(score_std, score_std))
    effects, slopes = np.zeros((EFFECT_COUNT, len(scores))), np.zeros(linear_count)
    residuals = scores.copy()
    for _ in range(SWEEP_COUNT):
        for effect in effects:
            residuals += covariance @ effect
            evidence = log_odds + shrinkage * (0.5 * residuals**2 / variance / noise)
            max_evidence = max(evidence.max(), null_log_odds)
            weights = np.exp(evidence - max_evidence)
            total_weight = weights.sum() + np.exp(null_log_odds - max_evidence)
            inclusion = (weights * shrinkage).sum(axis=0) / total_weight
            effect[:] = inclusion * residuals / variance
            residuals -= covariance @ effect
        residuals += covariance[:, :linear_count] @ slopes
        slopes = ridge.compute_posterior_mean(residuals[:linear_count])
        residuals -= covariance[:, :linear_count] @ slopes
    return effects.sum(axis=0), slopes
