"""The factor layers of Guo, Cucuringu and Shestopaloff: PCA, Soft PCA and variable selection."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from gfbacktest.errors import UserError
from gfbacktest.nets.layers import Dense, Layer, to_stack_layout
from gfbacktest.nets.matmul import multiply_batches
from gfbacktest.nets.spectrum import (
    Spectrum,
    centre_rows,
    compute_alignment,
    compute_sum_of_squares,
    generate_fixed_noise,
    track_subspace,
)

DEFAULT_PCA_SCHEDULE = (1, 3, 5, 7, 9, 11, 13, 15, 20, 30, 40)
OVERSAMPLED_AXIS_COUNT = 4  # extra tracked axes, which speed up convergence of those in use
MAX_SUBSPACE_ITERATIONS = 3


class PCA(Layer):
    """Projection on the input's leading principal axes, divided by sqrt(inputs).

    The axes are state. They are recomputed in the first training step of each scheduled epoch,
    where the gradient passes through them; a first layer's are computed once.

    Args:
        inputs: The number of input columns.
        factors: The number of output columns.
        schedule: The epochs in which the axes are recomputed, besides epoch 1.
        tracking: Update the previous axes by subspace iteration instead. It is several times
            cheaper, and passes no gradient.

    Example:
        >>> import torch
        >>> from gfbacktest.nets import PCA
        >>> layer = PCA(6, 2)
        >>> layer(torch.randn(50, 1) * torch.ones(6)).shape
        torch.Size([50, 2])
        >>> round(layer.explained_variance[1], 3)
        1.0
    """

    axes: Tensor
    basis: Tensor
    explained: Tensor  # the share of variance at each scheduled epoch; NaN until then

    def __init__(
        self,
        inputs: int,
        factors: int,
        schedule: Iterable[int] = DEFAULT_PCA_SCHEDULE,
        tracking: bool = False,
    ) -> None:
        super().__init__()
        if not 1 <= factors <= inputs:
            raise UserError(f"PCA of {inputs} inputs takes 1 to {inputs} factors, not {factors}.")
        self.schedule = tuple(sorted({1, *(epoch for epoch in schedule if epoch > 1)}))
        self.tracking = tracking and factors + OVERSAMPLED_AXIS_COUNT < inputs
        self.register_buffer("axes", torch.zeros(1, factors, inputs))
        self.register_buffer("explained", torch.full((1, len(self.schedule)), torch.nan))
        if self.tracking:
            basis = generate_fixed_noise(0, 1, factors + OVERSAMPLED_AXIS_COUNT, inputs)
            self.register_buffer("basis", basis)

    def extra_repr(self) -> str:
        _, factors, inputs = self.axes.shape
        return f"{inputs}, {factors}, schedule={self.schedule}, tracking={self.tracking}"

    @property
    def loadings(self) -> Tensor:
        return self.axes

    @property
    def explained_variance(self) -> dict[int, float]:
        """The share of the input's variance in the factors, by epoch of recomputation."""
        shares = zip(self.schedule, self.explained[0].tolist(), strict=True)
        return {epoch: share for epoch, share in shares if share >= 0}

    def begin_epoch(self, epoch: int) -> None:
        self.epoch = epoch
        self.needs_all_rows = epoch in self.schedule and (epoch == 1 or not self.is_first)
        self.needs_autograd = self.needs_all_rows and not self.tracking
        self.frozen = not self.needs_all_rows and self.is_first

    def initialize_from_spectrum(self, spectrum: Spectrum) -> None:
        self._set_axes(*spectrum.compute_leading_axes(self.axes.shape[1]))
        self.frozen = True

    def forward(self, x: Tensor) -> Tensor:
        if self.explained[0, 0].isnan():
            if not self.training:
                raise UserError("This PCA layer has no axes yet: run it once in training mode.")
            self.begin_epoch(1)
        return super().forward(x)

    def transform(self, x: Tensor, training: bool) -> Tensor:
        if not (training and self.needs_all_rows):
            return multiply_batches(self.axes, x)
        if self.tracking and not self.is_first:
            return self._track_axes(x)
        axes, share = Spectrum(x).compute_leading_axes(self.axes.shape[1])
        aligned_axes = multiply_batches(self._set_axes(axes, share), axes)
        return multiply_batches(aligned_axes / x.shape[1] ** 0.5, x)

    def backward(self, x: Tensor, out: Tensor, gradient: Tensor) -> Tensor:
        return multiply_batches(self.axes.mT, gradient)

    def _track_axes(self, x: Tensor) -> Tensor:
        factors, index = self.axes.shape[1], self.schedule.index(self.epoch)
        elapsed = self.epoch - self.schedule[index - 1] if index else MAX_SUBSPACE_ITERATIONS
        data, iteration_count = x.detach(), min(elapsed, MAX_SUBSPACE_ITERATIONS)
        basis, variances, projected = track_subspace(data, self.basis, iteration_count)
        self.basis.copy_(basis)
        mean_term = compute_sum_of_squares(data.sum(2, keepdim=True)) / x.shape[2]
        share = variances[:, :factors].sum(1) / (compute_sum_of_squares(data) - mean_term)
        permutation = self._set_axes(basis[:, :factors], share)
        if x.requires_grad:
            return multiply_batches(self.axes, x)
        return multiply_batches(permutation / x.shape[1] ** 0.5, projected[:, :factors])

    def _set_axes(self, axes: Tensor, share: Tensor) -> Tensor:
        """Store `axes` aligned with the previous ones, and return the signed permutation used."""
        permutation = compute_alignment(axes, self.axes if self.epoch > 1 else None)
        self.axes.copy_(multiply_batches(permutation, axes.detach()) / axes.shape[2] ** 0.5)
        self.explained[:, self.schedule.index(self.epoch)] = share.nan_to_num(0)
        self.needs_all_rows = self.needs_autograd = False
        return permutation


