import gzip
import hashlib
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from torchvision.datasets import MNIST

from tests.stages import make_dataset


def idx(array):
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    return gzip.compress(header + array.astype(np.uint8).tobytes())


def test_three_seeds_share_one_download(tmp_path, monkeypatch):
    rng, asked = np.random.default_rng(0), []
    files = {
        name: idx(rng.integers(0, 256, (60, 28, 28)) if "images" in name else np.arange(60) % 10)
        for name, _ in MNIST.resources
    }

    class Slow(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path[1:])
            self.do_HEAD(), time.sleep(0.1), self.wfile.write(files[self.path[1:]])

        def do_HEAD(self):
            self.send_response(200), self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Slow) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(MNIST, "mirrors", [f"http://127.0.0.1:{server.server_port}/"])
        checksums = [(name, hashlib.md5(content).hexdigest()) for name, content in files.items()]
        monkeypatch.setattr(MNIST, "resources", checksums)

        def prepare(seed):
            return make_dataset(tmp_path / str(seed), seed=seed, name="mnist", downloads=tmp_path)

        with ThreadPoolExecutor(3) as pool:
            sizes = [len(dataset) for dataset in pool.map(prepare, range(3))]
        server.shutdown()
    # torchvision asks twice: first only to follow redirects.
    assert sizes == [120] * 3 and len(asked) <= 2 * len(files)
