"""Whether fine-tuning the encoder on some source posts beats a classifier on its frozen vectors."""

import time
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

from benchmarks.corpora import SUITES
from benchmarks.encoders.common import cached_vectors, parser_for
from tollspark.encoder.reading import BatchTokenizer
from tollspark.encoder.runtime import EncoderSpec, load_with_torch
from tollspark.encoder.settings import EncoderSettings
from tollspark.learn.views.dense_classifier import Embedded, train_dense_pooled
from tollspark.model.views.encoder import apply_head

_BATCH_TOKENS, _RATE = 400, 5e-5


def fine_tuned(
    spec: EncoderSpec, head: np.ndarray, texts: list[str], labels: np.ndarray, unseen: list[str]
) -> np.ndarray:
    """One pass over the texts, starting from the frozen model's classifier. Returns log-odds for `unseen`."""
    import torch

    folder, fixed = spec.checkpoint.folder(), torch.tensor(head, dtype=torch.float32)
    model, reader = load_with_torch("AutoModel", folder, "cpu", False), BatchTokenizer(folder, spec.max_tokens)
    model.encoder.layer = model.encoder.layer[: max(spec.layers)]
    model.embeddings.requires_grad_(False)

    def log_odds(ids: np.ndarray) -> Any:
        states = model(input_ids=torch.from_numpy(ids), output_hidden_states=True).hidden_states
        return fixed[0] + torch.cat([states[layer].mean(dim=1) for layer in spec.layers], dim=1) @ fixed[1:]

    batches, prior = list(reader.batches(texts, _BATCH_TOKENS)), torch.tensor(np.log(np.bincount(labels))).float()
    optimiser = torch.optim.AdamW(model.encoder.parameters(), _RATE, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, _RATE, len(batches), pct_start=0.1, anneal_strategy="linear"
    )
    for number in np.random.default_rng(0).permutation(len(batches)):
        places, ids = batches[number]
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(
            log_odds(ids) + prior, torch.from_numpy(labels[places]), reduction="sum"
        ).backward()
        optimiser.step()
        schedule.step()
    found = np.zeros((len(unseen), head.shape[1]))
    with torch.inference_mode():
        for places, ids in reader.batches(unseen, _BATCH_TOKENS):
            found[places] = log_odds(ids).numpy()
    return found


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--train", type=int, default=2000, help="source posts to fine-tune on")
    parser.add_argument("--test", type=int, default=1500, help="target posts to measure on")
    arguments = parser.parse_args()
    spec = EncoderSpec.of(EncoderSettings(model=arguments.model))
    for name in arguments.suites:
        sources, targets = (part.sample(frac=1, random_state=0) for part in next(SUITES[name].folds(arguments.data)))
        targets, scale = targets.head(arguments.test), pd.Index(np.unique(sources["label"]))
        texts, unseen, labels = list(sources["text"]), list(targets["text"]), scale.get_indexer(sources["label"])
        vectors, unseen_vectors = np.split(cached_vectors(arguments.cache, spec, texts + unseen), [len(texts)])
        pooled = train_dense_pooled([Embedded(labels, labels, vectors)], len(scale))
        head, start = pooled.space.head(pooled.weights), time.process_time()
        tuned = fine_tuned(spec, head, texts[: arguments.train], labels[: arguments.train], unseen)
        for kind, log_odds in (("frozen", apply_head(head, unseen_vectors)), ("fine-tuned", tuned)):
            figure = f1_score(targets["label"], scale[log_odds.argmax(axis=1)], average="macro")
            print(f"{name}: {kind} macro-F1 {figure:.3f}")
        print(f"{name}: fine-tuning and its scoring took {time.process_time() - start:.0f} CPU seconds")


if __name__ == "__main__":
    main()
