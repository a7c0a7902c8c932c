"""The jobs of a run. An artifact's folder is named by a digest of everything that makes it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from relgraph.errors import InputError
from relgraph.pipeline.fingerprints import Fingerprints, digest
from relgraph.pipeline.folders import STORE

Files = dict[str, list[Path]]


@dataclass(frozen=True)
class Needs:
    """An estimate for one job on one CPU core."""

    megabytes: float
    seconds: float


@dataclass(frozen=True)
class Artifact:
    stage: str
    digest: str
    label: str
    function: str
    """What makes it, as module:name."""
    parameters: dict[str, Any]
    seed: int
    inputs: Files
    needs: Needs
    n_shards: int = 1

    @property
    def folder(self) -> Path:
        return STORE / self.stage / self.digest

    def file(self, name: str) -> Path:
        return self.folder / name

    def shards(self, stage: str | None = None) -> list[Path]:
        folder = STORE / (stage or self.stage) / self.digest
        return [folder / f"{index:05}.zip" for index in range(self.n_shards)]

    def inputs_of(self, shard: int) -> Files:
        """Of the inputs that are sharded as this artifact is, a job reads its own shard."""
        by_shard = self.parameters.get("by_shard", ())
        return self.inputs | {name: [self.inputs[name][shard]] for name in by_shard}


class Jobs:
    """Every artifact of a run, each once, however many experiments share it."""

    def __init__(self, fingerprints: Fingerprints) -> None:
        self.fingerprints = fingerprints
        self.artifacts: dict[str, Artifact] = {}
        self.locations: dict[str, dict[str, str]] = {}

    def add(
        self,
        stage: str,
        label: str,
        *,
        code: list[str],
        parameters: dict[str, Any],
        seed: int,
        needs: Needs,
        inputs: Files | None = None,
        n_shards: int = 1,
        locations: Mapping[str, str | Path | None] | None = None,
        factory_arguments: dict[str, Any] | None = None,
    ) -> Artifact:
        """`code` is the job's function, and then any plug-in or factory that it loads."""
        inputs = dict(sorted((inputs or {}).items()))
        code_digests = [
            self.fingerprints.of_code(reference, factory_arguments) for reference in code
        ]
        key = digest([stage, code_digests, parameters, seed, inputs, n_shards])
        artifact = Artifact(stage, key, label, code[0], parameters, seed, inputs, needs, n_shards)
        self.locations.setdefault(key, {n: str(p) for n, p in (locations or {}).items() if p})
        return self.artifacts.setdefault(key, artifact)

    def upstream(self, artifact: Artifact) -> list[str]:
        """Its digest, and those of all that it is made from."""
        found, queue = {artifact.digest}, [artifact]
        while queue:
            inputs = {path.parent.name for paths in queue.pop().inputs.values() for path in paths}
            queue += [self.artifacts[key] for key in inputs - found]
            found |= inputs
        return sorted(found)

    def find(self, wildcards: Any) -> tuple[Artifact, int]:
        """The artifact and shard that a rule's wildcards name."""
        if wildcards.digest not in self.artifacts:
            raise InputError(
                f"the artifact {wildcards.digest} is not part of this run. Did the code, the "
                "config or the data change after the run began?"
            )
        return self.artifacts[wildcards.digest], int(wildcards.get("shard", 0))
