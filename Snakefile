include: "workflow/Snakefile"


# An include does not bring its default target along.
workflow.default_target = "all"
