import numpy as np
import pytest
import torch
from torch import nn

from relgraph import GraphExtractor
from relgraph.graphs.collection import layer_columns


class SequenceFirst(nn.Module):
    def __init__(self, n_tokens):
        super().__init__()
        self.embed = nn.Linear(12 // n_tokens, 8)
        self.encoder, self.head = nn.TransformerEncoderLayer(8, 2, 16), nn.Linear(8, 3)

    def forward(self, images):
        tokens = self.embed(images.reshape(len(images), -1, self.embed.in_features))
        return self.head(self.encoder(tokens.transpose(0, 1)).mean(0))


@pytest.mark.parametrize("n_tokens", [1, 2, 3, 6])
def test_a_transformers_layers_do_not_depend_on_the_batch_size(n_tokens):
    extractor, images = GraphExtractor(SequenceFirst(n_tokens)), torch.rand(7, 1, 3, 4)
    expected = extractor.extract(images, layers=True).table
    found = extractor.extract(images[:n_tokens], layers=True).table
    assert layer_columns(found) == layer_columns(expected)
    for name in layer_columns(found):
        np.testing.assert_allclose(found.read(name), expected.read(name)[:n_tokens], atol=1e-5)
