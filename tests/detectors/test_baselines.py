"""multiLID, the witness, BEYOND and pytorch-ood's detectors."""

import numpy as np
import pytest
import torch
from pytorch_ood import detector as library
from scipy.spatial.distance import cdist
from sklearn.ensemble import RandomForestClassifier
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from relgraph import plugins
from relgraph.config import parse_settings
from relgraph.detectors.evidence.inputs import Examples, Inputs, Measured, Reference
from relgraph.detectors.evidence.sets import Evidence
from relgraph.detectors.statistics.forest import as_arrays, forest_score
from relgraph.detectors.statistics.ranking import auroc
from relgraph.entries import DetectorEntry
from relgraph.errors import InputError
from relgraph.graphs.tracing.activations import ActivationRecorder
from relgraph.models.networks import Reordered
from relgraph.storage.tables import MemoryTable
from tests.stages import digit_model

MODEL, IMAGES, LABELS = digit_model()
REFUSED = ["MCM", "NACUE", "RankFeat", "WeightedEBO"]


def evidence(rows, images=IMAGES, witness=None):
    known = {"image": images[rows].numpy(), "label": LABELS[rows].numpy()}
    return Evidence(
        MemoryTable(ActivationRecorder(MODEL)(images[rows]) | known), None, MODEL, witness
    )


def measured(method, given, **options):
    entry = parse_settings(DetectorEntry, {"method": method, **options})
    detector = plugins.create(entry.reference, entry.options)
    prepared = detector.prepare(Reference.read(evidence(slice(400, 900))), 0)
    return detector, np.asarray(detector.measure(Inputs(given, detector.needs), prepared))


def test_multilid_is_the_literal_formula():
    found = measured("multilid", evidence(slice(7)), neighbours=5, reference_size=50)[1]
    expected = []
    for layer in (lambda x: MODEL[:3](x).mean((2, 3)), MODEL[:6], MODEL):
        inputs, anchors = layer(IMAGES[:7]), layer(IMAGES[400:450])
        nearest = np.sort(cdist(inputs, anchors))[:, :5]
        expected.append(-np.log(nearest / nearest[:, -1:])[:, :-1])
    np.testing.assert_allclose(found, np.hstack(expected), atol=1e-4)


def test_the_stored_forest_is_scikit_learns():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(300, 6)).astype(np.float32)
    forest = RandomForestClassifier(9, class_weight="balanced", min_samples_leaf=3, random_state=0)
    forest.fit(features[:200], features[:200, 0] * features[:200, 1] > 0.3)
    expected = forest.predict_proba(features)[:, 1]
    np.testing.assert_allclose(forest_score(features, as_arrays(forest)), expected, atol=1e-6)


def test_the_witness_judges_the_first_models_prediction_in_its_own_order_of_classes():
    second, order = nn.Sequential(nn.Flatten(), nn.Linear(64, 12)), [11, *range(2, 11)]
    witness = Reordered(second, order, range(10), 10)
    found = measured("witness", evidence(slice(20), witness=witness))[1]
    expected = -second(IMAGES[:20])[:, order].log_softmax(1)[
        range(20), MODEL(IMAGES[:20]).argmax(1)
    ]
    np.testing.assert_allclose(found[:, 0], expected.detach(), atol=1e-5)
    wider = Reordered(second, order[:2], [4, 1], 6)(IMAGES[:20])
    assert torch.equal(wider[:, [4, 1]], second(IMAGES[:20])[:, order[:2]])
    assert set(wider.argmax(1).tolist()) <= {1, 4}


def test_beyond_flags_either_sign_and_ignores_the_batch():
    detector, clean = measured("beyond", evidence(slice(100), witness=MODEL), neighbours=8)
    alone = measured("beyond", evidence(slice(3, 4), witness=MODEL), neighbours=8)[1]
    np.testing.assert_allclose(alone[0], clean[3], atol=0.01)
    swapped = nn.Sequential(MODEL, Reordered(nn.Identity(), range(10), [*range(1, 10), 0], 10))
    contradicted = measured("beyond", evidence(slice(100), witness=swapped), neighbours=8)[1]
    assert clean[:, 0].mean() < 0.5 < 0.9 < contradicted[:, 0].mean()
    # The contradicted inputs stand for the model's mistakes, which must not widen the spread.
    given = np.vstack([clean, contradicted]), np.repeat([0, 1], 100), np.zeros(200)
    fitted = detector.fit(Examples(*given, *[None] * 4), 0)
    corners = clean.mean(0) + clean.std(0) * np.array([[0, 0], [3, -1], [1, 2]])
    assert detector.score(Measured(corners, None), fitted) == pytest.approx([0, 3, 2], abs=0.01)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    [n for n, found in vars(library).items() if isinstance(found, type) and n not in REFUSED],
)
def test_each_of_pytorch_oods_scores_every_input(name):
    images = torch.cat([IMAGES[:40], 0.5 * IMAGES[:40] + 0.5 * IMAGES[40:80]])
    scores = measured(f"pytorch_ood:{name}", evidence(slice(80), images))[1]
    assert scores.shape == (80,) and np.isfinite(scores).all()
    if name != "MCD":  # the model has no dropout
        assert auroc(scores[:40], scores[40:]) != 0.5 and len(np.unique(scores)) > 10


@pytest.mark.parametrize(
    ("name", "options", "direct"),
    [
        ("KNN", {"k": 3}, lambda: library.KNN(MODEL[:-1], k=3)),
        ("EnergyBased", {"t": "1/2"}, lambda: library.EnergyBased(MODEL, 0.5)),
        ("ViM", {"d": 9}, lambda: library.ViM(MODEL[:-1], 9, MODEL[-1].weight, MODEL[-1].bias)),
        ("ReAct", {}, lambda: library.ReAct(MODEL[:-1], MODEL[-1])),
        ("ODIN", {"eps": 0.01}, lambda: library.ODIN(MODEL, eps=0.01)),
    ],
)
def test_it_is_the_librarys_detector_fitted_on_the_reference(name, options, direct):
    (theirs := direct()).fit(DataLoader(TensorDataset(IMAGES[400:900], LABELS[400:900]), 100))
    found = measured(f"pytorch_ood:{name}", evidence(slice(30)), **options)[1]
    np.testing.assert_allclose(found, theirs.predict(IMAGES[:30]), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        *(({"method": f"pytorch_ood:{name}"}, "wrap it as a plug-in") for name in REFUSED),
        ({"method": "pytorch_ood:knn"}, "write it as KNN"),
        ({"method": "pytorch_ood:KNN", "kk": 3}, "Did you mean 'k'"),
        ({"method": "lid", "model": "cnn"}, "unknown key 'model'"),
        ({"method": "witness", "model": {"name": "cnn", "timm": "x"}}, "exactly one of"),
    ],
)
def test_what_cannot_run_is_refused_with_the_config(given, message):
    with pytest.raises(InputError, match=message):
        parse_settings(DetectorEntry, given)