class SoftPCA(Dense):
    """A linear layer with penalties that make it approximate PCA.

    Args:
        inputs: The number of input columns.
        factors: The number of output columns.
        variance: The weight of the squared difference of the mean input and output variances.
        orthogonality: The weight of the summed squares of the output's covariances.
        freeze_after: As a first layer, it stops learning after this epoch.
        warm_start: Start from the first input's principal axes, with the learning rate divided by
            `inputs` to suit weights of that size.

    Example:
        >>> import torch
        >>> from gfbacktest.nets import SoftPCA
        >>> SoftPCA(6, 2, warm_start=True)(torch.randn(50, 6)).shape
        torch.Size([50, 2])
    """

    variance: Tensor
    orthogonality: Tensor

    def __init__(
        self,
        inputs: int,
        factors: int,
        variance: float = 1.0,
        orthogonality: float = 0.01,
        freeze_after: int = 50,
        warm_start: bool = False,
    ) -> None:
        super().__init__(inputs, factors)
        self.freeze_after, self.warm_start = freeze_after, warm_start
        self.register_buffer("variance", torch.tensor([float(variance)]))
        self.register_buffer("orthogonality", torch.tensor([float(orthogonality)]))
        # From the last training step: centred input and output, variance gap, output scatter.
        self.moments: list[Tensor] = []
        if warm_start:
            self.learning_rate_scale = 1 / inputs
            self.weight.data.zero_()

    def extra_repr(self) -> str:
        _, _, factors, inputs = self.weight.shape
        settings = f"freeze_after={self.freeze_after}, warm_start={self.warm_start}"
        return f"{inputs}, {factors}, {settings}"

    @property
    def loadings(self) -> Tensor:
        return self.weight[:, 0]

    def begin_epoch(self, epoch: int) -> None:
        frozen = self.is_first and epoch > self.freeze_after
        if frozen != self.frozen:
            self.frozen = frozen
            self.requires_grad_(not frozen).zero_grad()
            self.moments.clear()

    def initialize_from_spectrum(self, spectrum: Spectrum) -> None:
        if self.warm_start:
            axes, _ = spectrum.compute_leading_axes(self.bias.shape[2])
            output_std = multiply_batches(axes, spectrum.centred).norm(dim=2).square().mean().sqrt()
            self.weight.data.copy_(axes / output_std.clamp(min=1))
            self.bias.data.zero_()

    def forward(self, x: Tensor) -> Tensor:
        if self.warm_start and self.training and not self.weight.any():
            self.initialize_from_spectrum(Spectrum(to_stack_layout(x.detach())))
        return super().forward(x)

    def transform(self, x: Tensor, training: bool) -> Tensor:
        out = super().transform(x, training)
        if not training:
            self.moments.clear()
        elif not self.frozen:
            inputs, outputs = centre_rows(x), centre_rows(out)
            scatter = multiply_batches(outputs, outputs.mT)
            ratio = x.shape[1] / out.shape[1]
            gap = compute_sum_of_squares(inputs).sub(compute_sum_of_squares(outputs), alpha=ratio)
            scatter.diagonal(dim1=1, dim2=2).zero_()
            self.moments[:] = inputs, outputs, gap, scatter
        return out

    def compute_penalty(self) -> Tensor | None:
        if not self.moments:
            return None
        inputs, _, gap, scatter = self.moments
        _, features, rows = inputs.shape
        variance_term = self.variance * (gap / features) ** 2
        orthogonality_term = self.orthogonality * scatter.square().sum((1, 2))
        return (variance_term + orthogonality_term) / max(rows - 1, 1) ** 2

    def backward(self, x: Tensor, out: Tensor, gradient: Tensor) -> Tensor:
        inputs, outputs, gap, scatter = self.moments
        _, features, rows = x.shape
        weighted_gap = (self.variance * gap).view(-1, 1, 1)
        scale = 4 / max(rows - 1, 1) ** 2
        gradient.baddbmm_(scatter.mul_(self.orthogonality.view(-1, 1, 1)), outputs, alpha=scale)
        gradient.addcmul_(outputs, weighted_gap, value=-scale / (features * out.shape[1]))
        gradient = super().backward(x, out, gradient)
        if self.is_first:
            return x
        return gradient.addcmul_(inputs, weighted_gap, value=scale / features**2)


