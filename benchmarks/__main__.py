"""python -m benchmarks [part]...: each part prints a Markdown table."""

import argparse

import torch

from benchmarks import (
    architectures,
    attacks,
    engine,
    graphs,
    guards,
    large_fit,
    pipeline,
    service,
    stages,
    stores,
    wsr,
)

# The peak of `memory` is the process's, so it comes first.
PARTS = {
    "memory": graphs.memory,
    "dense": graphs.dense,
    "whole": graphs.whole,
    "architectures": architectures.census,
    "wsr": wsr.scoring,
    "attacks": attacks.against_torchattacks,
    "engine": engine.against_peers,
    "stages": stages.in_passes,
    "store": stores.writing_and_reading,
    "guard": guards.tensors,
    "files": guards.files,
    "uploads": service.uploads,
    "latency": service.latency,
    "threads": service.threads,
    "large-fit": large_fit.memory,
    "run": pipeline.default_run,
    "growth": pipeline.growth,
    "kills": pipeline.kills,
}

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("parts", nargs="*", help=f"by default all of: {', '.join(PARTS)}")
chosen = parser.parse_args().parts or PARTS
if unknown := set(chosen) - PARTS.keys():
    parser.error(f"there is no part {unknown.pop()!r}")
for name in (name for name in PARTS if name in chosen):
    torch.manual_seed(0)
    PARTS[name]()
