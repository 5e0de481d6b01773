"""From a target's word model to one that an encoder and outside models take part in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from tollspark.learn.adaptation import MIN_POSTS
from tollspark.learn.algorithms.logistic import fit_logistic
from tollspark.learn.quantification import estimate_shares, offsets_for
from tollspark.learn.sample import Sample, UserLabels
from tollspark.learn.settings import Method
from tollspark.learn.views.dense_classifier import Embedded, fit_dense
from tollspark.learn.views.encoder import DenseAdaptation, DenseSources, adapt_dense
from tollspark.learn.views.external import Exported, ScoreTable, Verdict, judge, weigh_scores
from tollspark.learn.views.word_classifier import scaled_columns
from tollspark.learn.views.words import MIN_RANDOM_LABELS, calibrated
from tollspark.model.batch import OK, Batch
from tollspark.model.decisions import softmax
from tollspark.model.ensemble import ClassifierOpinion, Joint, TableOpinion, apply_head, places_of
from tollspark.model.linear import Linear, fold
from tollspark.model.pooled import Pooled
from tollspark.model.target import TargetModel
from tollspark.model.transfer import TransferParams
from tollspark.text.columns import ColumnIndex, column_counts
from tollspark.text.features import N_FEATURES, rows_of

_LESSON_PENALTY, _LABEL_PENALTY = 0.3, 1.0
_WORD_SHARES, _LESSON_FOLDS = 0.5, 3


@dataclass(frozen=True)
class Encoded:
    """The encoder's vectors of the posts, and what it learned from the sources."""

    spec: dict[str, Any]
    posts: Embedded
    sources: DenseSources
    params: TransferParams


@dataclass(frozen=True)
class Classified:
    name: str
    spec: dict[str, Any]
    scores: np.ndarray


@dataclass(frozen=True)
class Others:
    encoder: Encoded | None = None
    classifiers: Sequence[Classified] = ()
    tables: Sequence[ScoreTable] = ()
    exported: Sequence[Exported] = ()


