"""Each layer against a reference float64 implementation of the paper's algorithm."""

import pytest
import torch
from torch import nn

from gfbacktest.errors import UserError
from gfbacktest.nets import PCA, Additive, Selection, SoftPCA, Sum, start_epoch, total_penalty
from gfbacktest.nets.matmul import multiply_batches


def make_inputs(count, features, seed=0):
    generator = torch.Generator().manual_seed(seed)
    noise = torch.randn(count, features, generator=generator, dtype=torch.float64)
    return (noise * torch.linspace(3, 0.3, features) + 0.5).requires_grad_()


def assert_same_with_gradients(actual, reference, inputs):
    torch.testing.assert_close(actual, reference)
    weights = make_inputs(1, actual.numel(), seed=9).detach().view(actual.shape)
    gradients = [
        torch.autograd.grad((output * weights).sum(), inputs, retain_graph=True)
        for output in (actual, reference)
    ]
    torch.testing.assert_close(*gradients)


def compute_reference_pca(x, factors):
    axes = torch.linalg.svd(x - x.mean(0), full_matrices=False).Vh[:factors].T
    signs = axes.detach().gather(0, axes.abs().argmax(0, keepdim=True)).sign()
    return x @ (axes * signs) / x.shape[1] ** 0.5


@pytest.mark.parametrize("shape", [(60, 8), (12, 40)])
def test_pca_equals_algorithm_1_through_the_eigenvectors(shape):
    x, layer = make_inputs(*shape), PCA(shape[1], 3).double()
    assert_same_with_gradients(layer(x), compute_reference_pca(x, 3), x)
    variances = torch.linalg.eigvalsh(torch.cov(x.detach().T))
    assert layer.explained_variance == {1: pytest.approx(variances[-3:].sum() / variances.sum())}


def test_pca_of_wide_rows_forms_no_features_by_features_matrix():
    x = make_inputs(10, 200_000).detach()  # that matrix would take 320 GB
    torch.testing.assert_close(PCA(200_000, 2).double()(x), compute_reference_pca(x, 2))


def test_pca_recomputes_once_in_each_scheduled_epoch_and_never_to_predict():
    layer, changed = PCA(6, 2).double(), []
    for epoch in range(1, 46):
        start_epoch(layer, epoch)
        for batch, training in enumerate((False, True, True) if epoch > 1 else (True,)):
            before = layer.axes.clone()
            layer.train(training)(make_inputs(30, 6, seed=10 * epoch + batch))
            changed += [] if torch.equal(before, layer.axes) else [epoch]
    assert changed == list(layer.explained_variance) == [1, 3, 5, 7, 9, 11, 13, 15, 20, 30, 40]


def test_a_first_pca_layer_is_computed_once():
    layer = PCA(6, 2).double()
    for epoch in (1, 2, 3):
        start_epoch(layer, epoch)
        layer(make_inputs(30, 6, seed=epoch).detach())
    assert list(layer.explained_variance) == [1]


def test_pca_keeps_axis_order_and_signs_when_eigenvalues_cross():
    x, layer = make_inputs(4000, 3), PCA(3, 2, schedule=[2]).double()
    layer(x)
    layer.axes.neg_()
    before = layer.axes.clone()
    start_epoch(layer, 2)
    layer(x * torch.tensor([1.0, 4, 1]))
    torch.testing.assert_close(layer.axes, before, atol=0.05, rtol=0)


@pytest.mark.parametrize(
    "x",
    [torch.cat([torch.eye(4), -torch.eye(4)]), torch.ones(9, 4), torch.arange(9.0).repeat(4, 1).T],
    ids=["equal eigenvalues", "constant", "duplicates"],
)
def test_pca_survives_eigenvalues_that_coincide(x):
    x, layer = x.clone().requires_grad_(), PCA(4, 3)
    layer(x).square().sum().backward()
    assert x.grad.isfinite().all()
    torch.testing.assert_close(4 * layer.axes[0] @ layer.axes[0].T, torch.eye(3))


def test_tracking_follows_the_exact_axes():
    x = make_inputs(200, 60).detach() * 0.85 ** torch.arange(60)
    drift = 0.01 * make_inputs(60, 60, seed=1).detach() / 3
    tracked, exact = (PCA(60, 5, range(20), tracking=flag).double() for flag in (True, False))
    for epoch in range(1, 20):
        x = (x + x @ drift).detach().requires_grad_()
        for layer in (tracked, exact):
            start_epoch(layer, epoch)
            layer(x)
    assert tracked.explained_variance == pytest.approx(exact.explained_variance, rel=1e-3)
    torch.testing.assert_close(tracked.axes, exact.axes, atol=2e-3, rtol=0)


