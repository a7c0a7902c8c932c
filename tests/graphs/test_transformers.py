"""Small random transformers, written in every common way, against a literal sum over tokens."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from relgraph import GraphExtractor
from tests.graphs.test_whole_network import assert_equals_literal
from tests.reference.dense import as_dict
from tests.reference.tokens import LiteralTokens

WIDTH = 4
FORMS = ["fused", "causal", "written out", "transposed", "einsum", "module", "sequence first"]
MIXERS = [*FORMS, "separate", "windows", "channels", "linear", "conv1d"]


class WrittenOutNorm(nn.LayerNorm):
    def forward(self, x):
        centred = x - x.mean(-1, keepdim=True)
        return (
            self.weight * centred / (centred.pow(2).mean(-1, keepdim=True) + 1e-5).sqrt()
            + self.bias
        )


class Transformer(nn.Module):
    def __init__(self, mixer, norm=nn.LayerNorm, heads=2, has_class_token=True, is_gated=False):
        super().__init__()
        self.mixer, self.heads, self.is_gated = mixer, heads, is_gated
        has_class_token &= mixer != "windows"
        self.embed, n_tokens = nn.Conv2d(2, WIDTH, 2, 2), 4 + has_class_token
        self.first = nn.Parameter(torch.randn(WIDTH)) if has_class_token else None
        self.places = nn.Parameter(torch.randn(1, n_tokens, WIDTH))
        self.norms, self.scale = (
            nn.ModuleList(norm(WIDTH) for _ in "ab"),
            nn.Parameter(torch.randn(WIDTH)),
        )
        self.attention = nn.MultiheadAttention(WIDTH, heads, batch_first=mixer == "module")
        self.tokens = nn.Linear(n_tokens, n_tokens)
        self.up, self.gate, self.down = (
            nn.Linear(WIDTH, 5),
            nn.Linear(WIDTH, 5),
            nn.Linear(5, WIDTH),
        )
        self.head = nn.Linear(WIDTH, 3)
        for parameter in self.parameters():
            parameter.data.normal_(0, 0.7)

    def projections(self):
        own = self.attention
        return list(zip(own.in_proj_weight.chunk(3), own.in_proj_bias.chunk(3), strict=True))

    def forward(self, images):
        x = self.embed(images).flatten(2).transpose(1, 2)
        if self.first is not None:
            x = torch.cat([self.first.expand(len(x), 1, -1), x], 1)
        x = x + self.places.repeat(len(x), 1, 1)
        x = x + self.scale * self.mix(self.norms[0](x))
        hidden = functional.gelu(self.up(normed := self.norms[1](x)))
        x = x + self.down(hidden * self.gate(normed) if self.is_gated else hidden)
        return (x.mean(1) if self.first is None else x[:, 0]) @ self.head.weight.T

    def mix(self, x):
        match self.mixer:
            case "linear":
                return self.tokens(x.mT).mT
            case "conv1d":
                return functional.conv1d(x, self.tokens.weight[..., None], self.tokens.bias)
            case "module":
                return self.attention(x, x, x, need_weights=False)[0]
            case "sequence first":
                return self.attention(*[x.transpose(0, 1)] * 3)[0].transpose(0, 1)
            case "windows":  # shifted, and with the windows of different images side by side
                windows = x.roll(1, 1).unflatten(1, (2, 2)).transpose(0, 1).flatten(0, 1)
                mixed = self.attend(windows).unflatten(0, (2, -1))
                return mixed.transpose(0, 1).flatten(1, 2).roll(-1, 1)
        return self.attend(x)

    def attend(self, x):
        if self.mixer == "separate":
            parts = [functional.linear(x, *pair) for pair in self.projections()]
        else:
            joint = functional.linear(x, self.attention.in_proj_weight, self.attention.in_proj_bias)
            parts = joint.unflatten(2, (3, -1)).unbind(2)
        q, k, v = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        weights = (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1)
        match self.mixer:
            case "written out":
                mixed = weights @ v
            case "transposed":
                mixed = (v.mT @ weights.mT).mT
            case "einsum":
                mixed = torch.einsum("b h i j, b h j d -> b h i d", weights, v)
            case "channels":
                mixed = ((q.mT @ k).softmax(-1) @ v.mT).mT
            case _:
                mixed = functional.scaled_dot_product_attention(
                    q, k, v, is_causal=self.mixer == "causal"
                )
        return self.attention.out_proj(mixed.transpose(1, 2).flatten(2))


def literal_mix(literal, model, x):
    if model.mixer in ("linear", "conv1d"):
        return literal.mix_tokens(x, model.tokens.weight, model.tokens.bias)
    *scoring, of_values = model.projections()
    q, k = (functional.linear(torch.from_numpy(x[0].T), *pair).detach().T for pair in scoring)
    heads = list(zip(q.chunk(model.heads), k.chunk(model.heads), strict=True))
    values = literal.linear(x, *of_values)
    if model.mixer == "channels":
        weights = torch.block_diag(*((q @ k.T).softmax(1) for q, k in heads))
        mixed = literal.attend_to_channels(values, weights.numpy())
    else:
        token = torch.arange(q.shape[1])
        sees = {
            "causal": token[:, None] >= token,
            "windows": (token[:, None] + 1) % 4 // 2 == (token + 1) % 4 // 2,
        }
        allowed = sees.get(model.mixer, torch.tensor(True))
        scores = torch.stack([q.T @ k / len(q) ** 0.5 for q, k in heads]).where(allowed, -torch.inf)
        weights = scores.softmax(2).repeat_interleave(WIDTH // model.heads, 0)
        mixed = literal.attend(values, weights.numpy())
    return literal.linear(mixed, *model.attention.out_proj.parameters())


def literal_edges(literal, model, pixels):
    def on_tokens(x, function):
        return literal.through(x, lambda values: function(values.mT).mT)

    x = literal.flatten(literal.conv(pixels, model.embed), model.first)
    x = on_tokens(x, lambda x: x + model.places)
    mixed = literal_mix(literal, model, on_tokens(x, model.norms[0]))
    x = literal.add(x, on_tokens(mixed, lambda x: model.scale * x))
    normed = on_tokens(x, model.norms[1])
    hidden = on_tokens(literal.linear(normed, *model.up.parameters()), functional.gelu)
    if model.is_gated:
        hidden = literal.multiply(hidden, literal.linear(normed, *model.gate.parameters()))
    x = literal.add(x, literal.linear(hidden, *model.down.parameters()))
    n_tokens = x[0].shape[1]
    pooling = np.full(n_tokens, 1 / n_tokens) if model.first is None else np.eye(n_tokens)[0]
    pooled = literal.attend(x, np.tile(pooling, (WIDTH, 1, 1)))
    nn.init.zeros_(model.head.bias)
    return literal.finish(literal.dense(pooled, model.head))


@pytest.mark.parametrize("mixer", MIXERS)
@settings(max_examples=8)
@given(
    norm=st.sampled_from([nn.LayerNorm, nn.RMSNorm, WrittenOutNorm]),
    heads=st.sampled_from([1, 2]),
    has_class_token=st.booleans(),
    is_gated=st.booleans(),
    rule=st.sampled_from([{"gamma": 1.0}, {"gamma": 0.05}, {"alpha": 2.0}]),
    keep=st.sampled_from([0.3, 1.0]),
    n_images=st.sampled_from([1, 2, 4, 5]),  # some are also the number of tokens
    seed=st.integers(0, 2**16),
)
def test_edges_equal_a_literal_sum_over_tokens(
    mixer, norm, heads, has_class_token, is_gated, rule, keep, n_images, seed
):
    torch.manual_seed(seed)
    model = Transformer(mixer, norm, heads, has_class_token, is_gated).double().eval()
    images, literal = torch.randn(n_images, 2, 4, 4).double(), LiteralTokens(**rule)
    layers = literal_edges(literal, model, pixels := literal.input(images[-1]))
    options = rule | {"rule": "gamma" if "gamma" in rule else "alpha-beta"}
    assert_equals_literal(model, images, layers, keep, **options)
    heatmap = GraphExtractor(model, "all", **options).input_relevance(images)[-1]
    np.testing.assert_allclose(heatmap, literal.relevance[id(pixels[0])], rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("mixer", MIXERS)
def test_gradient_edges_are_the_weight_times_its_gradient(mixer):
    model, images = (
        Transformer(mixer, is_gated=True).double().eval(),
        torch.randn(2, 2, 4, 4).double(),
    )
    graphs, logits = GraphExtractor(model, "all", 1.0, rule="gradient")(images), model(images[1:])
    (gradient,) = torch.autograd.grad(logits, model.up.weight, logits.softmax(1))
    at, starts = graphs.layout.names.index("up"), graphs.layout.starts
    found = graphs.to_scipy(1).toarray()[
        starts[at] : starts[at + 1], starts[at + 1] : starts[at + 2]
    ]
    np.testing.assert_allclose(found, (model.up.weight * gradient).relu().detach(), 1e-5, 1e-12)


@pytest.mark.parametrize("mixer", MIXERS)
def test_the_kernels_equal_torch(mixer):
    model, images = Transformer(mixer).eval(), torch.randn(3, 2, 4, 4)
    found = as_dict(GraphExtractor(model, "all", 0.3)(images), 2)
    assert found == pytest.approx(
        as_dict(GraphExtractor(model.double(), "all", 0.3)(images), 2), 1e-3
    )


@pytest.mark.parametrize("batch_first", [True, False])
def test_torchs_own_encoder_is_recorded_step_by_step(batch_first):
    class Encoder(nn.Sequential):
        def forward(self, images):
            tokens = self[0](images).flatten(2).permute((0, 2, 1) if batch_first else (2, 0, 1))
            return self[2](self[1](tokens).mean(int(batch_first)))

    layer = nn.TransformerEncoderLayer(8, 2, 6, batch_first=batch_first)
    model, images = (
        Encoder(nn.Conv2d(1, 8, 2, 2), layer, nn.Linear(8, 3)).eval(),
        torch.rand(4, 1, 4, 4),
    )
    graphs = GraphExtractor(model, "all")(images)
    assert graphs.layout.sizes == [3, 8, 8, 6, 8, 8, 8, 8, 1]
    np.testing.assert_allclose(graphs.table.read("logits"), model(images).detach(), atol=1e-6)


def test_gamma_is_the_default_only_past_attention_or_normalisation():
    model, shape = Transformer("fused").eval(), (2, 4, 4)
    assert "by the rule gamma" in GraphExtractor(model, "all").coverage(shape)
    assert "by the rule alpha-beta" in GraphExtractor(model, "head").coverage(shape)


def test_patches_that_are_cut_by_hand_give_a_heatmap_of_the_image():
    class Patches(nn.Sequential):
        def forward(self, images):
            patches = functional.unfold(images, 2, stride=2).mT
            return self[1](self[0](patches).relu().mean(1))

    conv, head, images = nn.Conv2d(3, 4, 2, 2), nn.Linear(4, 3), torch.randn(2, 3, 4, 6)
    linear = nn.Linear(12, 4)
    linear.weight.data, linear.bias.data = conv.weight.data.flatten(1), conv.bias.data
    plain = nn.Sequential(conv, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)
    found, expected = (
        GraphExtractor(model, "all").input_relevance(images)
        for model in (Patches(linear, head), plain)
    )
    np.testing.assert_allclose(found, expected, atol=1e-6)
