"""What every rule has, and the rules that pass relevance on unchanged."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from torch import Tensor

from relgraph.graphs.relevance.edges import Edges, Wiring
from relgraph.graphs.relevance.schemes import Scheme
from relgraph.graphs.tracing import vocabulary
from relgraph.graphs.tracing.placement import NO_LABEL, with_rank
from relgraph.graphs.tracing.tape import Call, Value, hides_a_branch

# Added to every |z|, so that where all are zero the shares are equal and nothing is lost.
TINY = 1e-12
_MOVES = vocabulary.RESHAPES | vocabulary.REARRANGEMENTS | vocabulary.SELECTIONS
_SPREADS = {"norm", "linalg_norm", "linalg_vector_norm", "var", "std"}


class NoRuleError(Exception):
    """Raised while choosing a rule. The message completes the operation's name."""


@dataclass(eq=False)
class Rule:
    """Passes relevance through unchanged, as activations do. Other rules override its methods."""

    output: Value
    inputs: list[Value]
    """Those that get relevance."""
    reads_inputs: ClassVar[bool] = False
    """If so, the forward pass keeps the operation's inputs for `Value.read`."""
    normalises_or_attends: ClassVar[bool] = False
    """Networks with such a step have γ for their default rule."""

    @classmethod
    def match(cls, output: Value, call: Call) -> Self:
        """The rule for one recorded call, or NoRuleError where its arguments allow none."""
        if len(call.inputs) != 1:
            raise NoRuleError
        rule = cls(output, call.inputs)
        rule.check()
        return rule

    def check(self) -> None:
        """What `match` asks of a call with one input."""

    @property
    def call(self) -> Call:
        assert self.output.call is not None
        return self.output.call

    def carry(self, incoming: list[np.ndarray]) -> np.ndarray:
        """The output's labels from the inputs', for nodes and for images alike."""
        return incoming[0]

    def backward(self, relevance: Tensor, scheme: Scheme) -> list[Tensor]:
        """Each input's relevance, in its shape."""
        return [relevance]


class Layer(Rule, ABC):
    """A rule that makes nodes of its own, with edges to its inputs'. It carries images alone."""

    wiring: Wiring
    reads_inputs = True

    @property
    def name(self) -> str:
        return self.call.place or self.call.name

    @abstractmethod
    def own_nodes(self) -> np.ndarray:
        """The output's labels, from 0."""

    @abstractmethod
    def wire(self, incoming: list[np.ndarray]) -> Wiring:
        """From the inputs' nodes."""

    @abstractmethod
    def share(
        self, relevance: Tensor, scheme: Scheme, passes_on: bool
    ) -> tuple[list[Tensor], Edges]:
        """The inputs' relevance, at least if it `passes_on`, and the edges."""

    @abstractmethod
    def edges_of_gradient(self, gradient: Tensor, scheme: Scheme) -> Edges:
        """Each contribution to the output, times the gradient there."""


class BatchNorm(Rule):
    """One that is not folded into a weighted layer."""

    def check(self) -> None:
        if self.call.argument(5, "training"):
            raise NoRuleError("with batch statistics")


class Normalisation(Rule):
    """By the input's own statistics. Held constant, they leave a gain and a shift of each value."""

    normalises_or_attends = True


class Centring(Normalisation):
    """`x - x.mean(channels)`, in a normalisation that is written out."""

    @classmethod
    def match(cls, output: Value, call: Call) -> Self:
        if len(call.inputs) != 2:
            raise NoRuleError
        signal, mean = call.inputs
        made = maker(mean, _MOVES)
        is_own_mean = made and made.name.endswith("mean") and signal in made.inputs
        if not is_own_mean or mean.placement.nodes.shape == signal.placement.nodes.shape:
            raise NoRuleError
        return cls(output, [signal])


class FinalSoftmax(Rule):
    def check(self) -> None:
        if not self.output.is_output:
            raise NoRuleError
        if self.call.name == "softmax":
            raise NoRuleError("as the last step (the model must return logits)")


class Constant(Rule):
    """Made in the likeness of a tensor, as by `zeros_like`. Its relevance goes no further."""

    @classmethod
    def match(cls, output: Value, call: Call) -> Self:
        return cls(output, [])

    def carry(self, incoming: list[np.ndarray]) -> np.ndarray:
        return np.full((1,) * len(self.output.shape), NO_LABEL)


class Broadcast(Rule):
    """Arithmetic with a constant that is larger than the signal."""

    def check(self) -> None:
        if hides_a_branch(self.call, self.output.shape, self.inputs[0].placement.n_images):
            raise NoRuleError

    def carry(self, incoming: list[np.ndarray]) -> np.ndarray:
        return with_rank(incoming[0], len(self.output.shape))

    def backward(self, relevance: Tensor, scheme: Scheme) -> list[Tensor]:
        return [relevance.sum_to_size(self.inputs[0].shape)]


class Gate(Broadcast):
    """Of a product's two factors, the gated signal gets everything."""

    @classmethod
    def match(cls, output: Value, call: Call) -> Self:
        whole = [value for value in two_inputs(call) if value.shape == output.shape]
        signals = whole if len(whole) == 1 else [v for v in call.inputs if not _is_gate(v)]
        if len(signals) != 1:
            raise NoRuleError
        return cls(output, signals)


class Quotient(Broadcast):
    """The denominator normalises, and is held constant."""

    normalises_or_attends = True

    @classmethod
    def match(cls, output: Value, call: Call) -> Self:
        return cls(output, two_inputs(call)[:1])


def two_inputs(call: Call) -> list[Value]:
    if len(call.inputs) != 2:
        raise NoRuleError
    return call.inputs


def maker(value: Value, passing: Collection[str]) -> Call | None:
    """The call that made a value, before any of the operations in `passing`."""
    while value.call is not None and value.call.name in passing:
        value = value.call.inputs[0]
    return value.call


def is_softmax(value: Value) -> bool:
    made = maker(value, _MOVES | vocabulary.ELEMENTWISE)
    return made is not None and made.name == "softmax"


def _is_gate(value: Value) -> bool:
    """Where its shape does not tell, as on a map of one position."""
    made = maker(value, _MOVES - (repeats := {"expand", "expand_as"}))
    if made is not None and made.name in {*vocabulary.GATES, *repeats, "softmax"}:
        return True
    made = maker(value, _MOVES | vocabulary.ELEMENTWISE)
    return made is not None and made.name in _SPREADS
