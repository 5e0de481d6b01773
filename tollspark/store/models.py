"""Opening a run's saved models."""

import functools
from collections.abc import Callable, Collection, Iterable
from typing import Any

from tollspark.core.errors import InputError, require_readable
from tollspark.encoder.checkpoint import TunedWeights, checked, id_of
from tollspark.model.linear import Pooled
from tollspark.model.predictor import Predictor, TargetModel
from tollspark.model.themes import Themes
from tollspark.model.views import view_class
from tollspark.store.codec import is_whole, unpack
from tollspark.store.run import ModelEntry, RunFolder
from tollspark.text.features import FEATURE_VERSION


class Models:
    """Opens models by id, keeping those in recent use. `read` gives a model's bytes.

    `target(id)` is a TargetModel, `pooled(id)` a pooled classifier, and `themes(id)` a target's Themes.
    """

    def __init__(self, read: Callable[[str], bytes], keep: int = 256, merged: Collection[str] = ()) -> None:
        """The models named in `merged` are opened as one matrix each."""
        self._merged = {one: functools.cache(functools.partial(self._predictor, one, True)) for one in merged}
        self.target = functools.lru_cache(keep)(lambda model_id: _open(read, model_id, TargetModel).with_files(read))
        self.pooled = functools.lru_cache(8)(lambda model_id: _open(read, model_id, Pooled))
        self.themes = functools.lru_cache(keep)(lambda one: unpack(read(one), Themes, f"models/{one}.npz"))

    @classmethod
    def of(cls, run: RunFolder) -> "Models":
        """A run's models, for a caller that goes through them one at a time."""
        return cls(run.read_model, keep=2)

    def open(self, model_id: str) -> Predictor:
        """The predictor of a target's model, or of the fallback."""
        return self._merged[model_id]() if model_id in self._merged else self._predictor(model_id, False)

    def _predictor(self, model_id: str, merged: bool) -> Predictor:
        model = self.target(model_id)
        return Predictor(model, self.pooled(model.pooled_id), merged)


def _open(read: Callable[[str], bytes], model_id: str, kind: type[Any]) -> Any:
    model = unpack(read(model_id), kind, f"models/{model_id}.npz", view_class)
    require_readable(model.feature_version, FEATURE_VERSION, f"The feature space of models/{model_id}.npz")
    return model


def predictor_of(model: TargetModel, pooled: Pooled, weights: TunedWeights | None) -> Predictor:
    """The predictor of a model that is still in the cache, from the values of its ModelRefs."""
    return Predictor(model.with_files(weights.read) if weights else model, pooled)


def copy_models(
    models: Iterable[tuple[ModelEntry, Callable[[str], bytes]]], run: RunFolder, earlier: RunFolder | None
) -> None:
    """Put every file of these models, each with the function that reads them, in a run that follows `earlier`."""
    for model_id, (entry, read) in {one: model for model in models for one in model[0].file_ids}.items():
        content = checked(read(model_id), model_id) if model_id == entry.tuned_id else read(model_id)
        run.write_model(model_id, content, earlier)


def has_whole_model(run: RunFolder, entry: ModelEntry) -> bool:
    """Whether the run holds every file of this model, undamaged."""
    return all(_is_whole(run, model_id) for model_id in entry.file_ids)


@functools.lru_cache(8)
def _is_whole(run: RunFolder, model_id: str) -> bool:
    try:
        return is_whole(content := run.read_model(model_id)) or id_of(content) == model_id
    except InputError:
        return False
