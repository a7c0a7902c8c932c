"""What a change makes Snakemake run. tests/pipeline covers many more changes, through the plan."""

from tests.workflow.project import Project

DETECTORS_ON = {"fit_detector": 2, "fit_gpu_detector": 1, "attack_detector": 1, "make_tables": 1}
# Two shards each of clean and attacked images, and one of each harmless change. Drawn inputs
# have views, and no graphs.
GRAPHS_ON = {"extract_graphs": 6, "compare_views": 7, **DETECTORS_ON}


def test_nothing_a_comment_threads_memory_and_timestamps_rerun_nothing(project):
    assert "Nothing to be done" in project.run()
    for name in ("digits.npz", "nets.py", "plugin.py"):
        (project.folder / name).touch()
    options = ["--set-threads", "attack_images=2", "--set-resources", "train_model:mem_mb=999"]
    assert "Nothing to be done" in project.run(*options, comment="# A comment\n")


def test_a_new_detector_reruns_its_fits_and_the_tables(project):
    project.experiment["detectors"].append("margin")
    assert project.pending() == {"fit_detector": 1, "make_tables": 1}


def test_a_new_attack_reruns_itself_and_what_depends_on_it(project):
    project.experiment["attacks"].append("deepfool")
    assert project.pending() == {
        "attack_images": 2,
        "extract_graphs": 2,
        "compare_views": 2,
        **DETECTORS_ON,
    }


def test_a_second_experiment_with_another_keep_starts_at_the_graphs(project):
    project.config["experiments"].append(
        project.experiment | {"name": "other", "graph": {"keep": 0.2}}
    )
    assert project.pending() == GRAPHS_ON


def test_an_edited_plugin_reruns_only_itself(project):
    with (project.folder / "plugin.py").open("a") as file:
        file.write("VERSION = 2\n")
    assert project.pending() == {"fit_gpu_detector": 1, "attack_detector": 1, "make_tables": 1}


def test_an_edit_to_what_the_model_file_imports_retrains(project):
    (project.folder / "widths.py").write_text("HIDDEN = 49\n")
    assert project.pending() == {
        "train_model": 1,
        "attack_images": 2,
        "record_reference": 1,
        "draw_inputs": 1,
        **GRAPHS_ON,
    }


def test_a_deleted_shard_is_made_again(project):
    (project.folder / "results/small/graphs/pgd/00001.zip").unlink()
    assert project.pending() == {"extract_graphs": 1, "compare_views": 1, **DETECTORS_ON}


def test_a_second_folder_restores_from_the_cache(finished, tmp_path):
    second = Project(tmp_path)
    second.environment = finished.environment
    second.experiment["dataset"]["path"] = str(finished.folder / "digits.npz")
    second.run("--cache")
    assert second.tables() == finished.tables()
    restored, made = (sorted(p.finished_files().values()) for p in (second, finished))
    assert restored == made and len(made) >= 17
