"""Gradient × input and guided backpropagation: an edge is a_i · w_ik · ∂f/∂z_k.

f is the logits weighted by their softmax, as αβ starts. Autograd gives the derivatives, through the
model's own forward pass.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge

from relgraph.errors import InputError
from relgraph.graphs.relevance.edges import Edges
from relgraph.graphs.relevance.network import Network
from relgraph.graphs.relevance.rules import Layer
from relgraph.graphs.relevance.schemes import Scheme
from relgraph.graphs.tracing import vocabulary
from relgraph.graphs.tracing.tape import Value


class _Guide:
    """A hook that refers to no tensor: a cycle through autograd's graph is never collected."""

    is_on = False

    def __call__(self, gradient: Tensor) -> Tensor:
        return gradient.clamp(min=0) if self.is_on else gradient


class Derivatives:
    """Watches a forward pass, so that any value's derivative can be asked for afterwards."""

    def __init__(self, guided: bool) -> None:
        self._guided, self._guide = guided, _Guide()
        # An edge of autograd's graph, unlike a tensor, outlasts in-place changes.
        self._edges: dict[Value, GradientEdge] = {}

    def watch(self, value: Value, tensor: Tensor) -> None:
        if tensor.requires_grad:
            self._edges[value] = get_gradient_edge(tensor)
            if self._guided and value.call and value.call.name in vocabulary.ACTIVATIONS:
                tensor.register_hook(self._guide)

    def of(self, values: list[Value], logits: Tensor) -> tuple[Tensor, ...]:
        self._guide.is_on = True  # and not for a later backward pass, such as an attacker's
        try:
            edges, start = [self._edges[value] for value in values], logits.softmax(1)
            return torch.autograd.grad(logits, edges, start, create_graph=torch.is_grad_enabled())
        finally:
            self._guide.is_on = False


class GradientPropagation:
    """As `Propagation`."""

    def __init__(
        self, network: Network, derivatives: Derivatives, scheme: Scheme, to_ends: bool
    ) -> None:
        self._network, self._scheme = network, scheme
        ends = network.ends if to_ends else []
        if any(end.saved is None for end in ends):
            raise InputError('with a gradient rule, input_relevance needs depth "head" or "all"')
        values = [layer.output for layer in network.layers] + ends
        self._gradients = dict(zip(values, derivatives.of(values, network.logits), strict=True))
        self.relevance = {end: end.read() * self._gradients[end] for end in ends}

    def __iter__(self) -> Iterator[tuple[Layer, Edges]]:
        for layer in self._network.layers:
            yield layer, layer.edges_of_gradient(self._gradients.pop(layer.output), self._scheme)
