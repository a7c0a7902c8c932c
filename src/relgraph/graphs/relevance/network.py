"""The part of a recorded model that a graph covers."""

import heapq
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from relgraph.errors import UnsupportedModelError
from relgraph.graphs.layout import Layout
from relgraph.graphs.relevance.dense import Dense
from relgraph.graphs.relevance.moves import Move, Reshape
from relgraph.graphs.relevance.numbering import Numbering
from relgraph.graphs.relevance.rules import Layer, NoRuleError, Rule
from relgraph.graphs.relevance.survey import Survey
from relgraph.graphs.relevance.weighted import Weighted
from relgraph.graphs.settings import Depth
from relgraph.graphs.tracing import vocabulary
from relgraph.graphs.tracing.placement import NO_LABEL, Placement
from relgraph.graphs.tracing.tape import Tape, Value
from relgraph.storage.tables import is_range

T = TypeVar("T")
_MOST_COLOURS = 4


class Network:
    def __init__(self, tape: Tape, survey: Survey, depth: Depth) -> None:
        if tape.output is None:
            raise UnsupportedModelError(
                "the logits cannot be traced to the input. TorchScript modules and detours through "
                "numpy hide their operations: give the plain nn.Module"
            )
        self.output, self.logits, self.survey = tape.output, tape.logits, survey
        self.rules: list[Rule] = []
        """From the output towards the input."""
        self.ends: list[Value] = []
        """Where relevance stops: the nodes without edges of their own."""
        self.is_head = True
        """Only a chain of dense layers is covered, so one cutoff serves them all."""
        self.obstacle = ""
        """The operation at which "auto" stopped, if it did."""
        self._cover(depth)
        self.ends = sorted(self.ends, key=lambda value: (value.raw, -value.index))
        self._layers = [rule for rule in self.rules if isinstance(rule, Layer)]
        live = self._once("live", self._live_outputs)
        for layer in self._layers:
            if isinstance(layer, Dense) and layer.output.index in live:
                layer.live = live[layer.output.index]

    @property
    def depth(self) -> int:
        return sum(isinstance(rule, Weighted) for rule in self.rules)

    @cached_property
    def layers(self) -> list[Layer]:
        """With their wiring, which a heatmap alone does without."""
        for layer in self._layers:
            layer.wiring = self._numbering.wirings[layer.output.index]
        return self._layers

    @property
    def layout(self) -> Layout:
        return self._numbering.layout

    def placement(self, value: Value) -> Placement:
        """With the graph's own numbers for the nodes."""
        return self._numbering.placements[value.index]

    def first_node(self, layer: Layer) -> int:
        return int(self.placement(layer.output).distinct[-layer.wiring.n_sources])

    def node_activations(self) -> Tensor:
        """Each node's value as the next layer reads it, averaged over positions."""
        result = self.logits.new_zeros((len(self.logits), self.layout.n_nodes), dtype=torch.float32)
        # Earlier readers overwrite later ones, so a node's first reader decides.
        read = [(self.output, self.logits)]
        read += [(value, value.read()) for layer in self._layers for value in layer.inputs]
        for value, tensor in read:
            placement = self.placement(value)
            if NO_LABEL in placement.images:
                continue
            real = slice(int(placement.distinct[0] == NO_LABEL), None)
            if len(nodes := placement.distinct[real]):
                columns = slice(nodes[0], nodes[-1] + 1) if is_range(nodes) else nodes
                result[:, columns] = placement.means(tensor.float())[:, real]
        return result[:, : self.layout.n_measured]

    def way_to_pixels(self, end: Value) -> list[Rule]:
        """The steps back from raw tokens, such as patches, to the image that they were cut from."""
        way: list[Rule] = []
        while end.raw and not (len(end.shape) == 4 and end.shape[1] <= _MOST_COLOURS):
            if len(end.shape) == 2 or end.call is None:
                return []
            try:
                way.append(self.survey.rule_for(end))
            except NoRuleError:
                return []
            if len(way[-1].inputs) != 1 or way[-1].reads_inputs:
                return []
            end = way[-1].inputs[0]
        return way

    @cached_property
    def _numbering(self) -> Numbering:
        return self._once("numbering", lambda: Numbering(self.rules, self.ends))

    def _once(self, name: str, make: Callable[[], T]) -> T:
        if (key := (name, len(self.rules), self.is_head)) not in self.survey.known:
            self.survey.known[key] = make()
        return cast(T, self.survey.known[key])

    def _live_outputs(self) -> dict[int, np.ndarray]:
        """Of dense layers on tokens, the outputs that relevance can reach: no queries and keys."""
        on_tokens = [
            x.output for x in self._layers if isinstance(x, Dense) and len(x.output.shape) > 2
        ]
        if not on_tokens:
            return {}
        values = self.output, *(value for layer in self._layers for value in layer.inputs)
        read = np.unique(np.concatenate([value.placement.distinct for value in values]))
        is_read = {value.index: np.isin(value.placement.distinct, read) for value in on_tokens}
        return {at: np.flatnonzero(own) for at, own in is_read.items() if 0 < own.mean() < 1}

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
            self.obstacle = _describe(*failure)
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
                rule = self.survey.rule_for(value)
            except NoRuleError as error:
                return head, (value, str(error))
            moves = isinstance(rule, Move) and not isinstance(rule, Reshape)
            renumbers = moves and any(isinstance(step, Dense) for step in head)
            is_flat = rule.is_flat if isinstance(rule, Dense) else not isinstance(rule, Layer)
            if renumbers or not is_flat or len(rule.inputs) != 1:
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
                rule = None if value.raw else self.survey.rule_for(value)
            except NoRuleError as error:
                if not is_deep_enough:
                    return value, str(error)
                rule = None
            if rule is None or (is_deep_enough and not _keeps_the_channels(rule)):
                self.ends.append(value)
                continue
            self.rules.append(rule)
            count += isinstance(rule, Weighted)
            for source in set(rule.inputs) - seen:
                seen.add(source)
                heapq.heappush(queue, (-source.index, source))
        return None


def _keeps_the_channels(rule: Rule) -> bool:
    """Past its last layer, a graph goes on through such steps to the channels that they read."""
    is_plain = not (isinstance(rule, Layer) or rule.normalises_or_attends)
    is_in_place = all(value.placement.is_channels_first for value in (rule.output, *rule.inputs))
    return is_plain and is_in_place and rule.call.name not in vocabulary.REARRANGEMENTS


def _describe(value: Value, detail: str) -> str:
    if value.call is None:
        return "its input"
    place = f"in `{value.call.place}`" if value.call.place else "in the model's forward()"
    return " ".join(filter(None, [f"`{value.call.name}`", detail, place]))
