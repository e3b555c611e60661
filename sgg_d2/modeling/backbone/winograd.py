"""3×3 convolutions with a quarter of the multiplications: F(4×4, 3×3) of Lavin and Gray (2016).

GPU libraries do this by themselves. PyTorch's CPU kernels don't.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_TO_INPUT = torch.tensor(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1.0],
    ]
)
_TO_KERNEL = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24.0]]) / 24
_TO_OUTPUT = torch.tensor([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1.0]])
_TILE_INPUT, _TILE_KERNEL, _TILE_OUTPUT = (torch.kron(matrix, matrix) for matrix in (_TO_INPUT, _TO_KERNEL, _TO_OUTPUT))

# Below these, moving the tiles and the larger kernels through memory costs more than is saved.
_MIN_CHANNELS, _MIN_PIXELS = 128, 900
# Input values transformed at once, so that the intermediate tensors stay in the CPU's cache.
_BAND_VALUES = 2**21


class WinogradConv2d(nn.Conv2d):
    """A frozen, size-keeping 3×3 `Conv2d` that takes the short cut in fp32 on a CPU."""

    _kernels: tuple[tuple[int, int], Tensor] | None = None

    def forward(self, images: Tensor) -> Tensor:
        plain = images.device.type != "cpu" or images.dtype != torch.float32 or torch.is_autocast_enabled("cpu")
        plain = plain or torch.jit.is_tracing()
        if plain or images.requires_grad or self.weight.requires_grad or images[0, 0].numel() < _MIN_PIXELS:
            return super().forward(images)
        count, channels, height, width = images.shape
        rows, columns = -(-height // 4), -(-width // 4)
        padded = F.pad(images.permute(0, 2, 3, 1), (0, 0, 1, 4 * columns + 1 - width, 1, 4 * rows + 1 - height))
        tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(0, 4, 5, 1, 2, 3)
        output = images.new_empty(count, rows, 4, columns, 4, self.out_channels)
        kernels, band = self._transformed_kernels(), max(_BAND_VALUES // (16 * columns * channels), 1)
        for image in range(count):
            for source, target in zip(tiles[image].split(band, dim=2), output[image].split(band), strict=True):
                products = (_TILE_INPUT @ source.reshape(36, -1)).view(36, -1, channels) @ kernels
                if self.bias is not None:
                    products[7] += self.bias  # This entry reaches all 16 outputs with a weight of one.
                results = (_TILE_OUTPUT @ products.view(36, -1)).view(4, 4, len(target), columns, -1)
                target.copy_(results.permute(2, 0, 3, 1, 4))
        return output.view(count, 4 * rows, 4 * columns, -1)[:, :height, :width].permute(0, 3, 1, 2)

    def _transformed_kernels(self) -> Tensor:
        version = (self.weight.data_ptr(), self.weight._version)
        if self._kernels is None or self._kernels[0] != version:
            kernels = _TILE_KERNEL @ self.weight.permute(2, 3, 1, 0).reshape(9, -1)
            self._kernels = version, kernels.view(36, self.in_channels, self.out_channels)
        return self._kernels[1]


def use_winograd(model: nn.Module) -> None:
    """Turn each suitable convolution of `model` into a `WinogradConv2d`. Its parameters are untouched."""
    for layer in model.modules():
        if type(layer) is nn.Conv2d and layer.in_channels >= _MIN_CHANNELS and layer.padding_mode == "zeros":
            shape = (layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups)
            if shape == ((3, 3), (1, 1), (1, 1), (1, 1), 1):
                layer.__class__ = WinogradConv2d
