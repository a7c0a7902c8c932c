rule attack_images:
    """Make one shard of an adversarial set."""
    input:
        dataset=dataset_file,
        model=made_by(rules.train_model.output.model),
    output:
        images="results/store/attacks/{digest}/{shard}.zip",
    log:
        "results/logs/attacks/{digest}-{shard}.log",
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


use rule attack_images as draw_inputs with:
    output:
        images="results/store/drawn/{digest}/{shard}.zip",
    log:
        "results/logs/drawn/{digest}-{shard}.log",
    cache: True
