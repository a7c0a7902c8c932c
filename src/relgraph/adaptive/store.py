"""The results of an adaptive attack: a row per image, beside the unaware attack's."""

from relgraph.storage.header import Format

ADAPTIVE_SET = Format("adaptive-set", 1)
