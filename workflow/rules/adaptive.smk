rule attack_detector:
    """Attack the model and a fitted detector together."""
    input:
        plan.inputs,
    output:
        images="results/store/adaptive/{digest}/{shard}.zip",
    log:
        "results/logs/adaptive/{digest}-{shard}.log",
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
