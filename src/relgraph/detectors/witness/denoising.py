"""Taking noise out of a small image, before enlarging would turn it into texture."""

import scipy
import torch
from torch import Tensor
from torch.nn import functional

_BLOCK = 4
_THRESHOLD = 2.5  # standard deviations of the noise
_MEDIAN_OF_UNIT_NOISE = 0.6745


def denoised(images: Tensor) -> Tensor:
    """Shrinks each sliding block's small DCT coefficients.

    The noise is measured on each image, in its finest colour detail, so a clean one hardly changes.
    """
    colours, basis = (_dct(size).to(images) for size in (images.shape[1], _BLOCK))
    filters = torch.einsum("ay,bx->abyx", basis, basis).reshape(-1, 1, _BLOCK, _BLOCK)
    planes = torch.einsum("dc,nchw->ndhw", colours, images)
    padded = functional.pad(planes, (edge := _BLOCK - 1,) * 4, mode="replicate")
    spectra = functional.conv2d(padded.flatten(0, 1)[:, None], filters).unflatten(
        0, planes.shape[:2]
    )
    finest = spectra[:, -2:, -1, edge:-edge, edge:-edge].detach().abs().flatten(1)
    sigma = finest.quantile(0.5, 1) / _MEDIAN_OF_UNIT_NOISE
    powers, bar = spectra[:, :, 1:] ** 4, (_THRESHOLD * sigma.view(-1, 1, 1, 1, 1)) ** 4 + 1e-12
    kept = torch.cat([spectra[:, :, :1], spectra[:, :, 1:] * powers / (powers + bar)], 2)
    sums = functional.conv_transpose2d(kept.flatten(0, 1), filters, padding=edge)
    return torch.einsum("dc,ndhw->nchw", colours, sums.view_as(planes) / _BLOCK**2)


def _dct(size: int) -> Tensor:
    return torch.from_numpy(scipy.fft.dct(torch.eye(size).numpy(), norm="ortho", axis=0))
