rule draw_key:
    """Draw the key that random views come from."""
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
    """Measure how one shard of inputs holds up across views."""
    input:
        dataset=dataset_file,
        model=made_by(rules.train_model.output.model),
        images=made_by(rules.attack_images.output.images),
        graphs=made_by(rules.extract_graphs.output.graphs),
        activations=made_by(rules.extract_graphs.output.activations),
        key=made_by(rules.draw_key.output.key),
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
