"""The peer of a whole job: one scikit-learn model on word and character n-grams. Takes SOURCES TARGETS OUTPUT."""

import sys

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union

if __name__ == "__main__":
    sources, targets = pd.read_parquet(sys.argv[1]), pd.read_parquet(sys.argv[2])
    features = make_union(
        TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True, dtype=np.float32),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), min_df=2, sublinear_tf=True, dtype=np.float32),
    )
    model = make_pipeline(features, LogisticRegression(class_weight="balanced", tol=1e-3))
    targets["predicted"] = model.fit(sources["text"], sources["label"]).predict(targets["text"])
    targets.to_parquet(sys.argv[3])