def test_pca_axes_are_state():
    x, trained, loaded = make_inputs(30, 6), PCA(6, 2).double(), PCA(6, 2).double().eval()
    with pytest.raises(UserError, match="no axes yet"):
        loaded(x)
    expected = trained(x)
    loaded.load_state_dict(trained.state_dict())
    torch.testing.assert_close(loaded(x[:1]), expected[:1])


def test_soft_pca_equals_a_linear_layer_with_both_penalties():
    x, layer = make_inputs(40, 7), SoftPCA(7, 3, variance=2, orthogonality=0.5).double()
    reference = x @ layer.weight[0, 0].T + layer.bias.flatten()
    covariance = torch.cov(reference.T)
    penalty = 2 * (x.var(0).mean() - reference.var(0).mean()) ** 2
    penalty = penalty + 0.5 * torch.linalg.norm(covariance - covariance.diag().diag()) ** 2
    assert_same_with_gradients(layer(x), reference, [x, layer.weight, layer.bias])
    assert_same_with_gradients(total_penalty(layer), penalty, [x, layer.weight])


def test_only_a_first_soft_pca_layer_freezes_in_an_ordinary_loop():
    network = nn.Sequential(SoftPCA(6, 4, freeze_after=2), nn.Linear(4, 4), SoftPCA(4, 2, 1, 1, 2))
    optimizer, moved = torch.optim.Adam(network.parameters()), []
    for epoch in range(1, 5):
        start_epoch(network, epoch)
        before = [network[index].weight.clone() for index in (0, 2)]
        optimizer.zero_grad()
        (network(make_inputs(30, 6).detach().float()).mean() + total_penalty(network)).backward()
        optimizer.step()
        moved.append(
            [
                not torch.equal(old, new.weight)
                for old, new in zip(before, network[::2], strict=True)
            ]
        )
    assert moved == [[True, True], [True, True], [False, True], [False, True]]


def test_a_warm_start_is_along_the_principal_axes():
    x = make_inputs(50, 6).detach()
    out = SoftPCA(6, 2, warm_start=True).double()(x)
    correlations = torch.corrcoef(torch.cat([out, compute_reference_pca(x, 2)], 1).T).diagonal(2)
    torch.testing.assert_close(correlations.abs(), torch.ones(2).double())


@pytest.mark.parametrize(
    ("input_widths", "output_widths"), [([2, 2, 2], [4, 4, 4]), ([1, 3, 2], [4, 1, 2])]
)
def test_additive_equals_algorithm_2(input_widths, output_widths):
    x, layer = make_inputs(20, 6), Additive(input_widths, output_widths).double()
    parts = [
        segment @ weight[:width, : segment.shape[1]].T + bias[:width, 0]
        for segment, width, weight, bias in zip(
            x.split(input_widths, 1), output_widths, layer.weight[0], layer.bias[0], strict=True
        )
    ]
    assert_same_with_gradients(layer(x), torch.cat(parts, 1), [x, layer.weight, layer.bias])


def test_nothing_crosses_segments():
    network = nn.Sequential(Additive([1, 2], [3, 2]), nn.LeakyReLU(0.1), Additive([3, 2], [1, 1]))
    jacobian = torch.autograd.functional.jacobian(network, torch.ones(3))
    assert (jacobian != 0).tolist() == [[True, False, False], [False, True, True]]


def test_sum_is_a_linear_layer():
    x, layer = make_inputs(9, 6), Sum(2, segments=3).double()
    assert_same_with_gradients(layer(x), x @ layer.weight.view(6, 1) + layer.bias[0, 0], x)


def test_selection_maps_the_residual_under_an_annealed_clipped_penalty():
    x, layer = (
        make_inputs(40, 7).detach(),
        Selection(PCA(7, 2), 3, strength=0.5, anneal=10).double(),
    )
    layer.roots.data *= 20
    out, axes = layer(x), layer.factors.axes[0].T * 7**0.5
    reference = torch.cat(
        [compute_reference_pca(x, 2), (x - x @ axes @ axes.T) @ layer.weight[0].T], 1
    )
    torch.testing.assert_close(out, reference, atol=1e-4, rtol=0)
    for epoch, tau in ((1, 1), (11, 0.1), (99, 0.1)):
        start_epoch(layer, epoch)
        expected = 0.5 * (layer.weight.abs() / tau).clamp(max=1).sum()
        assert_same_with_gradients(total_penalty(layer), expected, layer.roots)


@pytest.mark.parametrize(
    "make_layer", [lambda: PCA(3, 4), lambda: Additive([1, 2], [3]), lambda: Additive([0], [3])]
)
def test_impossible_sizes_are_refused(make_layer):
    with pytest.raises(UserError):
        make_layer()


def test_large_products_keep_float32_precision():
    left, right = make_inputs(300, 200).detach()[None], make_inputs(200, 300, seed=1).detach()[None]
    fast = multiply_batches(left.float(), right.float())
    torch.testing.assert_close(fast.double(), left @ right, atol=1e-3, rtol=1e-5)
