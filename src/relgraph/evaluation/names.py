"""The tables that every run writes."""

TABLES = (
    "detection",
    "detection-by-seed",
    "differences",
    "attacks",
    "false-alarms",
    "adaptive",
    "degree-shifts",
    "cost",
)
