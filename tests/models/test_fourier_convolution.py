import pytest
import torch

from mien.models.fourier_convolution import convolve_spectra


@pytest.mark.parametrize(("side", "depth"), [(18, 3), (21, 1), (28, 3)])
def test_outputs_and_gradients_equal_those_of_direct_convolution(side, depth):
    torch.manual_seed(0)
    maps = torch.randn(2, 5, 4, side, side, dtype=torch.float64, requires_grad=True)
    kernels = torch.randn(depth, 6, 4, 9, 9, dtype=torch.float64, requires_grad=True)
    actual = convolve_spectra(maps, kernels)
    expected = torch.conv3d(maps.transpose(1, 2), kernels.movedim(0, 2)).transpose(1, 2)
    torch.testing.assert_close(actual, expected)
    actual_gradients, expected_gradients = (
        torch.autograd.grad(outputs.square().sum(), (maps, kernels))
        for outputs in (actual, expected)
    )
    torch.testing.assert_close(actual_gradients, expected_gradients)
