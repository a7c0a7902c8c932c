"""The kinds of operation that tracing tells apart, by `tape.operation_name`."""

WEIGHTED = {"linear", "conv2d"}

# After one of these, a tensor is no longer the raw input, whether or not it has a rule.
MIXING = WEIGHTED | {
    *("conv1d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"),
    *("matmul", "mm", "bmm", "addmm", "einsum", "bilinear", "multi_head_attention_forward"),
    *("lstm", "gru", "rnn_tanh", "rnn_relu", "embedding"),
}

GATES = {"sigmoid", "hardsigmoid"}
ACTIVATIONS = GATES | {
    *("relu", "relu6", "leaky_relu", "prelu", "elu", "selu", "celu", "gelu", "silu", "mish"),
    *("hardswish", "hardtanh", "tanh", "softplus", "softsign", "log_sigmoid", "threshold"),
    *("hardshrink", "softshrink", "tanhshrink"),
}
ELEMENTWISE = ACTIVATIONS | {
    *("add", "sub", "rsub", "clamp", "clamp_min", "clamp_max", "clip"),
    *("mul", "div", "rdiv", "neg", "abs", "exp", "log", "log1p", "erf", "pow", "sqrt", "square"),
    *("clone", "contiguous", "detach", "data", "to", "float", "double", "type_as"),
}  # fmt: skip

RESHAPES = {"view", "view_as", "reshape", "reshape_as", "flatten", "squeeze", "unsqueeze"}
