"""Bringing a stored value of an earlier format version up to the next."""

from collections.abc import Callable
from typing import Any

import numpy as np

Document = dict[str, Any]
Arrays = dict[str, np.ndarray]


def _joint_to_views(model: Document, arrays: Arrays) -> None:
    """Version 1 kept the encoder and all outside models in one `joint`, with their outputs side by side."""
    if (joint := model.pop("joint")) is None:
        return
    readings, width, views = arrays[joint["readings"]], arrays[joint["head"]].shape[1], list[Document]()

    def added(values: np.ndarray) -> str:
        arrays[name := f"migrated.{len(arrays)}"] = values
        return name

    def external(kind: str, opinion: Document, keys: str, scores: str) -> Document:
        return {"kind": kind, "weight": opinion["weight"], "quantiles": opinion, "keys": keys, "scores": scores}

    if joint["encoder"]:
        own = {name: joint[name] for name in ("head", "word_weight", "keys")}
        views.append(own | {"kind": "encoder", "spec": joint["encoder"], "outputs": added(readings[:, :width])})
    for column, one in enumerate(joint["classifiers"], width):
        scores = added(readings[:, column])
        views.append(external("classifier", one["opinion"], joint["keys"], scores) | {"spec": one["spec"]})
    views += [external("table", one["opinion"], one["keys"], one["scores"]) for one in joint["tables"]]
    model["ensemble"] = joint | {"views": views, "distilled": joint["lesson"]}


MIGRATIONS: dict[tuple[str, int], Callable[[Document, Arrays], None]] = {("targetmodel", 1): _joint_to_views}
"""By stored name and the version that each starts from. They change the document in place."""
