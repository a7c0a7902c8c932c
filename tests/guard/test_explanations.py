import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from relgraph import GraphExtractor, RelgraphError
from relgraph.attacks.checked import run_attack
from relgraph.attacks.methods.gradient import Bim
from relgraph.detectors.evidence.extraction import EvidenceExtractor
from relgraph.graphs.layout import Layout
from relgraph.graphs.settings import GraphSettings
from relgraph.guard.explanation.maps import Maps
from relgraph.guard.explanation.paths import Paths, path_columns, usual_for, usual_paths
from relgraph.models.networks import Classifier
from relgraph.storage.tables import MemoryTable
from tests.browser import evaluate, needs_chromium
from tests.graphs.test_transformers import Transformer
from tests.stages import digit_guard, digit_model, quick_guard

MODEL, IMAGES, LABELS = digit_model()
NAMES = [f"<img src=x onerror=alert({at})> $x^$" for at in range(10)]


@pytest.fixture(scope="module")
def explanation():
    guard = replace(digit_guard(), class_names=NAMES)
    outcome = run_attack(Bim(eps=0.2), MODEL, IMAGES[700:720], LABELS[700:720])
    return guard.explain(outcome.images[guard.scan(outcome.images).score.argmax()])


def test_it_says_the_verdict_in_words(explanation):
    verdict, text = explanation.verdict, str(explanation)
    assert verdict["flagged"] and text.startswith("Flagged")
    assert text.index(NAMES[verdict["prediction"]]) < text.index(NAMES[verdict["suggested"]])
    assert verdict["reason"] == max(explanation.contributions, key=explanation.contributions.get)
    calmest = IMAGES[digit_guard().scan(IMAGES).score.argmin()]
    assert str(digit_guard().explain(calmest)).startswith("Not flagged")
    with pytest.raises(RelgraphError, match="one image"):
        digit_guard().explain(IMAGES[:2])


@needs_chromium
@pytest.mark.parametrize("width", [1200, 500])
def test_the_page_stands_alone_and_a_click_shows_that_nodes_heatmap(explanation, tmp_path, width):
    explanation.save(page := tmp_path / "why.html")
    assert all(
        url.startswith("data:") for url in re.findall(r'(?:src|href)="([^"]*)', page.read_text())
    )
    found = evaluate(
        page,
        """
        const shown = () => [...document.querySelectorAll("#node [data-node]")]
            .filter(each => each.offsetHeight).map(each => each.dataset.node);
        const before = shown(), nodes = [...document.querySelectorAll(".node[tabindex]")];
        const clicks = nodes.map(node => {
            node.dispatchEvent(new MouseEvent("click"));
            return [[node.dataset.node], shown()];
        });
        return {
            before, clicks, text: document.body.innerText,
            broken: [...document.images].filter(image => !image.naturalWidth).length,
            overflows: document.documentElement.scrollWidth > innerWidth,
        };""",
        width,
    )
    assert found["before"] == [] and len(found["clicks"]) > 10
    assert all(clicked == shown for clicked, shown in found["clicks"])
    assert not found["broken"] and not found["overflows"]
    for part in ("The witness", "View: mirror", "texture", "Usual for", "Drawn are", "<img src=x"):
        assert part in found["text"]


def test_pictures(explanation, tmp_path):
    for suffix in ("png", "pdf", "svg"):
        explanation.save(tmp_path / f"why.{suffix}")
    assert np.asarray(Image.open(tmp_path / "why.png")).std() > 10
    with pytest.raises(RelgraphError, match=r"not as why\.docx"):
        explanation.save(tmp_path / "why.docx")


class WithoutRules(nn.Sequential):
    def forward(self, images):
        return (logits := super().forward(images)) - logits.logsumexp(1, keepdim=True)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"evidence": {"occlusion": True}}, "The hottest region, hidden"),
        ({"detector": "stability"}, "by relevance"),
        ({"model": WithoutRules(*MODEL)}, "it has no graph"),
    ],
)
def test_any_guard_explains_itself(tmp_path, options, expected):
    explanation = quick_guard(**options).explain(IMAGES[700])
    explanation.save(tmp_path / "why.html"), explanation.save(tmp_path / "why.png")
    assert expected in (tmp_path / "why.html").read_text()


def test_the_heatmaps_of_a_layers_nodes_add_up_to_the_whole():
    maps, layout = Maps(digit_guard().extractor, IMAGES[:1]), digit_guard().layout
    for layer in range(layout.n_measured_layers):
        parts = maps.of_nodes(range(*layout.starts[layer : layer + 2]))
        np.testing.assert_allclose(sum(parts.values()), maps.whole().cells, atol=1e-6)
        assert len({part.tobytes() for part in parts.values()}) > 3


@pytest.mark.parametrize("mixer", ["fused", "sequence first", "windows"])
def test_the_heatmaps_of_a_transformers_nodes_add_up_to_the_whole(mixer):
    extractor = EvidenceExtractor(
        Classifier(Transformer(mixer).eval()), {"graphs"}, GraphSettings()
    )
    graphs, image = extractor.graphs, torch.rand(1, 2, 4, 4)
    layout, images = graphs(image).layout, image.expand(4, -1, -1, -1)
    layer = (trace := graphs.trace(images)).network.layers[1]  # the last sum, which all must pass
    nodes = trace.network.placement(layer.output).nodes
    with torch.no_grad():
        (parts,) = graphs.at_ends(
            trace, [(layer.output.index, nodes == n) for n in nodes.flat]
        ).values()
    np.testing.assert_allclose(parts.sum(0), graphs.input_relevance(image)[0], atol=1e-6)
    maps = Maps(extractor, image).of_nodes(range(layout.n_measured))
    assert len({cells.tobytes() for cells in maps.values()}) > 0.8 * layout.n_measured


def test_paths_start_at_the_class_and_follow_the_most_relevance():
    layout = Layout(["a", "b", "c"], [2, 3, 3], 0, [2, 3, 4])
    rows = [
        (0, 2, 9.0),
        (1, 3, 1.0),
        (1, 4, 6.0),
        (2, 5, 5.0),
        (3, 6, 2.0),
        (4, 6, 1.0),
        (4, 7, 2.0),
    ]
    found = Paths.of(tuple(map(np.array, zip(*rows, strict=True))), layout).strongest(layout, 1, 1)
    assert (found.source.tolist(), found.target.tolist()) == ([1, 4], [4, 7])
    assert found.share.tolist() == [6 / 16, 2 / 10]


def test_the_usual_paths_are_the_mean_of_the_classs_images():
    graphs = GraphExtractor(MODEL, "all")(IMAGES[:60])
    usual, count = usual_for(usual_paths(MemoryTable(path_columns(graphs))), 3)
    expected = np.zeros((graphs.layout.n_nodes,) * 2)
    for row in np.flatnonzero(graphs.prediction == 3):
        own = Paths.of(graphs.edges(row), graphs.layout).strongest(graphs.layout, 3, 12)
        expected[own.source, own.target] += own.share / count
    np.testing.assert_allclose(usual.share, expected[usual.source, usual.target], rtol=1e-5)
    assert len(usual.share) == np.count_nonzero(expected) > 0
