"""Networks whose weights come from a fixed stream of numbers, so that they need no file."""

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn


class Attention(nn.MultiheadAttention):
    def forward(self, maps):
        tokens = nn.functional.layer_norm(maps.flatten(2).mT, maps.shape[1:2])
        return maps + super().forward(tokens, tokens, tokens)[0].mT.reshape(maps.shape)


def shuffled():
    """Until version 5, its graphs stopped at the shuffle, and kept a tenth of 370,000 edges."""
    early = [nn.Conv2d(1, 8, 3, 2), nn.ReLU(), nn.Conv2d(8, 600, 1), nn.ChannelShuffle(2)]
    return _ending_in(*early, nn.ReLU(), nn.Conv2d(600, 600, 1), nn.ReLU())


def attending():
    return _ending_in(
        nn.Conv2d(1, 200, 2, 2),
        Attention(200, 2, batch_first=True),
        nn.Conv2d(200, 600, 1),
        nn.GELU(),
    )


def _ending_in(*layers):
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(600, 10))
    stream = np.random.RandomState(0)  # which numpy keeps the same for good
    for own in model.parameters():
        own.data = torch.tensor(stream.randn(*own.shape) / own[0].numel() ** 0.5).float()
        own.data *= 2 if own.ndim > 1 else 0.02
    digits = torch.tensor(load_digits().images[:50, None] / 16).float()
    model[-1].bias.data -= model.eval()(digits).mean(0).detach()  # so that the classes vary
    return model
