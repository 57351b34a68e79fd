"""DINOv2-small and Haustra's head, as one torch network."""

from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor, nn

from haustra.errors import ModelError
from haustra_workers.depth.dinov2_backbone import Backbone, load_backbone
from haustra_workers.depth.dinov2_head import Head
from haustra_workers.depth.weights import view_size


class Network(nn.Module):
    def __init__(self, backbone: Backbone, head: Head) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = head

    def forward(self, colour: Tensor) -> tuple[Tensor, Tensor]:
        """(N, h, h) relative depth and (N, 384) embeddings, from (N, 3, S, S) RGB from 0 to 1."""
        log_depth, embedding = self.head(colour, self.backbone(colour))
        # A stored map is stretched between its extremes, which are the least sure of its values:
        # the lumen's dark end, and the nearest corner. Compressing them steadies all the rest.
        return (log_depth - log_depth.mean((2, 3), keepdim=True)).tanh()[:, 0], embedding


def load_network(weights: Path, backbone_folder: Path) -> Network:
    """The whole network in float32."""
    size = view_size(weights)
    try:
        head = Head(size)
        head.load_state_dict(load_file(weights))
    except (RuntimeError, ValueError) as error:
        raise ModelError(
            f"The weights in {weights} do not fit Haustra's head: train it again ({error})."
        ) from error
    return Network(load_backbone(backbone_folder, size), head).eval()
