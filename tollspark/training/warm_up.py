"""Compiling the learning kernels ahead of their use, by adapting a toy model."""

import numpy as np

from tollspark.core.settings import Method
from tollspark.model.mentions import Mentions
from tollspark.text.hashes import crc32, hash_texts
from tollspark.text.phrases import Phrases
from tollspark.training.profiles import plan_members, profile_of
from tollspark.training.sample import Sample, sample_order
from tollspark.training.validation import unvalidated
from tollspark.training.word_classifier import train_member, train_pooled
from tollspark.training.words import fit_target_model

_WORDS = ("bad", "plain", "good")


def warm_up() -> None:
    """Run every kernel once, which leaves its machine code on disk."""
    ranks, method, n_classes = np.arange(60) % len(_WORDS), Method(), len(_WORDS)
    source = Sample.of([f"the {_WORDS[rank]} thing {'x' * number}" for number, rank in enumerate(ranks)], ranks)
    hash_texts(source.texts, sample_order(source.keys, 0) ^ crc32(source.texts))
    profile = profile_of(source, n_classes)
    selection = plan_members({"toy": profile}, profile, method.selection, method.members, method.seed)
    pooled = train_pooled([source], n_classes, len(source), method.members)
    member = train_member([source], source, n_classes, method.members)
    Mentions.of(batch := source.batch(), Phrases([_WORDS]).find(batch.tokens, np.arange(len(source))))
    fit_target_model(source, pooled, "toy", [member], selection, unvalidated(method.transfer), method)


if __name__ == "__main__":
    warm_up()
