"""The part of a recorded model that a graph covers, and the numbering of its nodes."""

import heapq

import numpy as np
import torch
from torch import Tensor

from relgraph.errors import UnsupportedModelError
from relgraph.graphs.layout import Layout
from relgraph.graphs.relevance.rules import NO_NODE, Move, NoRuleError, Rule
from relgraph.graphs.relevance.table import rule_for
from relgraph.graphs.relevance.weighted import Dense, Layer, Weighted, over_positions
from relgraph.graphs.settings import Depth
from relgraph.graphs.tracing.tape import Tape, Value
from relgraph.storage.tables import is_range


class Network:
    def __init__(self, tape: Tape, depth: Depth) -> None:
        if tape.output is None:
            raise UnsupportedModelError(
                "the logits cannot be traced to the input. TorchScript modules and detours through "
                "numpy hide their operations: give the plain nn.Module"
            )
        self.output, self.logits = tape.output, tape.logits
        self.rules: list[Rule] = []
        """From the output towards the input."""
        self.ends: list[Value] = []
        """Where relevance stops: the nodes without edges of their own."""
        self.is_head = True
        """Only a chain of dense layers is covered, so one cutoff serves them all."""
        self._cover(depth)
        self.layers = [rule for rule in self.rules if isinstance(rule, Layer)]
        self.nodes: dict[Value, np.ndarray] = {}
        self.layout = self._number()

    @property
    def depth(self) -> int:
        return sum(isinstance(rule, Weighted) for rule in self.rules)

    def first_node(self, layer: Layer) -> int:
        return int(self.nodes[layer.output][0])

    def node_activations(self) -> Tensor:
        """Each node's value as the next layer reads it, averaged over positions."""
        result = self.logits.new_zeros((len(self.logits), self.layout.n_nodes), dtype=torch.float32)
        # Earlier readers overwrite later ones, so a node's first reader decides.
        read = [(self.output, self.logits)]
        read += [(value, value.read()) for layer in self.layers for value in layer.inputs]
        for value, tensor in read:
            nodes, means = self.nodes[value], over_positions(tensor.float(), value.axis)
            means = means / (tensor[0].numel() // len(nodes)) if tensor.ndim > 2 else means
            if nodes[0] != NO_NODE and is_range(nodes):
                result[:, nodes[0] : nodes[-1] + 1] = means
                continue
            nodes, slots, counts = np.unique(nodes, return_inverse=True, return_counts=True)
            sums = result.new_zeros((len(result), len(nodes)))
            sums.index_add_(1, torch.as_tensor(slots, device=result.device), means)
            real = nodes != NO_NODE
            result[:, nodes[real]] = (sums / sums.new_tensor(counts))[:, real]
        return result[:, : self.layout.n_measured]

    def _cover(self, depth: Depth) -> None:
        head, obstacle = self._head()
        n_dense = sum(isinstance(rule, Dense) for rule in head)
        if depth == "head" and not n_dense:
            raise UnsupportedModelError(
                f"the model does not end in a dense layer, but in {_describe(*obstacle)}. "
                'depth="all" covers convolutions too'
            )
        wanted = n_dense if depth == "head" else depth if isinstance(depth, int) else None
        if wanted is None and obstacle[0].raw:
            wanted = n_dense
        if wanted is not None and 0 < wanted <= n_dense:
            last = [index for index, rule in enumerate(head) if isinstance(rule, Dense)][wanted - 1]
            self.rules, self.ends = head[: last + 1], head[last].inputs
            return
        if (failure := self._walk(wanted)) is None:
            if not self.depth or self.depth < (wanted or 0):
                raise UnsupportedModelError(
                    f"depth={depth!r}, but the model has {self.depth} dense or convolutional layers"
                )
            self.is_head = False
        elif depth == "auto" and self.depth:
            self._cover(self.depth)
        else:
            works = '"head"' if self.depth == n_dense else self.depth
            raise UnsupportedModelError(
                f"relevance has no rule for {_describe(*failure)}. "
                + (f"The deepest graph that works is depth={works}" if self.depth else "")
            )

    def _head(self) -> tuple[list[Rule], tuple[Value, str]]:
        """The chain of flat steps that ends the model, and the value before it."""
        head: list[Rule] = []
        value = self.output
        while not value.raw and len(value.shape) == 2:
            try:
                rule = rule_for(value)
            except NoRuleError as error:
                return head, (value, str(error))
            renumbers = isinstance(rule, Move) and any(isinstance(r, Dense) for r in head)
            if renumbers or len(rule.inputs) > 1:
                break
            head.append(rule)
            value = rule.inputs[0]
        return head, (value, "")

    def _walk(self, wanted: int | None) -> tuple[Value, str] | None:
        """Cover the last `wanted` weighted layers. Give the operation in the way, if any."""
        self.rules, self.ends = [], []
        queue, seen, count = [(-self.output.index, self.output)], {self.output}, 0
        while queue:
            value = heapq.heappop(queue)[1]
            is_deep_enough = count == wanted
            try:
                rule = None if value.raw else rule_for(value)
            except NoRuleError as error:
                if not is_deep_enough:
                    return value, str(error)
                rule = None
            if rule is None or (is_deep_enough and isinstance(rule, Layer)):
                self.ends.append(value)
                continue
            self.rules.append(rule)
            count += isinstance(rule, Weighted)
            for source in set(rule.inputs) - seen:
                seen.add(source)
                heapq.heappush(queue, (-source.index, source))
        return None

    def _number(self) -> Layout:
        self.ends = sorted(self.ends, key=lambda value: (value.raw, -value.index))
        owners = [layer.output for layer in self.layers] + self.ends
        sizes = [value.n_channels for value in owners]
        for value, start, size in zip(owners, np.cumsum([0, *sizes]), sizes, strict=False):
            self.nodes[value] = np.arange(start, start + size)
        for rule in reversed(self.rules):
            incoming = [self.nodes[value] for value in rule.inputs]
            if isinstance(rule, Layer):
                rule.wire(incoming)
            else:
                self.nodes[rule.output] = rule.nodes(incoming)
        names = [_layer_name(layer) for layer in self.layers]
        names += ["input" if value.raw else "features" for value in self.ends]
        outer_targets = np.unique(self.layers[0].wiring.targets).tolist()
        return Layout(names, sizes, sum(value.raw for value in self.ends), outer_targets)


def _layer_name(layer: Layer) -> str:
    if isinstance(layer, Weighted):
        return layer.operation.place or layer.operation.name
    return f"{layer.call.place}.sum".lstrip(".")


def _describe(value: Value, detail: str) -> str:
    if value.call is None:
        return "its input"
    place = f"in `{value.call.place}`" if value.call.place else "in the model's forward()"
    return " ".join(filter(None, [f"`{value.call.name}`", detail, place]))
