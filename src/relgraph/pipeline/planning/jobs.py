"""The jobs of a run. An artifact's folder is named by a digest of everything that makes it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from relgraph.evaluation.description import Files
from relgraph.pipeline.fingerprints import Fingerprints, digest
from relgraph.pipeline.folders import STORE
from relgraph.pipeline.planning.resources import Resources
from relgraph.settings import Json

Wildcards = Mapping[str, str]


@dataclass(frozen=True)
class Artifact:
    stage: str
    digest: str
    label: str
    function: str
    """What makes it, as module:name."""
    parameters: object
    """One of `stages.parameters`."""
    seed: int
    inputs: Files
    resources: Resources
    n_shards: int
    by_shard: Sequence[str]
    """The inputs that are sharded as it is, of which a job reads only its own shard."""

    @property
    def folder(self) -> Path:
        return STORE / self.stage / self.digest

    def file(self, name: str) -> Path:
        return self.folder / name

    def shards(self, stage: str | None = None) -> list[Path]:
        folder = STORE / (stage or self.stage) / self.digest
        return [folder / f"{index:05}.zip" for index in range(self.n_shards)]

    def inputs_of(self, shard: int) -> Files:
        return self.inputs | {name: [self.inputs[name][shard]] for name in self.by_shard}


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
        function: str,
        parameters: object,
        *,
        seed: int,
        resources: Resources,
        inputs: Files | None = None,
        n_shards: int = 1,
        by_shard: Sequence[str] = (),
        locations: Mapping[str, str | Path | None] | None = None,
        loads: str | None = None,
        factory_arguments: Json | None = None,
    ) -> Artifact:
        """`function` lies in `pipeline.stages`. It `loads` an attack, a detector or a factory."""
        inputs = dict(sorted((inputs or {}).items()))
        function = f"relgraph.pipeline.stages.{function}"
        code = [self.fingerprints.of_code(function)]
        code += [self.fingerprints.of_code(loads, factory_arguments)] if loads else []
        key = digest([stage, code, parameters, seed, inputs, n_shards])
        artifact = Artifact(
            stage, key, label, function, parameters, seed, inputs, resources, n_shards, by_shard
        )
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
