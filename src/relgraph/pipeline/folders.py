"""Where a run's files lie, from the working folder."""

from pathlib import Path

RESULTS = Path("results")
STORE = RESULTS / "store"
LOGS = RESULTS / "logs"
BY_CONFIG = RESULTS / "by-config"
