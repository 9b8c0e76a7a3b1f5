"""A method of your own: a small adapter on a frozen backbone, with a contrastive loss.

python train.py --plugin examples/frozen_adapter.py --method frozen-adapter pretrained
"""

import torch
from torch import nn

import sketchrec
from sketchrec.data.batches import Batch, PairBatches
from sketchrec.data.training_set import TrainingSet
from sketchrec.losses.metric import contrastive_loss
from sketchrec.models.backbones.base import Backbone
from sketchrec.runtime.device import Hardware


class AdaptedEncoder(nn.Module):
    """Images (N, 3, H, W) to features (N, D): the backbone's map, with a learnt correction."""

    def __init__(self, backbone: Backbone, rank: int) -> None:
        super().__init__()
        self.backbone, width = backbone.requires_grad_(False), backbone.map_width
        self.adapter = nn.Sequential(
            nn.Conv2d(width, rank, 1), nn.GELU(), nn.Conv2d(rank, width, 1)
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        features = self.backbone.eval().feature_map(images)  # eval freezes BatchNorm too
        return (features + self.adapter(features)).flatten(1).float()


class AdapterTrainer(sketchrec.Trainer):
    def __init__(self, method: sketchrec.Method, data: TrainingSet, hardware: Hardware) -> None:
        super().__init__(method, data, hardware)
        self.batches = PairBatches(data, padding=4)
        self.encoder = method.encoder()
        self.add_optimiser("adapter", self.encoder)

    def update(self, batch: Batch) -> dict[str, torch.Tensor]:
        loss = contrastive_loss(self.encoder(batch.sketches), self.encoder(batch.mates))
        self.optimiser_step("adapter", loss)
        return {"contrastive": loss}


@sketchrec.register_method("frozen-adapter")
class FrozenAdapter(sketchrec.Method):
    """A small adapter on a frozen backbone."""

    size: int = 112  # its own default, whatever the preset and the methods beside it
    learning_rate: float = 2e-3
    adapter_rank: int = 32
    """The adapter's hidden channels."""

    def encoder(self) -> nn.Module:
        return AdaptedEncoder(self.load_backbone(), self.adapter_rank)

    def stages(self) -> dict[str, type[sketchrec.Trainer]]:
        return {"adaptation": AdapterTrainer}
