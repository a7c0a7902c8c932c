"""What a drawn input can be. It is free of torch, for the plan and the detectors' jobs."""

from relgraph.storage.header import Format

DRAWN_SET = Format("drawn-set", 1)
FAMILIES = {
    "gradient": 3.0,
    "sturdy": 2.0,
    "low-frequency": 1.5,
    "sparse": 1.0,
    "patch": 1.5,
    "transfer": 1.5,
    "score-based": 1.0,
}
"""Named as the benchmark's, with their relative chances. The column `family` counts them from 1."""
HARMLESS = 0
FOR_FITTING, FOR_TESTING = (3, 2), (1, 1)
"""How many harmless changes an image gets, and how many threats."""
