"""Whether a job gets a GPU, decided without importing torch."""

import os
import shutil
import subprocess
from functools import cache


@cache
def workstation_has_gpu() -> bool:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return False
    listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    return listed.stdout.startswith("GPU")


def gpus_to_request(device: str, on_cluster: bool) -> int:
    """On a cluster the profile alone can lower the request."""
    return int(on_cluster or device == "cuda" or (device == "auto" and workstation_has_gpu()))
