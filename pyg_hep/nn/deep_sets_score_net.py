"""The body of a diffusion model on sets."""

from torch import Tensor, nn

from pyg_hep import ops
from pyg_hep.nn.block import Block, perceptron, reset_children
from pyg_hep.nn.set_attention_conv import SetAttentionConv
from pyg_hep.nn.time_embedding import TimeEmbedding
from pyg_hep.ops.checks import batch_or_zeros

__all__ = ["DeepSetsScoreNet"]


class DeepSetsScoreNet(nn.Module):
    r"""A point-wise perceptron, then blocks of `SetAttentionConv`, conditioned on time.

    .. math::
        h^0_i = \mathrm{MLP}(x_i) + \mathrm{MLP}(\mathrm{Fourier}(t), c), \qquad
        h^{l+1} = \mathrm{Block}_l(h^l)

    It is permutation equivariant, and no set sees another. `DiffusionHead` turns its output
    into a velocity.

    Args:
        in_channels: Features of each noisy point.
        condition_channels: Features of each set, such as its particle's momentum.
        width: Width of the blocks and of the output.
        blocks: Number of blocks.
        heads: Attention heads, which must divide `width`.
        expansion: Hidden width of each block's perceptron, over `width`.
        pos_dim: Number of coordinates in `pos`, if attention should see relative position.

    Shapes:
        `x` (N, in_channels), `t` (B,), `condition` (B, condition_channels), `batch` (N,) and
        `pos` (N, pos_dim) give (N, width).
    """

    def __init__(
        self,
        in_channels: int,
        condition_channels: int,
        width: int = 64,
        blocks: int = 8,
        heads: int = 1,
        expansion: int = 4,
        pos_dim: int | None = None,
    ) -> None:
        super().__init__()
        if width % heads:
            raise ValueError(f"expected heads to divide width, got {heads} and {width}")
        self.embed = perceptron(in_channels, 2 * width, width)
        self.time = TimeEmbedding(condition_channels, width)
        self.blocks = nn.ModuleList(
            Block(SetAttentionConv(width, width // heads, heads, pos_dim), width, expansion)
            for _ in range(blocks)
        )

    def reset_parameters(self) -> None:
        """Draw new weights."""
        reset_children(self)

    def forward(
        self,
        x: Tensor,
        t: Tensor,
        condition: Tensor,
        batch: Tensor | None = None,
        pos: Tensor | None = None,
        layout: ops.SetLayout | None = None,
    ) -> Tensor:
        """Features for each point. A sampler can pass one `layout` to all its steps."""
        batch = batch_or_zeros(batch, x)
        layout = ops.SetLayout.from_batch(batch) if layout is None else layout
        hidden = self.embed(x) + self.time(t, condition).index_select(0, batch)
        for block in self.blocks:
            hidden = block(hidden, batch, pos, layout)
        return hidden
