rule silence_nodes:
    """Measure accuracy and detection without the nodes of WSR's set S."""
    input:
        dataset=dataset_file,
        model=made_by(rules.train_model.output.model),
        images=made_by(rules.attack_images.output.images),
        graphs=made_by(rules.extract_graphs.output.graphs),
        activations=made_by(rules.extract_graphs.output.activations),
        detector=detector_files,
        scores=score_files,
    output:
        rows="results/store/ablations/{digest}/rows.json",
        checksums="results/store/ablations/{digest}/checksums.json",
    log:
        "results/logs/ablations/{digest}.log",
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


rule make_study:
    """Compare a study's variants, in a table and a figure."""
    input:
        dataset=dataset_file,
        images=made_by(rules.attack_images.output.images),
        graphs=made_by(rules.extract_graphs.output.graphs),
        detector=detector_files,
        scores=score_files,
        ablations=made_by(*rules.silence_nodes.output),
    output:
        table="results/store/studies/{digest}/table.csv",
        figure="results/store/studies/{digest}/figure.pdf",
        checksums="results/store/studies/{digest}/checksums.json",
    log:
        "results/logs/studies/{digest}.log",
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


rule publish_study:
    input:
        unpack(plan.study_files),
    output:
        table="results/studies/{study}.csv",
        figure="results/studies/{study}.pdf",
    log:
        "results/logs/study-{study}.log",
    wildcard_constraints:
        study="|".join(STUDIES),
    localrule: True
    conda:
        "../envs/relgraph.yaml"
    threads: 1
    resources:
        mem_mb=100,
        runtime=1,
    params:
        # Changes with the config, and so replaces an earlier run's copy.
        sources=plan.study_files,
        uses=plan.study_uses,
        home=str(plan.home),
    message:
        "publishing {output.table}"
    script:
        "../scripts/publish_study.py"


rule studies:
    input:
        expand("results/studies/{study}.csv", study=STUDIES),
    message:
        "The studies are in results/studies/"
