rule pack_guard:
    """Save a fitted detector as a guard, under a new secret key."""
    input:
        dataset=dataset_file,
        model=made_by(rules.train_model.output.model),
        images=made_by(rules.attack_images.output.images),
        graphs=made_by(rules.extract_graphs.output.graphs),
        detector=detector_files,
        scores=score_files,
        witness=witness_files,
    output:
        guard="results/store/guards/{digest}/guard.safetensors",
    log:
        "results/logs/guards/{digest}.log",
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
