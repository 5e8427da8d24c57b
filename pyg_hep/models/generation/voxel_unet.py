"""CaloScore's 3D U-Net."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from pyg_hep.nn import SetAttentionConv
from pyg_hep.nn.block import Block
from pyg_hep.nn.time_embedding import TimeEmbedding

__all__ = ["VoxelUNet"]

_TIME_WIDTH = 64


class _Residual(nn.Module):
    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv3d(in_channels, channels, 3, padding=1)
        self.time = nn.Linear(_TIME_WIDTH, channels)
        self.norm = nn.GroupNorm(4, channels)
        self.second = nn.Conv3d(channels, channels, 3, padding=1)
        same = in_channels == channels
        self.skip = nn.Identity() if same else nn.Conv3d(in_channels, channels, 1)

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        hidden = self.first(functional.silu(x)) + self.time(time)[:, :, None, None, None]
        return self.skip(x) + self.second(functional.silu(self.norm(hidden)))


class VoxelUNet(nn.Module):
    """Residual convolutions at each width, halving the image between them, and attention below.

    Images are padded so that every level halves evenly: a side of 11 voxels becomes 16.
    """

    def __init__(self, widths: Sequence[int], blocks: int, condition_channels: int) -> None:
        super().__init__()
        self.multiple = 2 ** len(widths)
        self.time = TimeEmbedding(condition_channels, _TIME_WIDTH)
        self.embed = nn.Conv3d(1, widths[0], 1)
        self.down = nn.ModuleList()
        self.up = nn.ModuleList()
        channels = widths[0]
        for width in widths:
            inputs = [channels, *[width] * (blocks - 1)]
            self.down.append(nn.ModuleList(_Residual(size, width) for size in inputs))
            channels = width
        self.attention = Block(SetAttentionConv(channels, channels), channels)
        for width in reversed(widths[:-1]):
            inputs = [channels + width, *[2 * width] * (blocks - 1)]
            self.up.append(nn.ModuleList(_Residual(size, width) for size in inputs))
            channels = width
        self.output = nn.Conv3d(channels, 1, 1)
        nn.init.zeros_(self.output.weight)

    def forward(self, image: Tensor, t: Tensor, condition: Tensor) -> Tensor:
        """The velocity of `image` (B, z, x, y)."""
        nz, nx, ny = image.shape[1:]
        padding = [amount for side in (ny, nx, nz) for amount in (0, -side % self.multiple)]
        x = self.embed(functional.pad(image, padding).unsqueeze(1))
        x = x.contiguous(memory_format=torch.channels_last_3d)
        time = self.time(t, condition)
        skips = []
        for level, stage in enumerate(self.down):
            x = functional.avg_pool3d(x, 2) if level else x
            for block in stage.children():
                x = block(x, time)
                skips.append(x)
        # The lowest level has no stage on the way up.
        blocks_per_level = len(skips) // len(self.down)
        del skips[-blocks_per_level:]
        x = self._attend(x)
        for stage in self.up:
            x = functional.interpolate(x, scale_factor=2)
            for block in stage.children():
                x = block(torch.cat([x, skips.pop()], dim=1), time)
        return self.output(x)[:, 0, :nz, :nx, :ny]

    def _attend(self, x: Tensor) -> Tensor:
        voxels = x.movedim(1, -1)
        rows = voxels.flatten(0, 3)
        image = torch.arange(len(rows), device=x.device) // (len(rows) // len(x))
        return self.attention(rows, image).view(voxels.shape).movedim(-1, 1)
