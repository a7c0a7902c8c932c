"""python -m benchmarks.gpu: checks parity with the CPU and times each stage, in one file."""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch

from relgraph.storage.atomic import write_text

STEPS = {
    "Parity with the CPU": ["-m", "pytest", "tests/test_gpu.py", "-k", "cuda", "-q", "--tb=short"],
    "Attacks and guards": ["-m", "benchmarks", "stages"],
    "Graphs": ["-m", "benchmarks", "dense", "whole"],
}
_SECONDS = 570
_ROOT = Path(__file__).parents[1]


def sections(steps: Mapping[str, list[str]], seconds: float) -> Iterator[tuple[str, bool]]:
    """Each step's text, and whether it passed. One is stopped once it has had its share of time."""
    deadline = time.monotonic() + seconds
    for done, (title, arguments) in enumerate(steps.items()):
        # A little over an even share of what is left, so that a slow step leaves the others some.
        share = min(1, 1.3 / (len(steps) - done)) * (deadline - time.monotonic())
        try:
            ran = subprocess.run(
                [sys.executable, "-u", *arguments], cwd=_ROOT, env=os.environ | {"PYTHONUTF8": "1"},
                stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=share, check=False,
            )  # fmt: skip
            output, state = ran.stdout, "failed" if ran.returncode else "passed"
        except subprocess.TimeoutExpired as late:
            output, state = late.stdout or b"", f"stopped after {share:.0f} s"
        text = output.decode(errors="replace").strip()
        yield f"\n## {title}: {state}\n\n```text\n{text}\n```\n", state == "passed"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-report.md"))
    output = parser.parse_args().output
    if not torch.cuda.is_available():
        parser.error(f"torch {torch.__version__} finds no GPU")
    report = f"# relgraph on {torch.cuda.get_device_name()}, with torch {torch.__version__}\n"
    all_passed = True
    for text, passed in sections(STEPS, _SECONDS):
        report, all_passed = report + text, all_passed and passed
        write_text(output, report)
        print(text, flush=True)
    sys.exit(not all_passed)


if __name__ == "__main__":
    main()
