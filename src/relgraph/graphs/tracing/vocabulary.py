"""The kinds of operation that tracing tells apart, by `tape.operation_name`."""

WEIGHTED = {"linear", "conv2d"}

# After one of these, a tensor is no longer the raw input, whether or not it has a rule.
MIXING = WEIGHTED | {
    *("conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"),
    *("matmul", "mm", "bmm", "addmm", "einsum", "bilinear", "scaled_dot_product_attention"),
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
    *("rsqrt", "reciprocal", "type", "half", "bfloat16", "nan_to_num"),
    *("masked_fill", "maximum", "minimum"),
}  # fmt: skip

RESHAPES = {"view", "view_as", "reshape", "reshape_as", "flatten", "squeeze", "unsqueeze"}
SELECTIONS = {"getitem", "index_select"}
CONCATENATIONS = {"cat", "concat", "concatenate"}
REARRANGEMENTS = {
    *("permute", "transpose", "T", "mT", "t", "movedim", "moveaxis", "swapaxes", "swapdims"),
    *("unflatten", "split", "split_with_sizes", "tensor_split", "chunk", "unbind", "narrow"),
    *("select", "stack", "roll", "flip", "rot90", "unfold", "expand", "expand_as", "repeat"),
    *("tile", "repeat_interleave", "channel_shuffle", "pixel_shuffle", "pixel_unshuffle"),
    *("gather", "setitem", "hstack", "vstack"),
}

# Of their other tensor, these read only the shape or the type.
LIKE_ANOTHER = {"to", "type_as", "expand_as", "view_as", "reshape_as"}
