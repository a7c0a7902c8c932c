"""Which rule takes relevance back through each of torch's operations."""

from contextlib import suppress

from relgraph.graphs.relevance import rules
from relgraph.graphs.relevance.attention import FUSED, Attention, ChannelAttention
from relgraph.graphs.relevance.convolution import Convolution
from relgraph.graphs.relevance.dense import Dense, Projection
from relgraph.graphs.relevance.moves import Move, Reshape
from relgraph.graphs.relevance.pooling import Average, Fold, Maximum
from relgraph.graphs.relevance.rules import NoRuleError, Rule
from relgraph.graphs.relevance.sums import Product, Reduction, Sum
from relgraph.graphs.relevance.weighted import PositionMixing, Weighted
from relgraph.graphs.tracing import vocabulary
from relgraph.graphs.tracing.tape import Call, Value

_NORMS = "layer_norm", "group_norm", "rms_norm", "instance_norm", "normalize", "local_response_norm"
_MAXIMA = "max_pool1d", "max_pool2d", "adaptive_max_pool1d", "adaptive_max_pool2d", "amax", "max"
_AVERAGES = "avg_pool1d", "avg_pool2d", "adaptive_avg_pool1d", "adaptive_avg_pool2d", "interpolate"
_CONSTANTS = "new_zeros", "new_ones", "new_full", "zeros_like", "ones_like", "full_like"
_MOVES = *vocabulary.SELECTIONS, *vocabulary.CONCATENATIONS, *vocabulary.REARRANGEMENTS, "pad"

RULES: dict[str, tuple[type[Rule], ...]] = {
    "linear": (Dense,),
    "conv2d": (Convolution,),
    "batch_norm": (rules.BatchNorm,),
    "add": (Sum, rules.Broadcast),
    "sub": (rules.Centring, Sum, rules.Broadcast),
    "mul": (rules.Gate, Product, rules.Broadcast),
    "fold": (Fold,),
    "div": (rules.Quotient,),
    **dict.fromkeys(["matmul", "mm"], (Projection, Attention, ChannelAttention)),
    **dict.fromkeys(["bmm", "einsum", FUSED], (Attention, ChannelAttention)),
    **dict.fromkeys(["mean", "sum"], (Average, Reduction)),
    **dict.fromkeys(["softmax", "log_softmax"], (rules.FinalSoftmax,)),
    **dict.fromkeys(_NORMS, (rules.Normalisation,)),
    **dict.fromkeys(_MAXIMA, (Maximum,)),
    **dict.fromkeys(_AVERAGES, (Average,)),
    **dict.fromkeys(_CONSTANTS, (rules.Constant,)),
    **dict.fromkeys(_MOVES, (Move,)),
    **dict.fromkeys(vocabulary.RESHAPES, (Reshape,)),
}
"""By `tape.operation_name`, in the order tried. Element-wise functions of one tensor need none."""


def rule_for(value: Value) -> Rule:
    """The rule that takes relevance from `value` towards the input, or else NoRuleError.

    The values before it have their placements.
    """
    assert value.call is not None
    if value.root is not None:
        return Rule(value, [value.root])
    rule = _matching(value, value.call)
    if isinstance(rule, Weighted) and rule.mixes_positions:
        return PositionMixing(value, rule.inputs, rule)
    return _folded(rule) or rule


def _matching(value: Value, call: Call) -> Rule:
    if call.name not in RULES:
        raise NoRuleError
    *earlier, last = RULES[call.name]
    for kind in earlier:
        with suppress(NoRuleError):
            return kind.match(value, call)
    return last.match(value, call)


def _folded(follower: Rule) -> Weighted | None:
    """The weighted layer before a BatchNorm or a choice of outputs, if that can be folded in."""
    value, before = follower.output, follower.call.inputs[0]
    is_flat = len(value.shape) == len(before.shape) == 2 and value.shape[0] == before.shape[0]
    chooses = follower.call.name in vocabulary.SELECTIONS and is_flat
    if not (chooses or isinstance(follower, rules.BatchNorm)) or before.uses > 1 or before.raw:
        return None
    with suppress(NoRuleError):
        layer = rule_for(before)
        if isinstance(layer, Weighted) and layer.axis % len(before.shape) == 1:
            layer.fold(follower)
            return layer
    return None
