"""Layers C1 to S4 of 3DCNN-DAP, which the plain 3D CNN has too.

Equations are those of Liu, Li, Shan, Wang and Chen, "Deeply Learning Deformable Facial Action Parts
Model for Dynamic Expression Analysis". Every filter is 9x9 in space and 3 frames deep.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from mien.models.fourier_convolution import convolve_spectra, should_convolve_spectra
from mien.models.preprocessing import standardize_crops

INPUT_SIZE = 64
GENERIC_FILTER_COUNT = 64
KERNEL_SIZE, KERNEL_DEPTH = 9, 3
S4_SIZE = 10
"""The side length of a full S4 feature map."""
MIN_SEGMENT_FRAMES = 2 * (KERNEL_DEPTH - 1) + 1

_LCN_SIGMA_PX = 4.0
_LCN_MIN_STD = 0.15


class DapConvolutions(nn.Module):
    """The generic filters, then one bank of `filter_count` filters for each of `corners`.

    A bank is evaluated in the square of `window` S4 cells whose top left cell is its (x, y) corner.
    The 3D filters are stored as 2D filters: C1 takes three frames as its channels, and C3 has one
    output for each of a filter's three temporal slices, which it sums at offsets of one frame.
    """

    level: Tensor
    surround: Tensor

    def __init__(self, corners: Sequence[tuple[int, int]], window: int, filter_count: int) -> None:
        super().__init__()
        self.corners, self.window = corners, window
        self.generic = nn.Conv2d(KERNEL_DEPTH, GENERIC_FILTER_COUNT, KERNEL_SIZE)
        self.banks = nn.ModuleList(
            nn.Conv2d(GENERIC_FILTER_COUNT, KERNEL_DEPTH * filter_count, KERNEL_SIZE, bias=False)
            for _ in corners
        )
        self.bias = nn.Parameter(torch.zeros(len(corners), filter_count))
        # The mean of S2. Subtracting it only shifts C3's biases, but stabilizes training.
        self.register_buffer("level", torch.zeros(GENERIC_FILTER_COUNT))
        # The 1D Gaussian kernel matrix for local contrast normalization (LCN). Zeros, as in a model
        # file that lacks it, disable LCN.
        self.register_buffer("surround", torch.zeros(INPUT_SIZE, INPUT_SIZE))

    def forward(self, sequences: Tensor, frame_count: int) -> Tensor:
        """Return S4 for each segment of `frame_count` frames in (batch, time, 64, 64) uint8 input.

        Each frame is convolved once, however many segments contain it, and each bank only in its
        window. The shape is (batch, segments, banks, filters, frame_count - 4, window, window).

        Input without a time axis is a batch of static faces, each of which gives one segment.
        """
        if sequences.ndim == 3:
            return self._forward_static(sequences)[:, None, :, :, None].repeat(
                1, 1, 1, 1, _compute_s4_depth(frame_count), 1, 1
            )
        s2, pooled = self.forward_stem(sequences), []
        for bank, bias, window in self._iterate_banks(s2.flatten(0, 1)):
            c3 = _convolve_sequences(bank, window, len(s2)) + bias[:, None, None]
            pooled.append(functional.avg_pool2d(c3.relu().flatten(0, 1), 2))  # Eq. 3
        s4 = torch.unflatten(torch.stack(pooled, 1), 0, (len(sequences), -1))
        return _stack_sliding_windows(s4, _compute_s4_depth(frame_count), 4)

    def normalize_input(self, sequences: Tensor) -> Tensor:
        """Return C1's input: each pixel minus its local mean, over its local standard deviation."""
        pixels, blur = (
            standardize_crops(sequences.flatten(0, 1)).reshape(sequences.shape),
            self.surround,
        )
        with torch.autocast(sequences.device.type, enabled=False):
            centered = pixels - blur @ pixels @ blur.T
            return centered / (1 + blur @ (centered.square() + _LCN_MIN_STD**2 - 1) @ blur.T).sqrt()

    def enable_lcn(self) -> None:
        self.surround.copy_(build_blur_matrix(INPUT_SIZE, _LCN_SIGMA_PX))

    def forward_stem(self, sequences: Tensor) -> Tensor:
        """Return S2 minus its mean, as (batch, time - 2, 64, 28, 28)."""
        return self._compute_s2(self.normalize_input(sequences))

    def forward_dense(self, segments: Tensor) -> Tensor:
        """Return S4 over the full map, by 3D convolution of each (frames, 64, 64) segment.

        The shape is (batch, banks, filters, frames - 4, 10, 10).
        """
        c1 = functional.conv3d(
            self.normalize_input(segments)[:, None], self.generic.weight[:, None], self.generic.bias
        )
        s2 = _pool_spatially(c1.relu()) - self.level[:, None, None, None]
        c3 = functional.conv3d(s2, self.get_filters().flatten(0, 1), self.bias.flatten())  # Eq. 1
        return torch.unflatten(_pool_spatially(c3.relu()), 1, self.bias.shape)

    def get_filters(self) -> Tensor:
        """Return the banks as 3D filters: (banks, filters, 64, 3, 9, 9)."""
        weights = torch.stack(list(self.banks.parameters()))
        return torch.unflatten(weights, 1, (KERNEL_DEPTH, -1)).permute(0, 2, 3, 1, 4, 5)

    @torch.no_grad()
    def set_filters(self, filters: Tensor) -> None:
        """Store (banks, filters, 64, 3, 9, 9) 3D filters in the banks."""
        for weights, bank in zip(self.banks.parameters(), filters, strict=True):
            weights.copy_(bank.permute(2, 0, 1, 3, 4).flatten(0, 1))

    def _compute_s2(self, pixels: Tensor) -> Tensor:
        triples = _stack_sliding_windows(pixels, KERNEL_DEPTH, 4).flatten(0, 1).permute(0, 3, 1, 2)
        s2 = functional.avg_pool2d(self.generic(triples).relu_(), 2)  # Eq. 6
        return torch.unflatten(s2 - self.level[:, None, None].to(s2.dtype), 0, (len(pixels), -1))

    def _forward_static(self, crops: Tensor) -> Tensor:
        """Return S4 for one time step. On identical frames a filter is the sum of its slices."""
        s2 = self._compute_s2(
            self.normalize_input(crops[:, None]).expand(-1, KERNEL_DEPTH, -1, -1)
        ).squeeze(1)
        pooled = []
        for bank, bias, window in self._iterate_banks(s2):
            summed_weights = torch.unflatten(bank.weight, 0, (KERNEL_DEPTH, -1)).sum(0)
            c3 = functional.conv2d(window, summed_weights).float() + bias[:, None, None]
            pooled.append(functional.avg_pool2d(c3.relu(), 2))
        return torch.stack(pooled, 1)

    def _iterate_banks(self, s2: Tensor) -> Iterator[tuple[nn.Conv2d, Tensor, Tensor]]:
        """Yield each bank, its biases, and the region of S2 that its window depends on."""
        side = 2 * self.window + KERNEL_SIZE - 1
        for bank, bias, (x, y) in zip(self.banks, self.bias, self.corners, strict=True):
            assert isinstance(bank, nn.Conv2d)
            yield bank, bias, s2[:, :, 2 * y : 2 * y + side, 2 * x : 2 * x + side]


