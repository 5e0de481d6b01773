"""Hugging Face sequence classifiers as outside members."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import logsumexp

from tollspark.core.errors import InputError
from tollspark.core.settings import Settings
from tollspark.encoder.checkpoint import Checkpoint, find_checkpoint, read_config, require_extra
from tollspark.encoder.runtime import (
    READING_VERSION,
    BatchTokenizer,
    batch_tokens,
    best_device,
    load_with_torch,
    token_limit,
)

_SENTIMENTS = {"negative": -1, "neg": -1, "neutral": 0, "neu": 0, "positive": 1, "pos": 1}


def valence_of(label: str) -> float | None:
    """Give a number that orders labels such as `very negative`, `4 stars` and `LABEL_2`, or None for others."""
    plain = label.strip().lower().replace("_", " ")
    if found := re.fullmatch(r"(?:label )?([-+]?\d+)(?: stars?)?", plain):
        return float(found[1])
    sentiment = _SENTIMENTS.get(plain.removeprefix("very "))
    return None if sentiment is None else sentiment * (1.0 + plain.startswith("very "))


class ClassifierSpec(Settings):
    """All that a classifier's score depends on, apart from the text. `valences` has one number per output."""

    checkpoint: Checkpoint
    valences: tuple[float, ...]
    max_tokens: int

    @classmethod
    def of(cls, name: str, max_tokens: int) -> "ClassifierSpec":
        """Describe a classifier from its folder or hub name. Labels that have no order raise InputError."""
        checkpoint = find_checkpoint(name)
        config = read_config(checkpoint.folder())
        if not any("ForSequenceClassification" in kind for kind in config.get("architectures") or ()):
            raise InputError(f"{name} in outside.classifiers is not a sequence classifier. Try it as encoder.model.")
        named = config.get("id2label") or {"0": "0", "1": "1"}
        labels = [str(named[place]) for place in sorted(named, key=int)]
        valences = [valence for label in labels if (valence := valence_of(label)) is not None]
        if len(labels) > 1 and len(set(valences)) < len(labels):
            raise InputError(
                f"The labels of {name} ({', '.join(labels[:10])}) are not sentiments, stars or numbers, so they have "
                "no order. Choose a sentiment classifier, or score the posts yourself for outside.tables."
            )
        return cls(checkpoint=checkpoint, valences=tuple(valences), max_tokens=token_limit(config, max_tokens))

    @property
    def identity(self) -> str:
        """The key under which this classifier's scores are cached, wherever its files lie."""
        return f"{READING_VERSION} {self.checkpoint.digest} classifier {self.max_tokens}"

    def read(self, texts: Sequence[str]) -> np.ndarray:
        """Score texts, as (texts, 1) in 16 bits. The score rises with the sentiment."""
        import torch

        tokenizer, model = _load(self)
        scores = np.zeros((len(texts), 1), np.float16)
        for places, ids in tokenizer.batches(texts, batch_tokens(model.device.type)):
            with torch.inference_mode():
                logits = model(input_ids=torch.from_numpy(ids).to(model.device)).logits.double().cpu().numpy()
            scores[places, 0] = self._score(logits)
        return scores

    def _score(self, logits: np.ndarray) -> np.ndarray:
        """The logit of the expected valence, which still tells posts apart where probabilities round to 1."""
        if logits.shape[1] == 1:
            return logits[:, 0]
        heights = (np.array(self.valences) - min(self.valences)) / np.ptp(self.valences)
        return logsumexp(logits, axis=1, b=heights) - logsumexp(logits, axis=1, b=1 - heights)


@functools.lru_cache(4)
def _load(spec: ClassifierSpec) -> tuple[BatchTokenizer, Any]:
    require_extra()
    folder = spec.checkpoint.folder()
    model = load_with_torch("AutoModelForSequenceClassification", folder, best_device(), half_precision=False)
    return BatchTokenizer(folder, spec.max_tokens), model
