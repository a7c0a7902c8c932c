"""The paper's open questions, as optional targets of the workflow."""
