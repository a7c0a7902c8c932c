"""The `model` section of an experiment."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, field_validator, model_validator

from relgraph.plugins import source_file
from relgraph.settings import (
    Count,
    ExistingPath,
    Index,
    NonNegative,
    Number,
    Positive,
    Settings,
    Size,
    as_list,
)
from relgraph.storage.header import Format

MODEL = Format("model", 1)
"""Its header holds these settings, and is read without torch."""
PUBLISHED = Format("published-weights", 1)


class AdversarialTraining(Settings):
    eps: Annotated[Positive, Field(le=1)] = 8 / 255
    """The L∞ bound of the PGD that every batch gets. It rises from 0 over the first third."""
    steps: Count = 7


def _eps_alone(given: object) -> object:
    if isinstance(given, bool):
        return {} if given else None
    return {"eps": given} if isinstance(given, str | int | float) else given


class TrainingSettings(Settings):
    epochs: Count = 15
    batch_size: Count = 64
    learning_rate: Positive = 1e-3
    """AdamW's peak rate. It rises for a tenth of the steps, then falls along a cosine."""
    weight_decay: NonNegative = 0.01
    augment: Annotated[list[Literal["shift", "mirror"]], BeforeValidator(as_list)] = []  # noqa: RUF012
    """Random changes to each training image."""
    adversarial: Annotated[AdversarialTraining | None, BeforeValidator(_eps_alone)] = None
    """Train on attacked images (Madry et al. 2018), which gives a robust model."""
    max_images: Count | None = None
    """Train this model on at most so many of the training images."""


class Preprocessing(Settings):
    mean: Annotated[list[Number] | None, BeforeValidator(as_list)] = None
    """Subtracted from images in [0, 1]: one value, or one per channel."""
    std: Annotated[list[Positive] | None, BeforeValidator(as_list)] = None
    """What images are then divided by."""
    resize: Size | None = None
    """The side, or [height, width], that the network takes."""


class ModelSettings(Preprocessing):
    name: Literal["mlp", "cnn"] | None = None
    """A built-in network."""
    timm: str | None = None
    """The name of a timm model."""
    huggingface: str | None = None
    """The name or folder of a transformers classifier, which brings its processor and classes."""
    factory: str | None = None
    """`file.py:function` or `module:function`, which returns your network."""
    args: dict[str, JsonValue] = {}  # noqa: RUF012
    """Keyword arguments for the factory, for timm, or for the built-in network."""
    weights: ExistingPath | None = None
    """A safetensors file or a state dict. With it, training is skipped."""
    pretrained: bool = True
    """timm: start from the published weights."""
    head: list[Count] | None = None
    """timm: train a new dense head with these hidden widths. The paper's is [4096, 1000]."""
    finetune: bool = False
    """timm: train the backbone along with the new head."""
    classes: dict[str, Index] | None = None
    """The network's output index for each of the dataset's classes."""
    subset: bool = False
    """Drop the network's other outputs."""
    train: TrainingSettings = TrainingSettings()
    check_accuracy: bool = True
    """Stop the run when clean accuracy is near chance, or given weights never get a class right."""

    @property
    def trains(self) -> bool:
        is_published = self.timm is not None and self.pretrained and self.head is None
        return self.weights is None and not is_published and self.huggingface is None

    @property
    def downloads_weights(self) -> bool:
        from_timm = self.timm is not None and self.pretrained and self.weights is None
        return from_timm or self.huggingface is not None

    @field_validator("factory")
    @classmethod
    def _must_be_found(cls, reference: str | None) -> str | None:
        if reference is not None:
            source_file(reference)
        return reference

    @field_validator("classes", mode="before")
    @classmethod
    def _names_are_text(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        if any(isinstance(name, bool) for name in given):
            raise ValueError("YAML reads yes, no, on and off as booleans: put the names in quotes")
        return {str(name): index for name, index in given.items()}

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if [self.name, self.timm, self.huggingface, self.factory].count(None) != 3:
            raise ValueError("give exactly one of `name`, `timm`, `huggingface` and `factory`")
        if self.huggingface is not None and self.args:
            raise ValueError("a `huggingface` model takes no `args`")
        if self.timm is None and (self.head is not None or not self.pretrained):
            raise ValueError("`head` and `pretrained` apply to `timm` models")
        if self.finetune and self.head is None:
            raise ValueError("`finetune` needs a `head`: [] is a single dense layer")
        if self.train != TrainingSettings() and not self.trains:
            raise ValueError("`train` has no effect: this model is used with the weights it has")
        for name in ("augment", "adversarial"):
            if getattr(self.train, name) and self.head is not None and not self.finetune:
                raise ValueError(
                    f"`{name}` needs `finetune`: a frozen backbone sees each image once"
                )
        return self
