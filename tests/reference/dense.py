"""The method for dense networks, as its formulas read, in float64."""

import math
from fractions import Fraction

import networkx as nx
import numpy as np
import torch
from torch import nn

EPSILON = 1e-7


def alpha_beta(products, bias, relevance, alpha):
    """R(k→i) for one output k, from its products z_ik."""
    positive, negative = np.maximum(products, 0), np.minimum(products, 0)
    return relevance * (
        alpha * positive / (positive.sum() + max(bias, 0) + EPSILON)
        - (alpha - 1) * negative / (negative.sum() + min(bias, 0) - EPSILON)
    )


def gamma_rule(products, bias, relevance, gamma):
    """The same by γ: contributions with the output's sign count 1 + γ times."""
    sign = -1 if products.sum() + bias < 0 else 1
    contributions = np.append(products, bias)
    weighted = contributions * np.where(contributions * sign > 0, 1 + gamma, 1)
    return relevance * weighted[:-1] / (weighted.sum() + sign * EPSILON)


def edge_matrices(model, x, alpha):
    """Each dense layer's (outputs × inputs) edge relevances, from the output on."""
    layers, activation = [], torch.as_tensor(x).double()[None]
    for module in model:
        if isinstance(module, nn.Linear):
            weight = module.weight.detach().double()
            bias = torch.zeros(len(weight)) if module.bias is None else module.bias.detach()
            layers.append((activation[0].numpy(), weight.numpy(), bias.double().numpy()))
            activation = activation @ weight.T + bias.double()
        else:
            activation = module(activation)
    relevance, matrices = activation.softmax(1)[0].numpy(), []
    for inputs, weight, bias in reversed(layers):
        rows = [
            alpha_beta(inputs * weight[k], bias[k], relevance[k], alpha) for k in range(len(bias))
        ]
        matrices.append(np.array(rows))
        relevance = matrices[-1].sum(0)
    return matrices


def all_edges(matrices):
    edges, first = {}, 0
    for matrix in matrices:
        for (k, i), value in np.ndenumerate(matrix):
            edges[first + k, first + len(matrix) + i] = value
        first += len(matrix)
    return edges


def cutoff(edges, keep, at_least=0):
    budget = max(at_least, math.floor(Fraction(str(keep)) * len(edges)))
    ranked = sorted(edges.values(), reverse=True)
    return max(ranked[budget], 0) if budget < len(ranked) else 0


def statistics(kept, n_nodes):
    graph = nx.DiGraph()
    graph.add_nodes_from(range(n_nodes))
    graph.add_weighted_edges_from((s, t, float(value)) for (s, t), value in kept.items())
    degree = [graph.out_degree(v) - graph.in_degree(v) for v in range(n_nodes)]
    importance = [
        sum(
            2.0**-d
            for d in nx.single_source_dijkstra_path_length(graph.reverse(copy=False), v).values()
        )
        if graph.in_degree(v)
        else 0.0
        for v in range(n_nodes)
    ]
    return np.array(degree), np.array(importance)


def as_dict(graphs, index):
    source, target, relevance = graphs.edges(index)
    pairs = list(zip(source.tolist(), target.tolist(), strict=True))
    assert pairs == sorted(set(pairs))
    return dict(zip(pairs, relevance.tolist(), strict=True))


def assert_selected(kept, edges, limit, rtol=1e-5):
    """`kept` is `edges` above `limit`. Only edges within rounding of the cutoff may differ."""
    assert kept.keys() <= edges.keys()
    for pair, value in edges.items():
        if abs(value - limit) > 1e-5 * limit + 1e-30:
            assert (pair in kept) == (value > limit), (pair, value, limit)
    np.testing.assert_allclose(
        list(kept.values()), [edges[pair] for pair in kept], rtol=rtol, atol=1e-30
    )
