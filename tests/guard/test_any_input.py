"""Files in any form, folders and datasets: to scan, and to fit on."""

import io
import logging
import math
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torchvision import datasets, transforms

from relgraph import Guard, RelgraphError
from tests.stages import digit_folder, digit_guard, digit_model, encoded, quick_guard

MODEL, IMAGES, LABELS = digit_model()
PIXELS = (IMAGES[:, 0] * 255).round().byte().numpy()
PICTURES = [Image.fromarray(each) for each in PIXELS[700:712]]


class Stream:
    """As a request's body is: it cannot seek, and comes in small pieces."""

    def __init__(self, content):
        self._file = io.BytesIO(content)

    def read(self, size):
        return self._file.read(min(size, 50))


def test_every_form_of_a_file_gets_its_tensors_verdict(tmp_path):
    guard, picture = digit_guard(), PICTURES[0]
    picture.save(path := tmp_path / "a.png")
    picture.save(just_written := io.BytesIO(), "PNG")
    deep = Image.fromarray(PIXELS[700].astype(np.uint16) * 257)
    floats = Image.fromarray(IMAGES[700, 0].numpy())
    with path.open("rb") as opened:
        forms = [picture, picture.convert("RGB"), Image.open(path), deep, floats, encoded(deep)]
        forms += [path, str(path), opened, just_written, IMAGES[700]]
        forms += [kind(encoded(picture)) for kind in (bytes, bytearray, memoryview)]
        expected = guard.scan(IMAGES[700]).score[0]
        for scores in (guard.scan(forms).score, [guard.scan(form).score[0] for form in forms]):
            assert list(scores) == pytest.approx([expected] * len(forms), abs=2e-3)
        assert not opened.closed
    loader = DataLoader(
        [(picture, 0)] * 2, 2, collate_fn=lambda rows: list(zip(*rows, strict=True))
    )
    paths = np.array([str(path)] * 2)
    for two in (paths, pd.Series(paths), [(path, 3)] * 2, iter([{"image": picture}] * 2), loader):
        assert list(guard.scan(two).score) == pytest.approx([expected] * 2, abs=2e-3)
    assert guard.scan(Stream(encoded(picture))).score[0] == pytest.approx(expected)
    assert guard.scan(tmp_path).file.tolist() == [str(path)]


@given(st.lists(st.sampled_from([b"", b"junk", "gone.png", encoded(PICTURES[0])[:60], 0, 1, 2])))
def test_a_bad_file_fails_alone_and_never_counts_as_clean(choices):
    guard, is_bad = digit_guard(), np.array([type(each) is not int for each in choices], bool)
    verdicts = guard.scan([PICTURES[each] if type(each) is int else each for each in choices])
    failed, expected = verdicts[is_bad], guard.scan(PICTURES[:3]).score
    assert (verdicts.error != "").tolist() == is_bad.tolist()
    assert failed.flagged.all() and (failed.score > guard.threshold).all()
    assert (failed.p_value == 0).all() and (failed.prediction == -1).all()
    wanted = [expected[each] for each in choices if type(each) is int]
    assert verdicts.score[~is_bad].tolist() == pytest.approx(wanted, abs=2e-3)


def test_which_inputs_raise(caplog):
    guard, spoilt = digit_guard(), IMAGES[:3].index_fill(0, torch.tensor([1]), math.nan)
    for bad, errors in ((b"junk", None), ([b"junk"], "raise"), (spoilt, None), ([None], None)):
        with pytest.raises(RelgraphError):
            guard.scan(bad, errors=errors)
    with caplog.at_level(logging.WARNING, "relgraph"):
        errors = guard.scan([spoilt, None, io.StringIO("text")], errors="flag").error
    assert (errors != "").tolist() == [False, True, False, True, True]
    assert "NaN" in errors[1] and "<input 4>" in errors[4] and len(caplog.records) == 3


def test_an_image_that_the_model_fails_on_fails_alone():
    class Fragile(torch.nn.Sequential):
        def forward(self, images):
            return super().forward(images) / (images.flatten(1).amin(1, keepdim=True) < 1)

    guard = quick_guard(Fragile(*MODEL).eval(), detector="fused-nograph")
    verdicts = guard.scan([*PICTURES[:3], Image.new("L", (8, 8), 255), *PICTURES[3:]])
    assert verdicts.index[verdicts.error != ""].tolist() == [3] and "infinite" in verdicts.error[3]


def claiming(side):
    """A tiny PNG whose header claims a huge picture."""
    content = encoded(PICTURES[0])
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


def test_limits_refuse_before_anything_is_decoded(tmp_path, monkeypatch):
    class Endless:
        def read(self, size):
            return bytes(size)

    guard, content = digit_guard(), encoded(PICTURES[0])
    (tmp_path / "a.png").write_bytes(content)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)  # as many programs do
    assert "over 178,956,970 pixels" in guard.scan([claiming(20_000)]).error[0]
    sized = [content, tmp_path / "a.png", Endless()]
    assert guard.scan(sized, max_bytes=50).error.str.contains("over 50 bytes").all()
    assert guard.scan([content, PICTURES[0]], max_pixels=63).error.str.contains("63 pixels").all()
    assert guard.scan(content, max_bytes=len(content), max_pixels=64).error[0] == ""


