"""What is normal for each predicted class, node by node."""

import numpy as np

_PRIOR_IMAGES = 2  # pulls the mean of a rare class towards that of all classes


def class_profile(
    values: np.ndarray, predictions: np.ndarray, n_classes: int
) -> dict[str, np.ndarray]:
    """Each class's `mean`, and the `spread` within classes, from clean inputs."""
    sums = np.zeros((n_classes, values.shape[1]), np.float32)
    for label in np.unique(predictions):
        sums[label] = values[predictions == label].sum(0)
    counts = np.bincount(predictions, minlength=n_classes)[:, None]
    mean = ((sums + _PRIOR_IMAGES * values.mean(0)) / (counts + _PRIOR_IMAGES)).astype(np.float32)
    spread = (values - mean[predictions]).std(0)
    # A node that never varied must not make any change to it infinite.
    return {"mean": mean, "spread": (spread + 0.1 * np.median(spread) + 1e-3).astype(np.float32)}
