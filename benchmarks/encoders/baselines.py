"""What a user would do instead: one classifier on the same vectors, or a ready-made sentiment model."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from benchmarks.corpora import SUITES
from benchmarks.encoders.common import cached_vectors, parser_for
from tollspark.core.settings import EncoderSettings
from tollspark.encoder.classifier import ClassifierSpec
from tollspark.encoder.runtime import EncoderSpec
from tollspark.training.encoder import Space

_SAMPLE_CHARACTERS, _THRESHOLD_POSTS = 100_000, 200


def pooled(sources: pd.DataFrame, targets: pd.DataFrame, spec: EncoderSpec, cache: str) -> pd.DataFrame:
    """Class-balanced logistic regression on standardised vectors."""
    vectors = cached_vectors(cache, spec, [*sources["text"], *targets["text"]])
    seen, unseen = np.split(Space.of(vectors[: len(sources)]).rows(vectors)[:, 1:], [len(sources)])
    model = LogisticRegression(class_weight="balanced", max_iter=200).fit(seen, sources["label"])
    return targets.assign(predicted=model.predict(unseen))


def ready_made(sources: pd.DataFrame, targets: pd.DataFrame, spec: ClassifierSpec, cache: str) -> pd.DataFrame:
    """Its score is cut at zero for two classes. Longer scales get thresholds from some source posts."""
    scale, scores = np.unique(sources["label"]), cached_vectors(cache, spec, list(targets["text"]))
    if len(scale) == 2:
        return targets.assign(predicted=scale[(scores[:, 0] > 0).astype(int)])
    some = sources.sample(frac=1, random_state=0).groupby("label").head(_THRESHOLD_POSTS // len(scale))
    model = LogisticRegression().fit(cached_vectors(cache, spec, list(some["text"])), some["label"])
    return targets.assign(predicted=model.predict(scores))


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--classifier", help="a sentiment model; it is slow, so it scores a sample of each target")
    arguments = parser.parse_args()
    encoder = EncoderSpec.of(EncoderSettings(model=arguments.model))
    for name in arguments.suites:
        suite = SUITES[name]
        folds = [
            (sources, pooled(sources, targets, encoder, arguments.cache))
            for sources, targets in suite.folds(arguments.data)
        ]
        rows = pd.concat([targets for _, targets in folds])
        print(f"{name}: pooled classifier {suite.figure(rows):.3f}", flush=True)
        if arguments.classifier:
            spec = ClassifierSpec.of(arguments.classifier, encoder.max_tokens)
            each = int(
                _SAMPLE_CHARACTERS / rows["text"].str.len().clip(upper=400).mean() / rows["collection"].nunique()
            )
            folds = [
                (sources, one.sample(frac=1, random_state=0).groupby("collection").head(each)) for sources, one in folds
            ]
            plain = pd.concat([targets for _, targets in folds])
            theirs = pd.concat([ready_made(*fold, spec, arguments.cache) for fold in folds])
            print(
                f"  on {len(plain)} posts: pooled {suite.figure(plain):.3f}, ready-made {suite.figure(theirs):.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
