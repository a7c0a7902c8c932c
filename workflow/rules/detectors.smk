rule fit_detector:
    """Fit one detector on each of its fitting sets, and score the test part."""
    input:
        dataset=dataset_file,
        model=made_by(rules.train_model.output.model),
        images=made_by(rules.attack_images.output.images, rules.draw_inputs.output.images),
        graphs=made_by(rules.extract_graphs.output.graphs),
        activations=made_by(rules.extract_graphs.output.activations),
        views=made_by(rules.compare_views.output.views),
        witness=witness_files,
        reference=made_by(rules.record_reference.output.activations),
    output:
        detector="results/store/detectors/{digest}/detector.safetensors",
        scores="results/store/detectors/{digest}/scores.safetensors",
    log:
        "results/logs/detectors/{digest}.log",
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


# For a detector that runs the model, or asks for a GPU.
use rule fit_detector as fit_gpu_detector with:
    output:
        detector="results/store/gpu-detectors/{digest}/detector.safetensors",
        scores="results/store/gpu-detectors/{digest}/scores.safetensors",
    log:
        "results/logs/gpu-detectors/{digest}.log",
    threads: shard_threads
    resources:
        mem_mb=plan.memory,
        runtime=plan.minutes,
        gpu=gpu,
        local_gpu=local_gpu,


detector_files = made_by(rules.fit_detector.output.detector, rules.fit_gpu_detector.output.detector)
score_files = made_by(rules.fit_detector.output.scores, rules.fit_gpu_detector.output.scores)
