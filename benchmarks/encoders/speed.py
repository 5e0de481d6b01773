"""The encoder's speed beside plain sentence-transformers on one core, and what each one's vectors are worth.

python -m benchmarks.encoders.speed DATA_FOLDER [--model NAME] [--posts N]
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score
from sklearn.model_selection import GroupKFold
from threadpoolctl import threadpool_limits

from benchmarks.corpora import tweets
from tollspark.core.settings import EncoderSettings
from tollspark.encoder.runtime import EncoderSpec
from tollspark.model.views import apply_head
from tollspark.training.encoder import Embedded, train_dense_pooled

_ROUNDS = 5


def held_out_f1(vectors: np.ndarray, posts: pd.DataFrame) -> float:
    """Of a pooled classifier, on collections that it did not see."""
    labels = posts["label"].to_numpy(int) + 1
    predicted = np.zeros_like(labels)
    for seen, held in GroupKFold(10).split(vectors, groups=posts["collection"]):
        pooled = train_dense_pooled([Embedded(seen, labels[seen], vectors[seen])], 3)
        predicted[held] = apply_head(pooled.space.head(pooled.weights), vectors[held]).argmax(axis=1)
    return float(f1_score(labels, predicted, average="macro"))


def readers(model: str) -> dict[str, Callable[[list[str]], np.ndarray]]:
    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(1)
    fast, full = (EncoderSpec.of(EncoderSettings(model=model, precision=kind)) for kind in ("fast", "full"))
    plain = SentenceTransformer(str(fast.checkpoint.folder()), device="cpu")
    return {"sentence-transformers": plain.encode, "precision=full": full.read, "default": fast.read}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--model", default="intfloat/e5-small-v2")
    parser.add_argument("--posts", type=int, default=2000)
    arguments = parser.parse_args()
    posts = tweets(arguments.data).drop_duplicates("text").sample(arguments.posts, random_state=0)
    contenders = readers(arguments.model)
    seconds, vectors = dict.fromkeys(contenders, 0.0), {name: [] for name in contenders}
    with threadpool_limits(1):
        for read in contenders.values():
            read(["to load the model"])
        # They take turns, so that other load on the machine falls on all alike.
        for part in np.array_split(posts["text"].to_numpy(object), _ROUNDS):
            for name, read in contenders.items():
                start = time.process_time()
                vectors[name].append(read(part.tolist()))
                seconds[name] += time.process_time() - start
        for name, spent in seconds.items():
            ratio, f1 = seconds["sentence-transformers"] / spent, held_out_f1(np.concatenate(vectors[name]), posts)
            print(f"{name}: {len(posts) / spent:.0f} posts per CPU second, {ratio:.1f}x, macro-F1 {f1:.3f}")


if __name__ == "__main__":
    main()
