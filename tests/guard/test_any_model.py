"""Models that return more than logits, or only one, and those of Hugging Face."""

import copy
import io
import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image
from torch import nn

from relgraph import GraphExtractor, Guard, RelgraphError, load_model
from relgraph.config import parse_config
from relgraph.models.classes import match_classes, published_names
from relgraph.models.huggingface import download_network
from relgraph.models.networks import Classifier
from relgraph.pipeline.planning.plan import Plan
from tests.pipeline.in_process import run_in_this_process
from tests.stages import digit_folder, digit_model, encoded, quick_guard

MODEL, IMAGES, LABELS = digit_model()


class Finished(nn.Module):
    def __init__(self, model, finish):
        super().__init__()
        self.model, self.finish = model, finish

    def forward(self, images):
        return self.finish(self.model(images))


@pytest.mark.parametrize("finish", [lambda z: {"logits": z}, lambda z: SimpleNamespace(logits=z)])
def test_logits_may_come_in_an_object_or_a_mapping(finish):
    model = Finished(MODEL, finish)
    pd.testing.assert_frame_equal(quick_guard(model).scan(IMAGES), quick_guard().scan(IMAGES))
    found, expected = (GraphExtractor(each)(IMAGES[:5]).degree for each in (model, MODEL))
    np.testing.assert_array_equal(found, expected)


def test_any_other_output_is_named():
    with pytest.raises(RelgraphError, match=r"`logits` of an object.* returns <class 'dict'>"):
        quick_guard(Finished(MODEL, lambda z: {"scores": z}))


def with_one_logit():
    single = copy.deepcopy(two := digit_model(2)[0])
    single[-1] = nn.Linear(48, 1).requires_grad_(False)
    single[-1].weight[:], single[-1].bias[:] = two[-1].weight.diff(dim=0), two[-1].bias.diff()
    return single


@pytest.mark.parametrize("finish", [lambda z: z, lambda z: z.squeeze(1), lambda z: 2 * z.view(-1)])
def test_one_logit_gives_two_classes(finish):
    model, (_, images, labels) = Finished(with_one_logit(), finish), digit_model(2)
    guard = quick_guard(model, images[:400], labels[:400])
    logits = guard.module()(images).logits
    torch.testing.assert_close(logits.diff().flatten(), model(images).flatten(), atol=1e-4, rtol=0)
    assert guard.summary.threats.auroc[0] > 0.8 and guard.summary.accuracy > 0.85


def test_each_of_the_two_classes_has_its_own_relevance():
    single = with_one_logit()
    literal = copy.deepcopy(single)
    literal[-1] = nn.Linear(48, 2).requires_grad_(False)
    for name in ("weight", "bias"):
        own = getattr(single[-1], name)
        getattr(literal[-1], name)[:] = torch.cat([-own / 2, own / 2])
    found, expected = (GraphExtractor(Classifier(m), "all")(IMAGES[:9]) for m in (single, literal))
    np.testing.assert_array_equal(found.degree, expected.degree)


def test_one_probability_is_refused():
    model = Finished(with_one_logit(), lambda z: (3 * z).sigmoid() - 0.5)
    with pytest.raises(RelgraphError, match="final sigmoid"):
        quick_guard(model, IMAGES[:250], digit_model(2)[2][:250])


def test_classes_are_matched_by_any_spelling_of_any_synonym():
    names = ["tench, Tinca tinca", "great white shark, man-eater", "crane", "crane", "x"]
    assert match_classes(["Man_Eater", "tench"], 5, names) == [1, 0]
    with pytest.raises(RelgraphError, match="unknown class 'crane'"):
        match_classes(["crane", "tench"], 5, names)


