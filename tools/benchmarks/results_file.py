"""JSON files of results, which several runs of a tool can add to."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

SPEED_FILE = "speed.json"
ACCURACY_FILE = "accuracy.json"


def update_results(path: Path, entries: Mapping[str, Any]) -> dict[str, Any]:
    """Adds `entries` to the JSON object in `path`, replacing those with the same keys, and returns the whole object."""
    results = (json.loads(path.read_text()) if path.exists() else {}) | dict(entries)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(results, indent=1) + "\n")
    return results
