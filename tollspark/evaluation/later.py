"""A finished run against labels that arrived after it. No Spark."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from tollspark.core.errors import InputError
from tollspark.core.schemas import SUBJECT_COLUMNS
from tollspark.evaluation.baselines import baselines
from tollspark.evaluation.measures import OURS, Evaluation, Outcome
from tollspark.inputs.paths import ResolvedInput
from tollspark.labelling.labels import INFORMATIVE, Match, Post, match_labels, read_labels
from tollspark.labelling.scores import has_texts, named_rows, settings_of
from tollspark.learn.sample import Sample
from tollspark.learn.settings import Method
from tollspark.store.run import RunFolder
from tollspark.training.saved_models import Models

MAX_LABELS = 1_000_000
_COLUMNS = ["label_rank", "confidence", "status", "scored_by"]


def evaluate_run(run: RunFolder, inputs: Sequence[ResolvedInput]) -> Evaluation:
    """How a run's stored labels agree with those in `inputs`. Raises InputError if none can test it."""
    settings, with_texts = settings_of(run), has_texts(run)
    labels, posts = read_labels(inputs, settings, MAX_LABELS), named_rows(run, _COLUMNS + ["text"] * with_texts)
    matches, notes = match_labels(labels, posts, run.scale, settings)
    by_collection = _fair_test(matches, notes)
    if not by_collection:
        paths = ", ".join(one.spec.path for one in inputs)
        raise InputError(f"No label in {paths} can test run {run.id}. {' '.join(notes) or 'All are blank.'}")
    if not with_texts:
        notes.append("The run holds no texts, so there are no baselines.")

    evaluation, models = Evaluation(run.scale, groups=dict.fromkeys(by_collection, run.id), notes=notes), Models.of(run)
    method = Method.model_validate(
        {name: value for name, value in run.manifest.config.items() if name in Method.model_fields}
    )
    shares, summaries = run.rows("shares"), {row["collection"]: row for row in run.rows("summary")}
    for name, labelled in by_collection.items():
        truth, ranks = np.array([rank for _, rank in labelled]), {OURS: _column(labelled, "label_rank")}
        if with_texts:
            about = ([post.get(column) for post, _ in labelled] for column in SUBJECT_COLUMNS)
            subjects = settings.named_subjects.with_aliases(*about)
            sample = Sample.of([post["text"] for post, _ in labelled], truth, subjects=subjects)
            with threadpool_limits(1):
                ranks |= baselines(sample, models.pooled(run.manifest.models[name].pooled_id), method)
        own = [row for row in shares if row["collection"] == name]
        evaluation.outcomes[name] = Outcome.of(truth, ranks, _column(labelled, "confidence"), own, summaries[name])
    if any(len(labelled) < 0.9 * summaries[name]["n_posts"] for name, labelled in by_collection.items()):
        notes.append("Only part of the posts is labelled, so the true shares are themselves an estimate.")
    return evaluation


def _column(labelled: Sequence[tuple[Post, int]], name: str) -> np.ndarray:
    return np.array([post[name] for post, _ in labelled])


def _objection(match: Match) -> str | None:
    if match.post["scored_by"] == "given":
        return "the run was given them"
    if match.part == INFORMATIVE:
        return "`sample` chose their posts for being hard"
    return "their posts are in an unsupported language" if match.post["status"] == "unsupported_language" else None


def _fair_test(matches: Sequence[Match], notes: list[str]) -> dict[str, list[tuple[Post, int]]]:
    """Each collection's posts that can test the run, once each, with the label that most copies give."""
    left_out, votes, posts = Counter[str](), defaultdict[tuple[str, str], Counter[int]](Counter), {}
    for match in matches:
        if objection := _objection(match):
            left_out[objection] += 1
        else:
            key = match.post["collection"], match.post["id"]
            posts[key] = match.post
            votes[key][match.rank] += 1
    by_collection = defaultdict(list)
    for key, counts in sorted(votes.items()):
        (rank, most), *others = counts.most_common(2)
        if others and others[0][1] == most:
            left_out["they contradict each other"] += counts.total()
        else:
            by_collection[key[0]].append((posts[key], rank))
    notes += [f"{count:,} labels do not count, because {reason}." for reason, count in left_out.items()]
    return by_collection