class Selection(Layer):
    """A factor layer's output, concatenated with a sparse linear map of the residual.

    The residual is the input less its projection on the factors' loadings.

    Args:
        factors: The factor layer.
        selected: The number of output columns of the sparse map.
        strength: The penalty on each weight w of the map is this times min(|w| / tau, 1).
        anneal: The epochs over which tau falls from 1 to 0.1.

    Example:
        >>> import torch
        >>> from gfbacktest.nets import PCA, Selection
        >>> Selection(PCA(6, 2), 3)(torch.randn(50, 6)).shape
        torch.Size([50, 5])
    """

    needs_autograd = True
    strength: Tensor

    def __init__(
        self, factors: PCA | SoftPCA, selected: int, strength: float = 0.01, anneal: int = 100
    ) -> None:
        super().__init__()
        self.factors, self.anneal = factors, anneal
        inputs = factors.loadings.shape[2]
        # Adam's steps never shrink, so it would leave dropped weights oscillating about zero.
        # Learning their signed square roots makes that negligible.
        self.roots = nn.Parameter(torch.empty(1, selected, inputs).uniform_(-0.03, 0.03))
        self.register_buffer("strength", torch.tensor([float(strength)]))

    def extra_repr(self) -> str:
        return f"selected={self.roots.shape[1]}, anneal={self.anneal}"

    @property
    def loadings(self) -> Tensor:
        return self.factors.loadings

    @property
    def weight(self) -> Tensor:
        return self.roots * self.roots.abs()

    def begin_epoch(self, epoch: int) -> None:
        self.epoch, self.factors.is_first = epoch, self.is_first

    def initialize_from_spectrum(self, spectrum: Spectrum) -> None:
        self.factors.initialize_from_spectrum(spectrum)

    def forward(self, x: Tensor) -> Tensor:
        self.factors(x)  # initializes the axes of a PCA layer
        return super().forward(x)

    def transform(self, x: Tensor, training: bool) -> Tensor:
        factors, loadings = self.factors.transform(x, training), self.loadings.detach()
        gram = multiply_batches(loadings, loadings.mT)
        gram.diagonal(dim1=1, dim2=2).mul_(1 + 1e-6).add_(1e-12)  # loadings may be collinear
        reconstruction, _ = torch.linalg.solve_ex(gram, loadings)
        weight = self.weight
        explained = multiply_batches(multiply_batches(weight, loadings.mT), reconstruction)
        return torch.cat([factors, multiply_batches(weight - explained, x)], 1)

    def compute_penalty(self) -> Tensor:
        tau = 0.1 ** min((self.epoch - 1) / self.anneal, 1)
        return self.strength * (self.weight.abs() / tau).clamp(max=1).sum((1, 2))
