rule make_tables:
    """Compute every table, across all experiments."""
    input:
        dataset=dataset_file,
        images=made_by(rules.attack_images.output.images),
        graphs=made_by(rules.extract_graphs.output.graphs),
        scores=score_files,
        adaptive=made_by(rules.attack_detector.output.images),
    output:
        index="results/store/tables/{digest}/index.json",
        checksums="results/store/tables/{digest}/checksums.json",
    log:
        "results/logs/tables/{digest}.log",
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


rule draw_report:
    """Draw the figures, and the page that holds them."""
    input:
        dataset=dataset_file,
        images=made_by(rules.attack_images.output.images),
        graphs=made_by(rules.extract_graphs.output.graphs),
        scores=score_files,
        adaptive=made_by(rules.attack_detector.output.images),
        tables=made_by(rules.make_tables.output.index),
    output:
        page="results/store/reports/{digest}/report.html",
        checksums="results/store/reports/{digest}/checksums.json",
    log:
        "results/logs/reports/{digest}.log",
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


rule publish_results:
    """Copy the tables out of the store, and link the artifacts under readable names."""
    input:
        plan.stored,
    output:
        copies=published_files(),
        marker=plan.marker,
    log:
        "results/logs/publish.log",
    localrule: True
    conda:
        "../envs/relgraph.yaml"
    threads: 1
    resources:
        mem_mb=500,
        runtime=10,
    params:
        published={"copies": plan.copies, "links": plan.links, "uses": plan.uses},
        home=str(plan.home),
    message:
        "publishing the results"
    script:
        "../scripts/publish_results.py"
