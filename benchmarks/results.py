"""results/TABLE.json: each row's measurements, with where and when they were made."""

import json
import time
from pathlib import Path
from typing import Any

Row = dict[str, Any]
FOLDER = Path(__file__).with_name("results")


def read(table: str) -> dict[str, Row]:
    path = FOLDER / f"{table}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def record(table: str, name: str, row: Row) -> None:
    """Replace one row, so that a table can be measured in parts."""
    import rlrun
    from rlrun.system.machine import cpu_allowance, processor

    source = {
        "machine": f"{cpu_allowance()} cores of {processor()}",
        "version": rlrun.__version__,
        "date": time.strftime("%Y-%m-%d"),
    }
    rows = read(table) | {name: row | {"source": source}}
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in rows.items())
    (FOLDER / f"{table}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(name, json.dumps(row), flush=True)
