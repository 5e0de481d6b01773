"""A run's saved models."""

import functools
from collections.abc import Callable, Collection

from tollspark.errors import require_readable
from tollspark.learn.model import TargetModel
from tollspark.learn.pooled import Pooled
from tollspark.store.bundles import unpack
from tollspark.store.manifest import ModelEntry
from tollspark.store.run import RunFolder
from tollspark.text.features import FEATURE_VERSION


class Models:
    """Opens models by id, keeping those in recent use."""

    def __init__(self, read: Callable[[str], bytes], keep: int = 256, merged: Collection[str] = ()) -> None:
        """The models named in `merged` are opened as one matrix each."""
        self._merged = {model_id: functools.cache(functools.partial(self._merge, model_id)) for model_id in merged}
        self.target = functools.lru_cache(keep)(lambda id_: unpack(read(id_), TargetModel, f"models/{id_}.npz"))
        self.pooled = functools.lru_cache(8)(lambda id_: unpack(read(id_), Pooled, f"models/{id_}.npz"))

    @classmethod
    def of(cls, run: RunFolder) -> "Models":
        return cls(run.read_model, keep=2)

    def open(self, model_id: str) -> tuple[TargetModel, Pooled]:
        if model_id in self._merged:
            return self._merged[model_id]()
        model = self.target(model_id)
        return model, self.pooled(model.pooled_id)

    def _merge(self, model_id: str) -> tuple[TargetModel, Pooled]:
        model = self.target(model_id)
        return model.in_one_matrix(self.pooled(model.pooled_id))


def require_same_features(run: RunFolder) -> None:
    require_readable(run.manifest.feature_version, FEATURE_VERSION, f"The feature space of {run.folder}")


def copy_model(entry: ModelEntry, read: Callable[[str], bytes], run: RunFolder) -> None:
    """Put a model and its pooled classifier in a run, so that the run needs nothing outside it."""
    for model_id in (entry.model_id, entry.pooled_id):
        if run.files.info(run.model_path(model_id)) is None:
            run.files.write(run.model_path(model_id), read(model_id))
