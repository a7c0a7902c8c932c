rule make_tables:
    """Compute every table, across all experiments."""
    input:
        plan.inputs,
    output:
        index="results/store/tables/{digest}/index.json",
    log:
        "results/logs/tables/{digest}.log",
    localrule: True
    threads: 1
    resources:
        mem_mb=plan.memory,
        runtime=plan.minutes,
        label=plan.label,
    params:
        task=plan.task,
    conda:
        "relgraph"
    message:
        "{resources.label}"
    script:
        "../scripts/make_tables.py"


rule publish_results:
    """Copy the tables out of the store, and link the artifacts under readable names."""
    input:
        plan.stored,
    output:
        copies=list(plan.copies),
        marker=plan.marker,
    log:
        "results/logs/publish.log",
    localrule: True
    threads: 1
    resources:
        mem_mb=500,
        runtime=10,
    params:
        published={"copies": plan.copies, "links": plan.links},
    conda:
        "relgraph"
    message:
        "publishing the results"
    script:
        "../scripts/publish_results.py"
