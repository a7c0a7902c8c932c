rule draw_key:
    """Draw the key that random views come from."""
    input:
        plan.inputs,
    output:
        key="results/store/keys/{digest}/key.safetensors",
    log:
        "results/logs/keys/{digest}.log",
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


rule compare_views:
    """Measure how one shard of graphs holds up across views."""
    input:
        plan.inputs,
    output:
        views="results/store/views/{digest}/{shard}.zip",
    log:
        "results/logs/views/{digest}-{shard}.log",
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