class _Joining:
    """The posts that take part, and the model as each kind of member joins it."""

    def __init__(self, model: TargetModel, pooled: Pooled, posts: Sample, method: Method) -> None:
        self.model, self.pooled, self.method = model, pooled, method
        self.batch = batch = Batch(posts.texts, pa.array(posts.languages, pa.string()))
        languages = list(method.encoder.languages) if method.encoder.model else []
        foreign = batch.only_in(languages, pooled)
        self.used = np.flatnonzero((batch.against(pooled)[0] == OK) | foreign)
        self.keys, self.foreign, self.rows = (
            batch.keys[self.used],
            foreign[self.used],
            rows_of(batch.reading)[self.used],
        )
        self.words = model.log_odds(pooled, batch, self.used)
        self.known = np.append(model.user_ranks, np.nan)[places_of(self.keys, model.user_keys)]
        n_classes = len(pooled.class_mix)
        self.readings = np.zeros((len(self.used), 2 * n_classes))
        head, lesson = np.zeros((1, 2 * n_classes)), Linear.zero(n_classes)
        self.joint = Joint(None, head, 1.0, lesson, languages, [], [], self.keys[:0], self.readings[:0], -1.0)
        self.verdicts: list[Verdict] = []
        self.member_rows: list[dict[str, Any]] = []

    def log_odds(self) -> np.ndarray:
        return self.joint.combine(self.words, self.readings, self.keys, self.foreign)

    def add_exported(self, exported: Exported) -> None:
        """It is linear in the same features, so it folds into the word model: its part for this target's columns."""
        columns = column_counts(self.rows)[0]
        theirs, native = Linear(columns, exported.linear.weights_at(columns)), ~self.foreign
        log_odds = theirs.log_odds(self.rows[native])
        self.verdicts.append(judge(exported.name, self.rows[native], self.words[native], log_odds, self.method.toll))
        if share := self.verdicts[-1].weight:
            model = self.model
            own, self_trained = fold([(1 - share, model.own), (share, theirs)]), fold([(1 - share, model.self_trained)])
            self.model = replace(
                model, pooled_weight=(1 - share) * model.pooled_weight, own=own, self_trained=self_trained
            )
            self.words = self.model.log_odds(self.pooled, self.batch, self.used)

    def add_encoder(self, encoded: Encoded) -> None:
        dense, params, vectors = encoded.sources.pooled, encoded.params, encoded.posts.vectors[self.used]
        target, alone = Embedded(self.keys, self.keys[:0], vectors), dense.space.head(dense.weights)
        # The word model has nothing to say in another language, so the encoder stands in for it there.
        tempered = self.model.params.temperature
        words = np.where(self.foreign[:, None], apply_head(alone, vectors), self.words / tempered)
        known = None if np.isnan(self.known).all() else self.known
        found = adapt_dense(target, self.rows, words, encoded.sources, self.method, known)
        weights = params.members * found.weights
        weights[0] += 1 - params.members
        word_weight, log_odds = params.temperature * weights[0], found.outputs.calibrated(params)
        head = params.temperature * (params.members * found.ensemble + params.self_training * found.self_trained)
        correction = self._correction(dense.space.rows(vectors), log_odds)
        # Each sampled post keeps the log-odds of the target classifier that never saw it.
        own = log_odds - word_weight * found.outputs.pooled + dense.space.rows(vectors) @ correction
        self.readings = np.hstack([own, apply_head(alone, vectors)])
        heads = np.hstack([dense.space.head(head + correction), alone])
        self.joint = replace(self.joint, encoder=encoded.spec, head=heads, word_weight=word_weight / tempered)
        self.member_rows = _encoder_rows(found, weights, encoded.sources.selection.groups)

    def _correction(self, rows: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
        """Weights that move the encoder's classifier where given labels disagree with it."""
        labelled, n_classes = ~np.isnan(self.known), log_odds.shape[1]
        correction = np.zeros((rows.shape[1], n_classes), np.float32)
        if labelled.any():
            posterior = log_odds + offsets_for(log_odds, self.model.estimator.shares)
            truth = np.eye(n_classes)[self.known[labelled].astype(int)]
            correction[1:] = fit_dense(rows[labelled], truth, _LABEL_PENALTY, posterior[labelled])[1:]
        return correction

    def add_scores(self, classifiers: Sequence[Classified], tables: Sequence[ScoreTable]) -> None:
        """All are judged against the model without any of them, so that two bad ones cannot back each other."""
        anchor, heard, listed = self.log_odds(), [], []
        for one in classifiers:
            scores = one.scores[self.used].astype(np.float64)
            verdict, opinion = weigh_scores(one.name, self.rows, anchor, scores, self.method.toll)
            self.verdicts.append(verdict)
            if opinion:
                heard.append(ClassifierOpinion(opinion, one.spec))
                self.readings = np.column_stack([self.readings, scores])
        for table in tables:
            order = np.argsort(table.posts.keys)
            keys, values = table.posts.keys[order], table.scores[order]
            scores = np.append(values, np.nan)[places_of(self.keys, keys)]
            verdict, opinion = weigh_scores(table.name, self.rows, anchor, scores, self.method.toll)
            self.verdicts.append(verdict)
            if opinion:
                listed.append(TableOpinion(opinion, keys, values))
        self.joint = replace(self.joint, classifiers=heard, tables=listed)

    def teach(self, log_odds: np.ndarray) -> None:
        """Fit the word model to the joint probabilities, for the posts that only it will score."""
        lesson = self._lesson_from(np.ones(len(self.keys), bool), log_odds)
        self.model = replace(self.model, own=fold([(1, self.model.own), (1, lesson)]))
        self.joint = replace(self.joint, lesson=lesson)

    def taught_confidence(self, log_odds: np.ndarray) -> np.ndarray:
        """What `teach` would make it on posts outside the sample: each post's comes from a lesson without it."""
        self_trained, folds = self.words.copy(), np.arange(len(self.keys)) % _LESSON_FOLDS
        for held in (folds == number for number in range(_LESSON_FOLDS)):
            self_trained[held] += self._lesson_from(~held, log_odds).log_odds(self.rows[held])
        return self.model.prediction(self_trained, self.keys, np.full(len(self_trained), OK)).confidence

    def _lesson_from(self, posts: np.ndarray, log_odds: np.ndarray) -> Linear:
        listed = ~np.isnan(self.joint.table_scores(self.keys)).all(axis=1)
        heard, offsets = posts & ~self.foreign & (self.joint.reads | listed), self.model.probability_offsets
        if heard.sum() < MIN_POSTS:
            return Linear.zero(len(offsets))
        return _lesson(self.rows[heard], softmax(log_odds[heard] + offsets), self.words[heard] + offsets)


def join(
    model: TargetModel,
    pooled: Pooled,
    posts: Sample,
    n_drawn: int,
    others: Others,
    expected_mix: np.ndarray,
    method: Method,
    user_labels: UserLabels | None = None,
) -> TargetModel:
    """The first `n_drawn` posts are a random sample. The rest were labelled, or scored in a table."""
    state = _Joining(model, pooled, posts, method)
    drawn, budget = state.used < n_drawn, method.encoder.budget
    if not drawn.any():
        return model
    for exported in others.exported:
        state.add_exported(exported)
    if others.encoder:
        state.add_encoder(others.encoder)
        state.model = replace(state.model, params=_joint_policy(model.params, others.encoder.params))
    state.add_scores(others.classifiers, others.tables)

    log_odds, threshold = state.log_odds(), 1.0 if budget == 1 else -1.0
    if drawn.sum() >= MIN_POSTS:
        shares, error = model.estimator.shares, model.estimator.error
        if user_labels is None or user_labels.random.sum() < MIN_RANDOM_LABELS:
            # Any one view mistakes part of a topic for sentiment, and two views err differently.
            shares = estimate_shares(log_odds[drawn], expected_mix)
            shares += _WORD_SHARES * np.mean(~state.foreign[drawn]) * (model.estimator.shares - shares)
            error = np.full_like(error, state.model.params.share_error)
        state.model = calibrated(state.model, pooled, log_odds[drawn], state.keys[drawn], shares, error)
    if 0 < budget < 1 and state.joint.reads:
        threshold = float(np.quantile(state.taught_confidence(log_odds)[drawn], budget))
    state.teach(log_odds)

    order, joint = np.argsort(state.keys), state.joint
    if joint.reads:
        joint = replace(joint, keys=state.keys[order], readings=state.readings[order], doubt_threshold=threshold)
    warnings = {verdict.warning for verdict in state.verdicts if verdict.warning}
    if others.encoder and others.encoder.params.members == others.encoder.params.self_training == 0:
        warnings.add("encoder_did_not_help")
    rows = state.member_rows + [verdict.row() for verdict in state.verdicts]
    return replace(
        state.model,
        joint=joint if joint.reads or joint.tables else None,
        warnings=model.warnings + sorted(warnings),
        diagnostics=model.diagnostics | {"other_members": rows},
    )


def _joint_policy(words: TransferParams, joint: TransferParams) -> TransferParams:
    """The word model's amounts of transfer, with the trust that the joint model earned on held-out sources."""
    return replace(joint, members=words.members, self_training=words.self_training, gain=words.gain + joint.gain)


def _lesson(rows: sparse.csr_matrix, probabilities: np.ndarray, offsets: np.ndarray) -> Linear:
    columns, scales = scaled_columns(rows)
    design = ColumnIndex.of(columns, N_FEATURES).select(rows, scales)
    return Linear(columns, fit_logistic(design, probabilities, _LESSON_PENALTY, offsets) * scales[:, None])


def _encoder_rows(found: DenseAdaptation, weights: np.ndarray, groups: list[list[str]]) -> list[dict[str, Any]]:
    names = ["words", "encoder: pooled", *(f"encoder: {' + '.join(group)}" for group in groups)]
    columns = {"agreement": "agreement", "start_weight": "start", "toll_weight": "toll"}
    return [
        {"name": names[member], "final_weight": float(weight)}
        | {column: found.diagnostics[key][member] for column, key in columns.items() if key in found.diagnostics}
        for member, weight in enumerate(weights)
    ]
