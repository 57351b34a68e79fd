"""A small U-Net that marks lines of writing on mucosa."""

from torch import Tensor, nn
from torch.nn import functional


def _layer(
    inputs: int, outputs: int, kernel: int = 3, stride: int = 1, reach: int = 1
) -> nn.Sequential:
    """`reach` spreads the kernel sideways, along a line."""
    margin = (kernel - 1) // 2
    return nn.Sequential(
        nn.Conv2d(
            inputs, outputs, kernel, stride, (margin, margin * reach), (1, reach), bias=False
        ),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class StrokeNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(_layer(6, 16, 4, 2), _layer(16, 32, 4, 2), _layer(32, 32))
        self.middle = nn.Sequential(_layer(32, 48, stride=2), _layer(48, 48))
        self.coarse = nn.Sequential(
            _layer(48, 64, stride=2), _layer(64, 64), _layer(64, 48, reach=2)
        )
        self.middle_again = nn.Sequential(_layer(48, 48, reach=2), _layer(48, 32, 1))
        self.fine_again = nn.Sequential(_layer(32, 16), nn.Conv2d(16, 1, 1))

    def forward(self, layers: Tensor) -> Tensor:
        """(N, 1, H / 4, W / 4) logits, from (N, 6, H, W) levels of 0 to 255."""
        fine = self.fine((layers - 160) / 64)
        middle = self.middle(fine)
        middle = self.middle_again(middle + _doubled(self.coarse(middle)))
        logits: Tensor = self.fine_again(fine + _doubled(middle))
        return logits


def _doubled(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2)