NAMES = [f"<b>{name}" for name in "jihgfedcba"]


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """A small ResNet and its processor as `save_pretrained` leaves them, and photos for it."""
    folder = tmp_path_factory.mktemp("published")
    sizes = {"embedding_size": 16, "hidden_sizes": [32], "depths": [1], "layer_type": "basic"}
    processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 24}, crop_pct=0.9)
    photos = [Image.fromarray((255 * x[0]).byte().numpy()).convert("RGB") for x in IMAGES[400:]]
    inputs = processor(photos, return_tensors="pt")["pixel_values"]
    torch.manual_seed(0)
    config = transformers.ResNetConfig(**sizes, id2label=dict(enumerate(NAMES)))
    model = transformers.ResNetForImageClassification(config)
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for rows in torch.randint(len(inputs), (100, 48)):
        optimizer.zero_grad()
        model(inputs[rows], labels=LABELS[400:][rows]).loss.backward()
        optimizer.step()
    for part in (model, processor):
        part.save_pretrained(folder / "model")
    digit_folder(folder / "photos", slice(260), NAMES)
    files = [encoded(photo.resize((45, 40)), "JPEG") for photo in photos[:40]]
    return folder, model.eval(), processor, files


def check_agrees(guard, published):
    _, model, processor, files = published
    opened = [Image.open(io.BytesIO(file)) for file in files]
    expected = model(**processor(opened, return_tensors="pt")).logits
    found = guard.module()(torch.stack([guard.read_image(file) for file in files])).logits
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)
    assert guard.scan(files).prediction_name.tolist() == [NAMES[at] for at in expected.argmax(1)]
    assert guard.summary.accuracy > 0.7


def test_a_hugging_face_model_brings_its_processor_and_its_names(published):
    model = transformers.AutoModelForImageClassification.from_pretrained(published[0] / "model")
    check_agrees(guard := quick_guard(model, published[0] / "photos"), published)
    tensors = torch.stack([guard.read_image(path) for path in published[0].glob("photos/*/*")])
    with torch.inference_mode():
        unlabelled = quick_guard(model, tensors, evidence={"grad-cam": True})
        assert unlabelled.scan(tensors).prediction.equals(guard.scan(tensors).prediction)


@pytest.mark.parametrize("own", [{"resize": 24}, {"crop": True, "resize": 24}])
def test_own_resizing_keeps_the_published_normalisation(published, own):
    model = transformers.AutoModelForImageClassification.from_pretrained(published[0] / "model")
    guard = quick_guard(model, published[0] / "photos", "predicted", **own)
    assert guard.extractor.model.preprocessing["std"] == pytest.approx(published[2].image_std)


@pytest.mark.parametrize("names", [np.array(NAMES), dict(enumerate(NAMES))])
def test_a_models_own_attribute_is_not_mistaken_for_names(names):
    assert published_names(SimpleNamespace(class_names=names), 10) is None


def test_and_so_it_does_in_the_pipeline(published, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    experiment = {"name": "x", "dataset": {"path": published[0] / "photos"}, "harmless": []}
    experiment |= {"model": {"huggingface": str(published[0] / "model")}, "attacks": "fgsm"}
    experiment |= {"detectors": "stability", "guard": {"fpr": 0.2, "among": "correct"}}
    run_in_this_process(plan := Plan(parse_config({"experiments": experiment})))
    monkeypatch.delattr(transformers.PreTrainedModel, "from_pretrained")
    guard = Guard.load(plan.runs[0].guard, load_model(plan.runs[0].files["model"][0]))
    check_agrees(guard, published)
    assert guard.fpr == 0.2 and guard.calibration.among == "correct"
    evasion = pd.read_csv(plan.tables.file("detection.csv")).query("attack == 'fgsm'").evasion
    guard.calibrate(fpr=0.05, among="all")
    assert guard.summary.evasion == pytest.approx(evasion.iloc[0])


def test_a_backbone_is_no_classifier_and_a_config_chooses_no_code(published, tmp_path):
    published[1].resnet.save_pretrained(tmp_path)
    settings = json.loads((tmp_path / "config.json").read_text())
    settings["_attn_implementation_internal"] = "someone/kernel"
    (tmp_path / "config.json").write_text(json.dumps(settings))
    with pytest.raises(RelgraphError, match="no trained classifier"):
        download_network(str(tmp_path))