def test_bytes_of_any_size_follow_the_recipe_from_many_threads():
    served = [transforms.Resize(9), transforms.CenterCrop(8), transforms.ToTensor()]
    guard = quick_guard(transform=(served := transforms.Compose(served)))
    files = [encoded(each.resize((40 + 9 * at, 50)), "JPEG") for at, each in enumerate(PICTURES)]
    expected = guard.scan([served(Image.open(io.BytesIO(file))) for file in files]).score
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_allclose(
            pd.concat(pool.map(guard.scan, files)).score, expected, atol=2e-3
        )


class Endlessly(Dataset):
    """Of dicts, and it never raises IndexError."""

    def __len__(self):
        return 250

    def __getitem__(self, index):
        return {"image": IMAGES[index % 250], "label": int(LABELS[index % 250])}


def test_datasets_and_lists_of_files_give_the_guard_of_their_tensors():
    expected, pictures = (
        quick_guard().scan(IMAGES[700:]).score,
        list(map(Image.fromarray, PIXELS[:250])),
    )
    for images, labels in (
        (TensorDataset(IMAGES[:250], LABELS[:250]), None),
        (Endlessly(), None),
        (DataLoader(Endlessly(), 32), None),
        (list(zip(pictures, LABELS.tolist(), strict=False)), None),
        (map(encoded, pictures), LABELS[:250]),
    ):
        guard = quick_guard(images=images, labels=labels)
        np.testing.assert_allclose(guard.scan(IMAGES[700:]).score, expected, atol=2e-3)


NAMES = "zero one two three four five six seven eight nine".split()  # noqa: SIM905


@pytest.mark.parametrize("opened", [str, datasets.ImageFolder])
def test_folders_are_matched_to_the_classes_by_name(tmp_path, opened):
    folder = digit_folder(tmp_path, slice(280), [name.title() for name in NAMES[:9]] + [None])
    guard = quick_guard(images=opened(folder), classes=NAMES)
    assert guard.summary.accuracy > 0.85 and guard.summary.missing_classes == [9]
    assert "Classes without images (1): nine" in str(guard.summary)
    guard.save(tmp_path / "guard")
    verdicts = Guard.load(tmp_path / "guard", MODEL).scan([*PICTURES, b""])
    assert verdicts.prediction_name.tolist() == [
        *(NAMES[at] for at in verdicts.prediction[:-1]),
        "",
    ]


def test_labels_that_are_outputs_already_stay_so(tmp_path):
    class Renumbered(datasets.ImageFolder):
        def find_classes(self, directory):
            return sorted(NAMES), {name: NAMES.index(name) for name in sorted(NAMES)}

    plain = datasets.ImageFolder(digit_folder(tmp_path, slice(250), NAMES))
    outputs = [NAMES.index(plain.classes[target]) for target in plain.targets]
    for images, labels in ((Renumbered(tmp_path), None), (plain, outputs)):
        assert quick_guard(images=images, labels=labels, classes=NAMES).summary.accuracy > 0.85


def test_folders_give_their_names_and_a_misspelt_one_is_refused(tmp_path):
    names = [f"{at} {name}" for at, name in enumerate(NAMES)]
    assert quick_guard(images=digit_folder(tmp_path / "a", slice(250), names)).class_names == names
    with pytest.raises(RelgraphError, match="Did you mean 'three'"):
        misspelt = digit_folder(tmp_path / "b", slice(250), [*NAMES[:3], "tree", *[None] * 6])
        quick_guard(images=misspelt, classes=NAMES)


@pytest.mark.parametrize("kind", ["tensor", "flat", "by date", "told"])
def test_without_labels_the_predictions_stand_in(tmp_path, kind):
    names = {"flat": [""] * 10, "by date": ["2026", "2027"] * 5}.get(kind, NAMES)
    images = IMAGES[:400] if kind == "tensor" else digit_folder(tmp_path, slice(400), names)
    guard = quick_guard(images=images, labels="predicted" if kind == "told" else None)
    summary = guard.summary
    assert not summary.has_labels and math.isnan(summary.accuracy)
    assert "no labels" in str(summary) and summary.threats.auroc[0] > 0.85
    with pytest.raises(RelgraphError, match="needs labels"):
        guard.calibrate(among="correct")


def test_what_is_wrong_with_a_folder_is_named(tmp_path):
    with pytest.raises(RelgraphError, match="holds no images"):
        quick_guard(images=tmp_path)
    with pytest.raises(RelgraphError, match="is no folder"):
        quick_guard(images=tmp_path / "gone")
    folder = digit_folder(tmp_path, slice(250))
    with pytest.raises(RelgraphError, match="every image the class"):
        quick_guard(images=folder, labels="predicted", std=1e4)
    with pytest.raises(RelgraphError, match=r"does not take inputs .* Give a `transform`"):
        quick_guard(images=folder, resize=20)
    (folder / "3" / "broken.png").write_text("no")
    with pytest.raises(RelgraphError, match=r"broken\.png"):
        quick_guard(images=folder)