def to_cell_coordinates(fractions: Tensor) -> Tensor:
    """Convert offsets from the crop's center, as fractions of its side, to S4 coordinates."""
    return fractions * INPUT_SIZE / 4 + (S4_SIZE - 1) / 2


def build_blur_matrix(length: int, sigma: float) -> Tensor:
    """Return the matrix of a 1D Gaussian blur, rounded to float16 as in a model file."""
    positions = torch.arange(length) / sigma
    return (-(positions - positions[:, None]).square() / 2).softmax(1).half().float()


def _convolve_sequences(bank: nn.Conv2d, frames: Tensor, sequence_count: int) -> Tensor:
    """Return (sequences, time - 2, filters, rows, columns) for the sequences' joined `frames`."""
    if should_convolve_spectra(frames):
        return convolve_spectra(
            torch.unflatten(frames, 0, (sequence_count, -1)),
            torch.unflatten(bank.weight, 0, (KERNEL_DEPTH, -1)),
        )
    maps = torch.unflatten(bank(frames).float(), 1, (KERNEL_DEPTH, -1))
    slices = torch.unflatten(maps, 0, (sequence_count, -1))
    return slices[:, :-2, 0] + slices[:, 1:-1, 1] + slices[:, 2:, 2]


def _compute_s4_depth(frame_count: int) -> int:
    return frame_count - MIN_SEGMENT_FRAMES + 1


def _pool_spatially(maps: Tensor) -> Tensor:
    return functional.avg_pool3d(maps.float(), (1, 2, 2))


def _stack_sliding_windows(values: Tensor, length: int, axis: int) -> Tensor:
    """Return each window of `length` along axis 1, with its steps along a new `axis`."""
    return torch.stack(
        [values[:, step : step + 1 - length or None] for step in range(length)], axis
    )
