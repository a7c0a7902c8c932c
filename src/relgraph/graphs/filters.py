"""Small changes to images, in differentiable torch."""

from torch import Tensor
from torch.nn import functional


def reduce_depth(images: Tensor, bits: int) -> Tensor:
    levels = 2**bits - 1
    return (images * levels).round() / levels


def median_filter(images: Tensor, window: int) -> Tensor:
    """As scipy's with mode="nearest": an even window takes the upper of its two middle values."""
    padded = functional.pad(images, (window // 2, (window - 1) // 2) * 2, mode="replicate")
    windows = padded.unfold(2, window, 1).unfold(3, window, 1).flatten(4)
    return windows.kthvalue(window**2 // 2 + 1, dim=4).values
