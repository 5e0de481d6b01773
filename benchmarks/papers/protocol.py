"""What the parts share: the papers' settings, and results that are computed only once."""

import json
import re
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import pandas as pd

from tollspark.config import load_config
from tollspark.core.settings import Method

PAPER_CONFIG = Path(__file__).resolve().parents[2] / "conf" / "paper.toml"
MSIDA_ALONE = ("toll.enabled=false", "members.combinations=false", "members.classifier=multinomial")

Unit = tuple[str, Callable[[], list[dict]]]
"""A named piece of work, which returns rows of results."""


def paper_method(*overrides: str) -> Method:
    return load_config(str(PAPER_CONFIG), overrides).method()


def run_missing(units: Iterable[Unit], folder: Path) -> None:
    """Save each unit's rows in a file of its own, so that an interrupted run carries on where it stopped."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, compute in units:
        path = folder / (re.sub(r"\W+", "-", name) + ".json")
        if not path.exists():
            start, partial = time.process_time(), path.with_suffix(".partial")
            partial.write_text(json.dumps(compute()))
            partial.replace(path)
            print(f"{folder.name}: {name}, {time.process_time() - start:.1f} s of CPU", file=sys.stderr, flush=True)


def saved_rows(folder: Path) -> pd.DataFrame:
    return pd.DataFrame([row for path in sorted(folder.glob("*.json")) for row in json.loads(path.read_text())])
