"""Which value means white, in a file or an array."""

import numpy as np

from relgraph.errors import InputError

# From here on, a depth is a container that often holds fewer bits.
_CONTAINER = 2**15 - 1


def white_level(brightest: float, declared: int = 65535) -> float:
    """A dataset's: the smallest usual bit depth that holds `brightest`, unless one is declared."""
    if declared < _CONTAINER:
        return float(declared)
    return float(next((2**bits - 1 for bits in (8, 10, 12, 14) if brightest < 2**bits), 65535))


def full_scale(brightest: float, declared: int | None, white: float | None) -> float:
    """For one file. `declared` is the largest value of its depth, and None for floats."""
    if declared is None:  # floats in [0, 1] stay as they are, whatever the scale of other files
        return white if white and (brightest >= 2 or white < 2) else 1.0
    if white and (white > 255 or declared <= 255 or brightest <= white):
        return min(white, declared)
    if declared >= _CONTAINER and brightest <= 255:
        return 255.0
    if declared >= _CONTAINER and brightest < declared / 16:
        raise InputError(
            f"reaches only {brightest:g} of the {declared} that its depth allows, so it would be "
            f"nearly black. Set `white` to its full scale, such as {white_level(brightest):g}"
        )
    return float(declared)


def check_range(darkest: float, brightest: float, scale: float) -> None:
    if not 0 <= darkest <= brightest <= scale:
        raise InputError(
            f"has values from {darkest:g} to {brightest:g}, outside 0 to the white level "
            f"{scale:g}. Set `white` to its full scale, or save it on this one"
        )


def array_scale(dtype: np.dtype, brightest: float, white: float | None) -> float:
    """As `full_scale`, for a whole array."""
    if dtype.kind not in "fiu":
        raise InputError(f"must hold numbers, not {dtype}")
    # Wider integers are numpy's default, and say nothing of a depth.
    declared = None if dtype.kind == "f" else 255 if dtype.itemsize == 1 else 65535
    return full_scale(brightest, declared, white)


def to_unit_range(pixels: np.ndarray, white: float) -> np.ndarray:
    return pixels.astype(np.float32, order="C") / np.float32(white)
