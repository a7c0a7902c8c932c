"""The service of docs/service.md, on loopback."""

import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import torch
from PIL import Image

from tests.stages import digit_guard, digit_model, encoded
from tests.test_docs import blocks
from tests.workflow.project import NETS, ROOT

LOADER = """
def load_model():
    import torch

    (model := build()).load_state_dict(torch.load("best.pt"))
    return model
"""


def test_concurrent_requests_get_their_own_verdicts_and_learn_nothing_more(tmp_path):
    guard, (model, images, _) = digit_guard(), digit_model()
    guard.save(tmp_path / "guard.safetensors")
    torch.save(model.state_dict(), tmp_path / "best.pt")
    (tmp_path / "nets.py").write_text(
        NETS.replace("from widths import HIDDEN", "HIDDEN = 48") + LOADER
    )
    (tmp_path / "service.py").write_text(blocks(ROOT / "docs/service.md", "py")[-1])
    pictures = (Image.fromarray((255 * x[0]).round().byte().numpy()) for x in images[700:820])
    bodies = [b"", b"guard.safetensors", *map(encoded, pictures)]

    def post(body):
        connection = HTTPConnection(*address, timeout=120)
        connection.request("POST", "/classify", body)
        with connection.getresponse() as response:
            return response.status, json.load(response)

    with socket.create_server(("127.0.0.1", 0)) as listening:
        address, number = listening.getsockname(), listening.fileno()
        command = [sys.executable, "-m", "uvicorn", "service:app", "--fd", str(number)]
        server = subprocess.Popen(command, cwd=tmp_path, pass_fds=[number])
    try:
        with ThreadPoolExecutor(8) as pool:
            answers = list(pool.map(post, bodies))
        assert post(bytes(20_000_001))[0] == 413
    finally:
        server.kill(), server.wait()
    refusal, verdicts = (422, {"detail": "This image could not be classified."}), guard.scan(bodies)
    assert 2 < verdicts.flagged.sum() < 30
    assert answers == [
        refusal if v.flagged else (200, {"class": v.prediction}) for v in verdicts.itertuples()
    ]
