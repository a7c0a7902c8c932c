"""The artifacts that every experiment starts from: its dataset and its model."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, cast

from relgraph.config import Config, Experiment
from relgraph.data.sources.choice import find_source
from relgraph.data.sources.folder_recipe import TimmModel
from relgraph.data.sources.folders import FolderSource
from relgraph.evaluation.description import Files
from relgraph.models.settings import ModelSettings
from relgraph.pipeline.planning.jobs import Artifact, Jobs
from relgraph.pipeline.planning.resources import Estimates
from relgraph.pipeline.stages.parameters import DownloadWeights, PrepareDataset, PrepareModel
from relgraph.plugins import require_extra
from relgraph.settings import Json

SEEDS_APART = 1_000_000
ATTACKER, DEFENDER, ATTACKERS_GUARD = 1, 2, 3


class ClassifierPlan:
    def __init__(self, jobs: Jobs, config: Config, experiment: Experiment, seed: int) -> None:
        self._jobs, self._config, self.experiment, self.seed = jobs, config, experiment, seed
        self.key = experiment.name if seed == config.seed else f"{experiment.name}/seed-{seed}"
        self.files: Files = {}
        """Every output, under the name by which later stages ask for it."""
        self._plan_subject()

    def _plan_subject(self) -> None:
        self._plan_dataset()
        self.files["model"] = self._plan_model(self.experiment.model, self.seed, "the model")

    def _add(self, stage: str, label: str, *job: Any, **details: Any) -> Artifact:
        return self._jobs.add(stage, f"{self.key}: {label}", *job, seed=self.seed, **details)

    def files_of(self, *kinds: str) -> Files:
        return {name: paths for name, paths in self.files.items() if name.split("/")[0] in kinds}

    def _plan_dataset(self) -> None:
        settings, fingerprints = self.experiment.dataset, self._jobs.fingerprints
        if settings.name is not None and (path := self._config.dataset_paths.get(settings.name)):
            settings = settings.model_copy(update={"name": None, "path": path})
        downloads = Path(self._config.downloads).expanduser()
        source = find_source(settings, downloads)
        census, trains = source.census(), self.experiment.model.trains
        content = None
        if isinstance(source, FolderSource):
            content = fingerprints.of_files(source.root, source.files)
        elif settings.path is not None:
            content = fingerprints.of_file(settings.path)
        splits_off_training = trains and census.n_train is None
        n_held_out = round(census.n_rest * (settings.held_out if splits_off_training else 1))
        n_train = census.n_train or census.n_rest - n_held_out
        self._n_held_out = min(n_held_out, settings.max_held_out or n_held_out)
        self._n_train = min(n_train, settings.max_train or n_train)
        self._estimates = Estimates(census, self.experiment.model)
        # Arrays are made already, so how files are read concerns their guard alone.
        of_files = (
            set() if isinstance(source, FolderSource) else {"transform", "background", "upright"}
        )
        self._file_settings = settings.model_dump(mode="json", include=of_files)
        has_a_recipe = settings.transform is not None or settings.size or not settings.crop
        as_published = isinstance(source, FolderSource) and not has_a_recipe
        model, timm = self.experiment.model, self._timm_model() if as_published else None
        inputs = self._published(model) if as_published and model.huggingface else {}
        described = settings.model_dump(mode="json", exclude={"path", *of_files})
        dataset = self._add(
            "datasets" if settings.path else "downloads",
            "preparing the images",
            "dataset:prepare_dataset",
            PrepareDataset(described, splits_off_training, content, timm),
            inputs=inputs,
            resources=self._estimates.dataset(bool(timm or inputs or settings.transform)),
            locations={"path": settings.path, "downloads": downloads},
        )
        self.files["dataset"] = [dataset.file("dataset.zip")]

    def _timm_model(self) -> Json | None:
        """The model whose published recipe prepares a folder."""
        model = self.experiment.model
        if model.timm is None:
            return None
        channels = model.args.get("in_chans", 3)
        return asdict(TimmModel(model.timm, cast(int, channels), model.resize, model.trains))

    def _second_model(self, settings: ModelSettings, owner: str, role: int) -> Files:
        """Each `role` has its own seed, so that equal settings give the two sides other weights."""
        seed = self.seed + role * SEEDS_APART
        self.files[f"models/{owner}"] = self._plan_model(settings, seed, f"the model of {owner}")
        return {"second-model": self.files[f"models/{owner}"]}

    def _published(self, settings: ModelSettings) -> Files:
        name = settings.huggingface
        if name is not None:
            require_extra("transformers", "huggingface", name)
            if (folder := Path(name)).is_dir():
                files = sorted(path for path in folder.iterdir() if path.is_file())
                name = self._jobs.fingerprints.of_files(folder, files)
        published = self._jobs.add(
            "published",
            f"downloading {settings.timm or settings.huggingface}",
            "published:download_weights",
            DownloadWeights(settings.timm, name),
            seed=0,
            resources=replace(self._estimates, settings=settings).passes(0),
            locations={"huggingface": settings.huggingface},
        )
        return {"published": [published.file("weights.safetensors")]}

    def _plan_model(self, settings: ModelSettings, seed: int, title: str) -> list[Path]:
        inputs, estimates = self.files_of("dataset"), replace(self._estimates, settings=settings)
        inputs |= self._published(settings) if settings.downloads_weights else {}
        checksum = self._jobs.fingerprints.of_file(settings.weights) if settings.weights else None
        is_robust = settings.train.adversarial is not None
        model = self._jobs.add(
            "models",
            f"{self.key}: {'training' if settings.trains else 'checking'} {title}",
            "robust_model:train_robust_model" if is_robust else "model:prepare_model",
            PrepareModel(settings.model_dump(mode="json", exclude={"weights"}), checksum),
            seed=seed,
            loads=settings.factory,
            factory_arguments=settings.args,
            inputs=inputs,
            resources=estimates.training(self._n_train or self._n_held_out),
            locations={"weights": settings.weights},
        )
        return [model.file("model.safetensors")]
