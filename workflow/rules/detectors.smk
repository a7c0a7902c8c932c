rule fit_detector:
    """Fit one detector on each of its fitting sets, and score the test part."""
    input:
        plan.inputs,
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


use rule fit_detector as fit_gpu_detector with:
    output:
        detector="results/store/gpu-detectors/{digest}/detector.safetensors",
        scores="results/store/gpu-detectors/{digest}/scores.safetensors",
    log:
        "results/logs/gpu-detectors/{digest}.log",
    resources:
        mem_mb=plan.memory,
        runtime=plan.minutes,
        gpu=gpu,
        local_gpu=local_gpu,
