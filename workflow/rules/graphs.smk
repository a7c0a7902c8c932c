rule extract_graphs:
    """Make one shard of graphs, and of the activations that the baselines use."""
    input:
        dataset=dataset_file,
        model=made_by(rules.train_model.output.model),
        images=made_by(rules.attack_images.output.images),
    output:
        graphs="results/store/graphs/{digest}/{shard}.zip",
        activations="results/store/activations/{digest}/{shard}.zip",
    log:
        "results/logs/graphs/{digest}-{shard}.log",
    cache: True
    conda:
        "../envs/relgraph.yaml"
    threads: shard_threads
    resources:
        mem_mb=plan.memory,
        runtime=plan.minutes,
        gpu=gpu,
        local_gpu=local_gpu,
    params:
        task=plan.task,
    message:
        "{params.task.label}, shard {wildcards.shard}"
    script:
        "../scripts/run_job.py"


rule record_reference:
    """Record the activations of the reference images."""
    input:
        dataset=dataset_file,
        model=made_by(rules.train_model.output.model),
    output:
        activations="results/store/references/{digest}/activations.zip",
    log:
        "results/logs/references/{digest}.log",
    cache: True
    conda:
        "../envs/relgraph.yaml"
    threads: shard_threads
    resources:
        mem_mb=plan.memory,
        runtime=plan.minutes,
        gpu=gpu,
        local_gpu=local_gpu,
    params:
        task=plan.task,
    message:
        "{params.task.label}"
    script:
        "../scripts/run_job.py"
