import numpy as np
import pytest
import torch
from torch import nn

from relgraph import GraphExtractor
from relgraph.graphs.tracing.activations import ActivationRecorder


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
    recorder, images = ActivationRecorder(SequenceFirst(n_tokens)), torch.rand(7, 1, 3, 4)
    expected, found = recorder(images), recorder(images[:n_tokens])
    beside_graphs = GraphExtractor(recorder.model).extract(images[:n_tokens], recorder).table
    assert found.keys() == expected.keys() >= {"layer_1"}
    for name, values in found.items():
        np.testing.assert_allclose(values, expected[name][:n_tokens], atol=1e-5)
        np.testing.assert_array_equal(values, beside_graphs.read(name))
