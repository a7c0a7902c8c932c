"""python -m benchmarks.faithfulness PHOTOS: the prediction without a heatmap's top regions."""

import argparse
from collections.abc import Callable
from pathlib import Path

import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.subjects import DEVICE
from benchmarks.timing import print_header, print_row
from relgraph import GraphExtractor

MODELS = [
    "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    "convnext_atto.d2_in1k",
    "resnet18.a1_in1k",
    "mobilenetv2_100.ra_in1k",
]
RULES = {
    "gradient × input": {"rule": "gradient"},
    "αβ": {"rule": "alpha-beta"},
    "αβ, α = 1": {"rule": "alpha-beta", "alpha": 1},
    **{f"γ = {gamma}": {"rule": "gamma", "gamma": gamma} for gamma in (0.05, 0.25, 1)},
}
_REGION, _N_HIDDEN = 16, 20


def load(name: str, files: list[Path]) -> tuple[nn.Module, Tensor]:
    """The images are normalised, so that 0 is the mean colour."""
    model = timm.create_model(name, pretrained=True).eval().to(DEVICE)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return model, torch.stack([transform(Image.open(f).convert("RGB")) for f in files]).to(DEVICE)


@torch.no_grad()
def probabilities(model: nn.Module, images: Tensor) -> Tensor:
    return torch.cat([model(batch).softmax(1) for batch in images.split(8)])


def hidden(images: Tensor, heatmaps: Tensor) -> Tensor:
    regions = functional.avg_pool2d(heatmaps.sum(1, keepdim=True), _REGION)
    top = regions.flatten(1).topk(_N_HIDDEN).indices
    mask = torch.ones_like(regions).flatten(1).scatter(1, top, 0).view_as(regions)
    return images * functional.interpolate(mask, scale_factor=_REGION).to(images)


def measure(model: nn.Module, images: Tensor, rules: dict[str, dict]) -> list[str]:
    before, classes = probabilities(model, images).max(1, keepdim=True)

    def by_rule(settings: dict) -> Callable[[Tensor], Tensor]:
        return lambda x: torch.from_numpy(
            GraphExtractor(model, "all", **settings).input_relevance(x)
        )

    methods = [torch.rand_like, *map(by_rule, rules.values())]
    after = [probabilities(model, hidden(images, m(images))).gather(1, classes) for m in methods]
    return [f"{p.mean():.2f}" for p in (before, *after)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--count", type=int, default=100)
    given = parser.parse_args()
    files = sorted(given.photos.rglob("*.jp*g"), key=lambda file: file.name)[: given.count]
    torch.manual_seed(0)
    print_header("model", "nothing hidden", "at random", *RULES)
    for name in MODELS:
        print_row(name.split(".")[0], *measure(*load(name, files), RULES))


if __name__ == "__main__":
    main()
