from relgraph.pipeline.planning.resources import gpus_to_request
from relgraph.pipeline.planning.plan import plan_or_exit
from relgraph.pipeline.progress import show_progress
from relgraph.pipeline.running import FOR_JOBS
from relgraph.pipeline.planning.studies import STUDIES

plan = plan_or_exit(config, workflow.overwrite_configfiles or workflow.configfiles)
# In the config, not in params: where a user's files lie must not change a job's cache key.
config[FOR_JOBS] = plan.for_jobs
# A rule names the outputs that it reads, and the plan knows their digests and shards.
made_by = plan.made_by


wildcard_constraints:
    digest="[0-9a-f]+",
    shard="[0-9]+",


def on_cluster():
    return workflow.non_local_exec or workflow.remote_exec


def gpu(wildcards):
    return gpus_to_request(plan.config.device, on_cluster())


def local_gpu(wildcards):
    """profiles/default has one of these, so a workstation's GPU runs one job at a time."""
    return 0 if on_cluster() else gpu(wildcards)


def shard_threads(wildcards):
    """Two jobs side by side use the cores better than one on all of them."""
    cores = workflow.resource_settings.cores or 8
    return min(8, max(1, cores // 2))


def published_files():
    """The page and the CSV tables also go into `snakemake --report`."""
    categories = {".html": "Report", ".csv": "Tables"}
    files = []
    for path in map(Path, plan.copies):
        category = categories.get(path.suffix)
        marked = report(str(path), category=category, labels={"name": path.stem})
        files.append(marked if category else str(path))
    return files


def start_progress():
    if not workflow.output_settings.verbose:
        jobs = workflow.dag.needrun_jobs()
        show_progress(logger, {job.jobid: plan.effort(job.wildcards) for job in jobs})


def print_summary():
    summary = Path("results/tables/summary.md")
    if Path(plan.marker).exists() and summary.exists():
        print(f"\n{summary.read_text(encoding='utf-8')}")
        print("Report: results/report.html")
        print(
            "Tables: results/tables/ (evasion.md has each attack, and detection.csv every figure)"
        )
        for experiment in plan.config.experiments:
            print(f"Guard, model, attacks, graphs and scores: results/{experiment.name}/")
        print(f"The next config replaces these. This one's results stay in {plan.home}/")
        if plan.next_command:
            print(f"Next, check your own images:\n  {plan.next_command}")
