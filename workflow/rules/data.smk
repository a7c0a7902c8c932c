rule download_weights:
    """Fetch a published model's weights, on the submit host."""
    output:
        weights="results/store/published/{digest}/weights.safetensors",
    log:
        "results/logs/published/{digest}.log",
    localrule: True
    conda:
        "../envs/relgraph.yaml"
    threads: 1
    resources:
        mem_mb=plan.memory,
        runtime=plan.minutes,
    params:
        task=plan.task,
    message:
        "{params.task.label}"
    script:
        "../scripts/run_job.py"


rule prepare_dataset:
    """Decode and split a user's images."""
    input:
        published=made_by(rules.download_weights.output.weights),
    output:
        dataset="results/store/datasets/{digest}/dataset.zip",
    log:
        "results/logs/datasets/{digest}.log",
    cache: True
    conda:
        "../envs/relgraph.yaml"
    threads: 1
    resources:
        mem_mb=plan.memory,
        runtime=plan.minutes,
    params:
        task=plan.task,
    message:
        "{params.task.label}"
    script:
        "../scripts/run_job.py"


# On the submit host, since compute nodes often have no network.
use rule prepare_dataset as download_dataset with:
    output:
        dataset="results/store/downloads/{digest}/dataset.zip",
    log:
        "results/logs/downloads/{digest}.log",


localrules:
    download_dataset,


# For the adaptive attacker who fits a guard of their own.
use rule prepare_dataset as split_for_attacker with:
    input:
        dataset=made_by(rules.prepare_dataset.output.dataset, rules.download_dataset.output.dataset),
    output:
        dataset="results/store/attackers-datasets/{digest}/dataset.zip",
    log:
        "results/logs/attackers-datasets/{digest}.log",
    priority: 1  # a robust witness waits for it


dataset_file = made_by(
    rules.prepare_dataset.output.dataset,
    rules.download_dataset.output.dataset,
    rules.split_for_attacker.output.dataset,
)
