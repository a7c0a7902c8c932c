rule attack_detector:
    """Attack the model and a fitted detector together."""
    input:
        dataset=dataset_file,
        model=made_by(rules.train_model.output.model),
        detector=detector_files,
        scores=score_files,
        witness=witness_files,
        key=made_by(rules.draw_key.output.key),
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
