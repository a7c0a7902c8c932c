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


rule choose_witness:
    """Download or train the witness, on the submit host."""
    input:
        dataset=dataset_file,
        model=made_by(rules.train_model.output.model),
    output:
        witness="results/store/witnesses/{digest}/witness.safetensors",
    log:
        "results/logs/witnesses/{digest}.log",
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


rule train_robust_witness:
    """Train the robust witness, or check the user's own."""
    input:
        dataset=dataset_file,
        model=made_by(rules.train_model.output.model),
    output:
        witness="results/store/robust-witnesses/{digest}/witness.safetensors",
    log:
        "results/logs/robust-witnesses/{digest}.log",
    cache: True
    priority: 1  # it can take the longest, so it should not start last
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


witness_files = made_by(
    rules.choose_witness.output.witness, rules.train_robust_witness.output.witness
)


rule compare_views:
    """Take further looks at one shard of inputs: views and occlusion, or the witness's."""
    input:
        dataset=dataset_file,
        model=made_by(rules.train_model.output.model),
        images=made_by(rules.attack_images.output.images, rules.draw_inputs.output.images),
        graphs=made_by(rules.extract_graphs.output.graphs),
        activations=made_by(rules.extract_graphs.output.activations),
        key=made_by(rules.draw_key.output.key),
        witness=witness_files,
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
