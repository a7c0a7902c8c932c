"""Literal relevance through a transformer's steps. A sequence is a map of (channels, tokens)."""

import numpy as np

from tests.reference.whole_network import Literal


def _numbers(tensor):
    return tensor.detach().double().numpy()


class LiteralTokens(Literal):
    def linear(self, x, weight, bias):
        weight, (n_channels, n_tokens) = _numbers(weight), x[0].shape
        fan_in = {
            (k, token): [((i, token), weight[k, i]) for i in range(n_channels)]
            for k, token in np.ndindex(len(weight), n_tokens)
        }
        return self._weighted(x, (len(weight), n_tokens), fan_in, _numbers(bias))

    def flatten(self, x, first=None):
        """With a class token in front, whose relevance goes no further."""
        patches = x[0].reshape(len(x[0]), -1)
        result = patches.copy() if first is None else np.column_stack([_numbers(first), patches])
        out = self._map(result, x[1])

        def backward():
            own = self.relevance[id(result)][:, -patches.shape[1] :]
            self.relevance[id(x[0])] += own.reshape(x[0].shape)

        self.steps.append(backward)
        return out

    def attend(self, x, weights):
        """`weights[channel, i, j]` is what token i takes from token j."""
        products = weights * x[0][:, None]
        out = self._map(products.sum(2), x[1])

        def backward():
            for channel, token in np.ndindex(*out[0].shape):
                sizes = np.abs(products[channel, token])
                share = sizes / sizes.sum() * self.relevance[id(out[0])][channel, token]
                self.relevance[id(x[0])][channel] += share

        self.steps.append(backward)
        return out

    def attend_to_channels(self, x, weights):
        """`weights[i, j]` is what channel i takes from channel j, and 0 across heads."""
        out = self._layer(weights @ x[0])

        def backward():
            for i, token in np.ndindex(*out[0].shape):
                sizes = np.abs(weights[i] * x[0][:, token])
                for j in np.flatnonzero(weights[i]):
                    share = sizes[j] / sizes.sum() * self.relevance[id(out[0])][i, token]
                    self.relevance[id(x[0])][j, token] += share
                    self.edges[out[1][0][0]][out[1][i], x[1][j]] += share

        self.steps.append(backward)
        return out

    def mix_tokens(self, x, weight, bias):
        weight, bias = _numbers(weight), _numbers(bias)
        out = self._map(x[0] @ weight.T + bias, x[1])

        def backward():
            for channel, k in np.ndindex(*out[0].shape):
                relevance = self.relevance[id(out[0])][channel, k]
                shares = self.rule(x[0][channel] * weight[k], bias[k], relevance)
                self.relevance[id(x[0])][channel] += shares

        self.steps.append(backward)
        return out

    def multiply(self, first, second):
        out = self._layer(first[0] * second[0])

        def backward():
            for values, nodes in (first, second):
                self.relevance[id(values)] += (half := self.relevance[id(out[0])] / 2)
                for channel, node in enumerate(nodes):
                    self.edges[out[1][0][0]][out[1][channel], node] += half[channel].sum()

        self.steps.append(backward)
        return out
