"""The config that `relgraph init` writes."""

import json
from pathlib import Path

import yaml

from relgraph.config import parse_config
from relgraph.errors import InputError
from relgraph.storage.atomic import write_text

_TEMPLATE = """\
# Run with `relgraph run`. Paths start at the folder that you run in.
device: auto  # or cpu, cuda
experiments:
  - name: mine  # results go to results/mine/

    dataset:
      # Class folders (with or without train/ and test/ above them), or an .npz.
      {dataset}
      max_held_out: 2000  # the images that are attacked; more give a better detector
      # How your service turns a file into an input, so that the guard sees the same picture:
      # transform: [{{kind: resize, size: 256}}, {{kind: center-crop, size: 224}}]

    model:
      {model}
      # Images reach the model in [0, 1]. Give the normalisation that it was trained with:
      # mean: [0.485, 0.456, 0.406]
      # std: [0.229, 0.224, 0.225]
      # resize: 224
      # Classes are numbered in the order of their names, unless you give each one's output:
      # classes: {{cat: 1, dog: 0}}

    # ε is on the scale [0, 1]. It may be a list, and docs/attacks.md has further methods.
    attacks:
      - {{method: fgsm, eps: 8/255}}
      - {{method: pgd, eps: 8/255}}
      - {{name: pgd-small, method: pgd, eps: 2/255}}
      - {{method: pgd-l2, eps: 0.5}}
      - deepfool
      - cw
      - {{method: eot, eps: 4/255}}
      - {{method: low-frequency, eps: 8/255}}
      - patch

    # `fused` becomes results/mine/guard.safetensors. Without this line, the usual detectors run.
    detectors: [fused, lr-degree, mahalanobis, squeeze]
"""


def write_starter_config(
    output: Path, data: Path | None, factory: str | None, weights: Path | None, timm: str | None
) -> None:
    if output.exists():
        raise InputError(f"{output} exists: move it, or choose another --output")
    dataset = _line("path", data) if data else "name: mnist-5k  # or path: my/images"
    given = {"factory": factory, "timm": timm, "weights": weights}
    model = [_line(key, value) for key, value in given.items() if value]
    if not factory and not timm:
        if weights:
            raise InputError("--weights needs --factory or --timm, to build the network")
        model = ["name: cnn  # or factory: nets.py:build, with weights: best.pt"]
    elif timm and not weights:
        model.append("head: []  # a new last layer for your classes; without it, ImageNet's own")
    text = _TEMPLATE.format(dataset=dataset, model="\n      ".join(model))
    parse_config(yaml.safe_load(text))
    write_text(output, text)


def _line(key: str, value: object) -> str:
    return f"{key}: {json.dumps(str(value), ensure_ascii=False)}"
