"""The fused additive layers against the same layers under autograd."""

import pytest
import torch

from gfbacktest.nets import Additive, Dense, Leaky, Sum
from gfbacktest.nets.additive_head import AdditiveHead, fuse_additive_head


def make_layers(first=5, second=5, segments=3, members=1):
    torch.manual_seed(0)
    layers = [Additive(1, first, segments=segments), Leaky()]
    layers += [Additive(first, second, segments=segments), Leaky(), Sum(second, segments=segments)]
    for parameter in list_parameters(layers):
        parameter.data = torch.randn(members, *parameter.shape[1:])
    return layers


def list_parameters(layers):
    return [parameter for layer in layers for parameter in layer.parameters()]


def assert_equals_autograd(layers, x):
    (head,) = fuse_additive_head(layers)
    parameters, out_grad = list_parameters(layers), torch.randn(len(x), 1, x.shape[2])
    out = head.transform(leaf := x.clone().requires_grad_(), True)
    expected = [out.detach(), *torch.autograd.grad(out, [leaf, *parameters], out_grad)]
    for parameter in parameters:
        parameter.grad = torch.full_like(parameter, torch.nan)
    head.set_manual_backward(True)
    out = head.transform(x, True)
    actual = [out, head.backward(x, out, out_grad), *(parameter.grad for parameter in parameters)]
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        tolerance = 2e-5 * expected_tensor.abs().max()
        torch.testing.assert_close(actual_tensor, expected_tensor, atol=tolerance, rtol=0)


@pytest.mark.parametrize(("first", "second"), [(1, 1), (3, 9), (20, 20), (33, 2)])
@pytest.mark.parametrize("members", [1, 4])
@pytest.mark.parametrize("rows", [1, 200])
def test_outputs_and_gradients_equal_autograd(first, second, members, rows):
    layers = make_layers(first, second, members=members)
    assert_equals_autograd(layers, 2 * torch.randn(members, rows, 3).mT)


def test_constant_columns_outliers_and_padded_units():
    layers, x = make_layers(), torch.randn(1, 3, 100)
    x[0, 0], x[0, 1, 7] = 0.5, 1e4
    for parameter in list_parameters(layers)[:4]:
        parameter.data[:, :, -1] = 0
    assert_equals_autograd(layers, x)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("row", [0, 5])
def test_a_non_finite_input_yields_a_non_finite_output_for_its_member_only(value, row):
    layers, x = make_layers(members=2), torch.randn(2, 3, 50)
    (head,) = fuse_additive_head(layers)
    for parameter in list_parameters(layers):
        parameter.grad = torch.zeros_like(parameter)
    head.set_manual_backward(True)
    expected = head.transform(x, True)
    x[0, 1, row] = value
    actual = head.transform(x, True)
    assert not actual[0, 0, row].isfinite()
    assert torch.equal(actual[1], expected[1])


def test_only_uniform_segments_of_one_column_are_fused():
    body = [Dense(4, 3), Leaky()]
    fused = fuse_additive_head(body + make_layers())
    assert [type(layer) for layer in fused] == [Dense, Leaky, AdditiveHead]
    for index, replacement in [
        (0, Additive(2, 5, segments=3)),
        (0, Additive(1, [4, 5, 6])),
        (2, Additive(15, 15)),
        (4, Sum(3, segments=5)),
    ]:
        layers = make_layers()
        layers[index] = replacement
        assert fuse_additive_head(layers) == layers
