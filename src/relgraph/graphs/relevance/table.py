"""Which rule takes relevance back through each of torch's operations."""

from torch import Tensor

from relgraph.graphs.relevance import rules
from relgraph.graphs.relevance.convolution import Convolution
from relgraph.graphs.relevance.rules import NoRuleError, Rule
from relgraph.graphs.relevance.weighted import Dense, Sum, Weighted
from relgraph.graphs.tracing import vocabulary
from relgraph.graphs.tracing.tape import Call, Value

RULES: dict[str, type[Rule]] = {
    "linear": Dense,
    "conv2d": Convolution,
    "batch_norm": rules.BatchNorm,
    "mul": rules.Gate,
    "pad": rules.Pad,
    **dict.fromkeys(["add", "sub"], Sum),
    **dict.fromkeys(["max_pool2d", "adaptive_max_pool2d", "amax"], rules.Maximum),
    **dict.fromkeys(["avg_pool2d", "adaptive_avg_pool2d", "interpolate"], rules.Average),
    **dict.fromkeys(["mean", "sum"], rules.Average),
    **dict.fromkeys(["cat", "concat", "concatenate"], rules.Concatenate),
    **dict.fromkeys(["getitem", "index_select"], rules.Index),
    **dict.fromkeys(["softmax", "log_softmax"], rules.FinalSoftmax),
    **dict.fromkeys(vocabulary.RESHAPES, rules.Reshape),
}
"""By `tape.operation_name`. Element-wise functions of one tensor need no entry."""


def rule_for(value: Value) -> Rule:
    """The rule that takes relevance from `value` towards the input, or else NoRuleError."""
    call = value.call
    assert call is not None
    if value.root is not None:
        return Rule(value, [value.root])
    if not _keeps_the_batch(value, call):
        raise NoRuleError("that moves the batch or channel axis")
    if call.name not in RULES:
        raise NoRuleError
    return _weighted_layer(value) or RULES[call.name].match(value, call)


def place_nodes(value: Value, tensor: Tensor) -> None:
    """Set the axis of a value that has just been recorded. Without a rule, it stays the second."""
    if value.root is not None:
        value.axis = value.root.axis
    elif (call := value.call) and call.name in RULES and _keeps_the_batch(value, call):
        value.axis = min(RULES[call.name].node_axis(call, value.shape), len(value.shape) - 1)


def _keeps_the_batch(value: Value, call: Call) -> bool:
    return all(len(v.shape) > 1 and v.shape[0] == value.shape[0] for v in (value, *call.inputs))


def _weighted_layer(value: Value) -> Weighted | None:
    """A weighted layer, with any BatchNorm or choice of outputs that alone follows it folded in."""
    if (call := value.call) is None or (kind := RULES.get(call.name)) is None:
        return None
    if issubclass(kind, Weighted):
        return kind.match(value, call)
    before = call.inputs[0]
    chooses = kind is rules.Index and len(value.shape) == len(before.shape) == 2
    if not (chooses or kind is rules.BatchNorm) or before.uses > 1:
        return None
    follower, layer = kind.match(value, call), _weighted_layer(before)
    if layer is not None:
        layer.fold(follower)
    return layer
