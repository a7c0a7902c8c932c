"""A tiny autograd of its own: each operation keeps a literal, neuron-by-neuron relevance rule."""

from collections import defaultdict
from functools import partial

import numpy as np
import torch

from tests.reference.dense import alpha_beta, gamma_rule


class Literal:
    """Runs one image. A map is (values, nodes), where nodes[c] names channel c's node."""

    def __init__(self, alpha=None, gamma=None):
        self.rule = partial(gamma_rule, gamma=gamma) if gamma else partial(alpha_beta, alpha=alpha)
        self.steps, self.layers = [], []
        self.relevance = {}
        self.edges = defaultdict(lambda: defaultdict(float))

    def _map(self, values, nodes):
        self.relevance[id(values)] = np.zeros_like(values)
        self.steps.append(lambda: values)  # keeps its id taken
        return values, nodes

    def _layer(self, values):
        self.layers.append(len(values))
        return self._map(values, [(len(self.layers) - 1, c) for c in range(len(values))])

    def input(self, image):
        return self._layer(image.double().numpy())

    def conv(self, x, conv, norm=None):
        (values, nodes), weight = x, conv.weight.detach().double().numpy()
        bias = np.zeros(len(weight)) if conv.bias is None else conv.bias.detach().double().numpy()
        if norm is not None:
            scale = (norm.weight / (norm.running_var + norm.eps).sqrt()).detach().double().numpy()
            weight = weight * scale[:, None, None, None]
            bias = (bias - norm.running_mean.numpy()) * scale + norm.bias.detach().numpy()
        shape = conv(torch.from_numpy(values)[None].to(conv.weight.dtype)).shape[1:]
        before = conv._reversed_padding_repeated_twice[2::-2]
        fan_in = {}
        for o, y, z in np.ndindex(*shape):
            first = o // (len(weight) // conv.groups) * weight.shape[1]
            taps = []
            for i, dy, dz in np.ndindex(*weight.shape[1:]):
                row = y * conv.stride[0] + dy * conv.dilation[0] - before[0]
                column = z * conv.stride[1] + dz * conv.dilation[1] - before[1]
                self.edges[len(self.layers)][(len(self.layers), o), nodes[first + i]] += 0
                if 0 <= row < values.shape[1] and 0 <= column < values.shape[2]:
                    taps.append(((first + i, row, column), weight[o, i, dy, dz]))
            fan_in[o, y, z] = taps
        return self._weighted(x, shape, fan_in, bias)

    def dense(self, x, linear):
        weight = linear.weight.detach().double().numpy()
        places = list(np.ndindex(*x[0].shape))
        fan_in = {(o,): list(zip(places, weight[o], strict=True)) for o in range(len(weight))}
        return self._weighted(x, (len(weight),), fan_in, linear.bias.detach().double().numpy())

    def _weighted(self, x, shape, fan_in, bias):
        values, nodes = x
        products = {k: np.array([values[i] * w for i, w in taps]) for k, taps in fan_in.items()}
        result = np.zeros(shape)
        for k in fan_in:
            result[k] = products[k].sum() + bias[k[0]]
        out = self._layer(result)

        def backward():
            for k, taps in fan_in.items():
                shares = self.rule(products[k], bias[k[0]], self.relevance[id(result)][k])
                for (i, _), share in zip(taps, shares, strict=True):
                    self.relevance[id(values)][i] += share
                    self.edges[out[1][0][0]][out[1][k[0]], nodes[i[0]]] += share

        self.steps.append(backward)
        return out

    def through(self, x, function):
        """An activation, a lone BatchNorm or a gate."""
        result = function(torch.from_numpy(x[0])[None].clone())[0].detach().numpy()

        def backward():
            self.relevance[id(x[0])] += self.relevance[id(result)]

        out = self._map(result, x[1])
        self.steps.append(backward)
        return out

    def add(self, first, second):
        out = self._layer(first[0] + second[0])

        def backward():
            total = np.abs(first[0]) + np.abs(second[0])
            for values, nodes in (first, second):
                share = np.divide(
                    np.abs(values), total, out=np.full_like(total, 0.5), where=total > 0
                )
                share = share * self.relevance[id(out[0])]
                self.relevance[id(values)] += share
                for c, node in enumerate(nodes):
                    self.edges[out[1][0][0]][out[1][c], node] += share[c].sum()

        self.steps.append(backward)
        return out

    def cat(self, first, second):
        out = self._map(np.concatenate([first[0], second[0]]), first[1] + second[1])

        def backward():
            self.relevance[id(first[0])] += self.relevance[id(out[0])][: len(first[0])]
            self.relevance[id(second[0])] += self.relevance[id(out[0])][len(first[0]) :]

        self.steps.append(backward)
        return out

    def pool(self, x, size, reduce):
        values = x[0]
        result = np.zeros((len(values), values.shape[1] // size, values.shape[2] // size))
        windows = {
            (c, y, z): (c, slice(y * size, (y + 1) * size), slice(z * size, (z + 1) * size))
            for c, y, z in np.ndindex(*result.shape)
        }
        for k, window in windows.items():
            result[k] = reduce(values[window])
        out = self._map(result, x[1])

        def backward():
            for k, window in windows.items():
                weights = np.abs(values[window]) + 1e-300
                if reduce is np.max:
                    weights = (np.arange(size * size) == values[window].argmax()).reshape(
                        size, size
                    )
                self.relevance[id(values)][window] += (
                    self.relevance[id(result)][k] * weights / weights.sum()
                )

        self.steps.append(backward)
        return out

    def finish(self, logits):
        """Each layer's edges, from the output on, with the nodes numbered from the output."""
        self.relevance[id(logits[0])] += torch.from_numpy(logits[0]).softmax(0).numpy()
        for step in reversed(self.steps):
            step()

        def number(node):
            return sum(self.layers[node[0] + 1 :]) + node[1]

        return [
            {(number(s), number(t)): value for (s, t), value in self.edges[layer].items()}
            for layer in sorted(self.edges, reverse=True)
        ]
