rule train_model:
    """Train a classifier or adopt given weights, and check its accuracy."""
    input:
        dataset=dataset_file,
        published=made_by(rules.download_weights.output.weights),
    output:
        model="results/store/models/{digest}/model.safetensors",
    log:
        "results/logs/models/{digest}.log",
    cache: True
    priority: 2  # it takes every core, so it would wait for any long job that starts before it
    conda:
        "../envs/relgraph.yaml"
    threads: 8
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
