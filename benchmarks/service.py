"""A guard as a service uses it: on uploads, on one image at a time, and from many threads."""

import io
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import timm
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from torchvision import transforms

from benchmarks.guards import digit_guards
from benchmarks.subjects import DEVICE, digits
from benchmarks.timing import print_header, print_row, race, resident_megabytes
from relgraph import Guard
from relgraph.detectors.witness.choice import PUBLISHED

_N_SCANS, _N_THREADS = 100_000, 8


def _encoded(picture: Image.Image) -> bytes:
    picture.save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def photos(count: int, size: tuple[int, int]) -> list[bytes]:
    """Crops of scikit-learn's two photos, as JPEGs."""
    crop, whole = transforms.RandomResizedCrop(size), load_sample_images().images
    return [_encoded(crop(Image.fromarray(whole[index % 2]))) for index in range(count)]


def _digits(count: int) -> list[bytes]:
    return [_encoded(transforms.functional.to_pil_image(each)) for each in digits()[0][:count]]


@cache
def _photo_guard() -> Guard:
    """With the evidence and the witness that ImageNet's classes get by default."""
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval().to(DEVICE)
    options = {"attacks": "fgsm", "witness": PUBLISHED[0], "progress": False}
    return Guard.fit(model, photos(200, (256, 256)), **options)


def uploads() -> None:
    print_header("a list of JPEGs", "number", "ms per image", "÷ decoding and the tensor scan")
    served = timm.data.create_transform(
        224, interpolation="bicubic", crop_pct=0.95, normalize=False
    )
    for name, guard, files, transform in (
        ("ResNet-18, 500×375", _photo_guard(), photos(32, (375, 500)), served),
        ("ResNet-18, 4000×3000", _photo_guard(), photos(8, (3000, 4000)), served),
        ("small CNN, digits", digit_guards()[1][2], _digits(1000), transforms.ToTensor()),
    ):

        def by_hand(guard=guard, files=files, transform=transform):
            return guard.scan(torch.stack([transform(Image.open(io.BytesIO(f))) for f in files]))

        ours, theirs = race({"files": partial(guard.scan, files), "tensor": by_hand}).values()
        print_row(name, len(files), 1000 * ours / len(files), f"{ours / theirs:.2f}×")


def latency() -> None:
    print_header("one image", "its pass, ms", "scan, ms", "÷ the pass", "as a JPEG", "module")
    guards = [("ResNet-18, 224 pixels", _photo_guard(), photos(1, (375, 500))[0])]
    for name, guard, file in guards + [(n, g, _digits(1)[0]) for n, _, g in digit_guards()]:
        image = guard.read_image(file)[None].to(DEVICE)
        forward = torch.no_grad()(lambda guard=guard, image=image: guard.given_model(image).cpu())
        # Several in a row, as a service without a guard would run them, with a warm cache.
        rivals = {"forward": lambda forward=forward: [forward() for _ in range(10)]}
        rivals |= {"scan": partial(guard.scan, image), "file": partial(guard.scan, file)}
        ten, *ours = race(rivals | {"module": partial(guard.module(), image)}, 5).values()
        print_row(name, 100 * ten, 1000 * ours[0], *(f"{10 * each / ten:.1f}×" for each in ours))


def threads() -> None:
    """Each scan is of one JPEG, and one in fifty is damaged."""
    guard, files = digit_guards()[1][2], [*_digits(980), *[b"damaged"] * 20]
    print_header(f"scans from {_N_THREADS} threads", "resident memory, MB")
    with ThreadPoolExecutor(_N_THREADS) as pool:
        for count in range(len(files), _N_SCANS + 1, len(files)):
            assert sum(pool.map(lambda file: len(guard.scan([file])), files)) == len(files)
            if count in (1000, 10_000, 50_000, _N_SCANS):
                print_row(f"{count:,}", round(resident_megabytes("VmRSS")))
