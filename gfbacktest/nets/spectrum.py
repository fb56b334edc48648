"""Principal axes of members x features x rows tensors: exact and differentiable, or tracked."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional

from gfbacktest.nets.matmul import multiply_batches

MIN_EIGENVALUE_GAP = 1e-10
JITTER = 1e-4
MAX_JITTER_ATTEMPTS = 5


def centre_rows(x: Tensor) -> Tensor:
    return torch.sub(x, x.sum(2, keepdim=True), alpha=1 / x.shape[2])


def compute_sum_of_squares(x: Tensor) -> Tensor:
    norm = torch.linalg.vector_norm(x, dim=(1, 2))
    return norm * norm


class Spectrum:
    """The eigendecomposition of a covariance, computed lazily and cached."""

    def __init__(self, x: Tensor) -> None:
        self.x = x
        self.is_wide = x.shape[1] > x.shape[2]

    @cached_property
    def centred(self) -> Tensor:
        return centre_rows(self.x) / max(self.x.shape[2] - 1, 1) ** 0.5

    @cached_property
    def matrix(self) -> Tensor:
        """The covariance or, where features outnumber rows, the rows' Gram matrix."""
        design = self.centred.mT if self.is_wide else self.centred
        # A member that has diverged must not stop the decomposition of the others.
        return multiply_batches(design, design.mT).nan_to_num(0, 0, 0)

    @cached_property
    def eigen(self) -> tuple[Tensor, Tensor]:
        return _compute_descending_eigh(self.matrix.detach())

    def compute_leading_axes(self, count: int) -> tuple[Tensor, Tensor]:
        """The leading axes (members x count x features) and their share of the variance."""
        matrix, (values, vectors) = self.matrix, self.eigen
        diagonal = matrix.detach().diagonal(dim1=1, dim2=2)
        share = values[:, :count].sum(1) / diagonal.sum(1)
        for attempt in range(MAX_JITTER_ATTEMPTS):
            is_degenerate = (-values[:, : count + 1].diff() <= _compute_min_gap(values)).any(1)
            if not is_degenerate.any():
                break
            noise = generate_fixed_noise(attempt, *matrix.shape[1:]).to(matrix)
            size = JITTER * diagonal.mean(1) * is_degenerate
            matrix = matrix + size[:, None, None] * (noise + noise.T) / 2
            values, vectors = _compute_descending_eigh(matrix.detach())
        axes = _LeadingEigenvectors.apply(matrix, values, vectors, count).mT
        if self.is_wide:
            axes = functional.normalize(multiply_batches(axes, self.centred.mT), dim=2)
        return functional.pad(axes, (0, 0, 0, count - axes.shape[1])), share


class _LeadingEigenvectors(torch.autograd.Function):
    """Magnus's derivative for the leading vectors alone. torch's formula divides by the gaps
    between all eigenvalues, and a wide hidden layer's trailing gaps are zero.
    """

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, values: Tensor, vectors: Tensor, count: int) -> Tensor:
        ctx.save_for_backward(values, vectors)
        return vectors[:, :, :count].clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        values, vectors = ctx.saved_tensors
        count = gradient.shape[2]
        gaps = values[:, None, :count] - values[:, :, None]
        inverse = torch.where(gaps.abs() > _compute_min_gap(values)[:, None], gaps.reciprocal(), 0)
        multiply = torch.bmm if vectors.is_cpu else multiply_batches
        matrix_gradient = multiply(vectors, inverse * multiply(vectors.mT, gradient))
        matrix_gradient = multiply(matrix_gradient, vectors[:, :, :count].mT)
        return (matrix_gradient + matrix_gradient.mT) / 2, None, None, None


def track_subspace(x: Tensor, basis: Tensor, iteration_count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Move `basis` (members x count x features) to the leading axes by subspace iteration.

    Returns the axes, largest first, the sum of squares along each, and `x` projected on them.
    """
    for _ in range(iteration_count):
        power_iterate = multiply_batches(centre_rows(multiply_batches(basis, x)), x.mT)
        basis = torch.linalg.qr(power_iterate.mT).Q.mT
    scores = centre_rows(projected := multiply_batches(basis, x))
    values, rotation = _compute_descending_eigh(
        multiply_batches(scores, scores.mT).nan_to_num(0, 0, 0)
    )
    return multiply_batches(rotation.mT, basis), values, multiply_batches(rotation.mT, projected)


def compute_alignment(axes: Tensor, previous: Tensor | None) -> Tensor:
    """Return the signed permutation that matches each axis to the most similar `previous` axis.

    The next layer then need not relearn their order and signs. Without `previous`, it makes each
    axis's largest loading positive.
    """
    if previous is None:
        largest = axes.detach().abs().argmax(2, keepdim=True)
        return axes.detach().gather(2, largest).sign()[:, :, 0].diag_embed()
    overlaps = multiply_batches(previous, axes.detach().mT).nan_to_num().cpu().numpy()
    permutations = np.zeros_like(overlaps)
    for overlap, permutation in zip(overlaps, permutations, strict=True):
        pairs = linear_sum_assignment(np.abs(overlap), maximize=True)
        permutation[pairs] = np.copysign(1, overlap[pairs])
    return torch.from_numpy(permutations).to(axes.device)


def generate_fixed_noise(seed: int, *shape: int) -> Tensor:
    """Return Gaussian noise that depends on neither the stack size nor the device."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def _compute_descending_eigh(matrix: Tensor) -> tuple[Tensor, Tensor]:
    values, vectors = torch.linalg.eigh(matrix)
    return values.flip(1), vectors.flip(2)


def _compute_min_gap(values: Tensor) -> Tensor:
    """The paper's threshold, or the rounding error of the eigenvalues where that is larger."""
    return (values[:, :1] * torch.finfo(values.dtype).eps).clamp(min=MIN_EIGENVALUE_GAP)
