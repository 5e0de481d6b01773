"""The schema of each table of a run."""

import pyarrow as pa

_TEXT, _COUNT, _NUMBER = pa.string(), pa.int64(), pa.float64()
_SHARES = {"n_posts": _COUNT, "share_counted": _NUMBER, "share": _NUMBER, "low": _NUMBER, "high": _NUMBER}


def schemas(label: pa.DataType) -> dict[str, pa.Schema]:
    """`label` is the type of the scale's values. Every table starts with `run_id` and `collection`."""
    labelled = {"label": label, "label_rank": pa.int32()}
    columns: dict[str, dict[str, pa.DataType]] = {
        "scores": {
            "id": _TEXT,
            "source_id": _TEXT,
            **labelled,
            "score": pa.float32(),
            "probabilities": pa.list_(pa.float32()),
            "confidence": pa.float32(),
            "status": _TEXT,
            "scored_by": _TEXT,
            "model_id": _TEXT,
            "created_at": pa.timestamp("us", "UTC"),
            "lang": _TEXT,
            "text_key": pa.int64(),
            "text": _TEXT,
        },
        "shares": labelled | _SHARES,
        "trends": {"day": pa.date32(), **labelled, **_SHARES},
        "summary": {
            "status": _TEXT,
            "error": _TEXT,
            "scored_in": _TEXT,
            "n_posts": _COUNT,
            "n_unsupported_language": _COUNT,
            "n_no_known_words": _COUNT,
            "n_given_labels": _COUNT,
            "newest_post": pa.timestamp("us", "UTC"),
            "net_sentiment": _NUMBER,
            "share_change": _NUMBER,
            "expected_accuracy": _NUMBER,
            "warnings": pa.list_(_TEXT),
            "model_id": _TEXT,
            "model_status": _TEXT,
            "model_since": _TEXT,
            "refit_reason": _TEXT,
            "labels_changed": _COUNT,
            "top_similarity": _NUMBER,
            "transfer_members": _NUMBER,
            "transfer_self_training": _NUMBER,
            "held_out_sources": _COUNT,
            "held_out_gain": _NUMBER,
        },
        "rejects": {"role": _TEXT, "file": _TEXT, "position": _TEXT, "reason": _TEXT, "raw": _TEXT},
        "diagnostics/similarities": {
            "source": _TEXT,
            "similarity": _NUMBER,
            "chosen_order": pa.int32(),
            "complementarity": _NUMBER,
            "filled": pa.bool_(),
        },
        "diagnostics/members": {
            "member": pa.int32(),
            "name": _TEXT,
            "sources": pa.list_(_TEXT),
            "pivots": pa.list_(_TEXT),
            "agreement": _NUMBER,
            "start_weight": _NUMBER,
            "toll_weight": _NUMBER,
            "final_weight": _NUMBER,
        },
        "diagnostics/rounds": {"round": pa.int32(), "added": pa.list_(_COUNT), "weights": pa.list_(_NUMBER)},
    }
    return {name: pa.schema({"run_id": _TEXT, "collection": _TEXT} | own) for name, own in columns.items()}
