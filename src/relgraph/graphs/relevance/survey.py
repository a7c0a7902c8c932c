"""Following nodes and images through a recorded model, once for all runs with the same outline."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from relgraph.graphs.relevance.rules import Layer, NoRuleError, Rule
from relgraph.graphs.relevance.table import rule_for
from relgraph.graphs.tracing.placement import NO_LABEL, Placement, along, numbered, varying
from relgraph.graphs.tracing.tape import Tape, Value

_MOST_SURVEYS = 8


class Survey:
    """Each value's placement, with the nodes numbered as they are made. It holds no tensor."""

    def __init__(self, tape: Tape) -> None:
        self.known: dict[Hashable, Any] = {}
        """Whatever else depends on the outline alone."""
        self._obstacles: dict[int, str] = {}
        self._n_images, self._n_nodes = len(tape.logits), 0
        calls = (value.call for value in tape.values if value.call)
        tokens = {call.inputs[0].index for call in calls if call.name == "linear"}
        for value in tape.values:
            value.placement = self._place(value, value.index in tokens)
        self.placements = [value.placement for value in tape.values]

    def rule_for(self, value: Value) -> Rule:
        if value.index in self._obstacles:
            raise NoRuleError(self._obstacles[value.index])
        return rule_for(value)

    def _place(self, value: Value, holds_tokens: bool) -> Placement:
        if value.call is None:
            return self._new(value, self._guess_images(value), holds_tokens)
        if value.root is not None and not value.raw:
            return value.root.placement
        try:
            rule = rule_for(value)
            images = rule.carry([source.placement.images for source in rule.inputs])
            if value.raw:
                return self._new(value, images, holds_tokens)
            if not isinstance(rule, Layer):
                nodes = rule.carry([source.placement.nodes for source in rule.inputs])
                return Placement(nodes, images, self._n_images)
            if images.min() == NO_LABEL:
                raise NoRuleError("whose rows cannot be told apart by image")
            return self._numbered_on(rule.own_nodes(), images)
        except NoRuleError as error:
            self._obstacles[value.index] = str(error)
        before = value.call.inputs[0]
        if before.shape == value.shape and not (value.raw or holds_tokens):
            nodes = numbered(before.placement.nodes[..., None])
            return self._numbered_on(nodes, before.placement.images)
        return self._new(value, self._guess_images(value), holds_tokens)

    def _new(self, value: Value, images: np.ndarray, holds_tokens: bool) -> Placement:
        """Of the raw input, or past an operation without a rule: as torch's layers read it."""
        rank = len(value.shape)
        axis = 1 if rank > 3 and not holds_tokens else -1
        return self._numbered_on(along(axis, value.shape[axis] if rank else 1, rank), images)

    def _numbered_on(self, nodes: np.ndarray, images: np.ndarray) -> Placement:
        first, self._n_nodes = self._n_nodes, self._n_nodes + int(nodes.max(initial=0)) + 1
        return Placement(nodes + first, images, self._n_images)

    def _guess_images(self, value: Value) -> np.ndarray:
        rank = len(value.shape)
        if value.call is not None and rank and value.call.inputs[0].shape[:1] == value.shape[:1]:
            images = value.call.inputs[0].placement.images
            if varying(images) <= {0}:
                return images.reshape(-1, *[1] * (rank - 1))
        if self._n_images == 1 or value.shape[:1] == (self._n_images,):
            return along(0, self._n_images, rank)
        return np.full((1,) * rank, NO_LABEL)


class Surveys:
    """The latest few, since each size of batch has an outline of its own."""

    def __init__(self) -> None:
        self._surveys: dict[Hashable, Survey] = {}

    def of(self, tape: Tape) -> Survey:
        """Also gives each of the tape's values its placement."""
        if (survey := self._surveys.get(outline := tape.outline())) is None:
            # Replaced and never changed, so that threads need no lock.
            latest = list(self._surveys.items())[1 - _MOST_SURVEYS :]
            self._surveys = dict([*latest, (outline, survey := Survey(tape))])
        for value, placement in zip(tape.values, survey.placements, strict=True):
            value.placement = placement
        return survey
