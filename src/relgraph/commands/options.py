"""The options by which a command is told its model."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ModelOptions:
    stored: Path | None
    factory: str | None
    weights: Path | None
    timm: str | None
    huggingface: str | None
    device: str

    @property
    def published(self) -> dict[str, str]:
        named = {"timm": self.timm, "huggingface": self.huggingface}
        return {option: name for option, name in named.items() if name is not None}
