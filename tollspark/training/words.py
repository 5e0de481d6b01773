"""From a target's word classifiers to one adapted, folded and calibrated model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tollspark.core.settings import METHOD_VERSION, Method
from tollspark.model.batch import OK, Batch
from tollspark.model.decisions import centred
from tollspark.model.linear import Linear, Pooled, fold
from tollspark.model.predictor import Predictor, Standing, TargetModel
from tollspark.model.shares import MIN_RANDOM_ANSWERS, Anchor, ShareEstimator, estimate_shares
from tollspark.model.trust import TransferParams, Trust
from tollspark.text.features import term_names
from tollspark.training.adaptation import MIN_POSTS, Adaptation, adapt_members, starting_weights
from tollspark.training.answers import joined, member_factors, taught_language
from tollspark.training.calibration import calibrated, calibrated_on, learn_from_labels
from tollspark.training.profiles import Selection, similarity_words
from tollspark.training.sample import Answers, Collection, Sample
from tollspark.training.search_terms import names_of
from tollspark.training.word_classifier import Member, class_mix, scaled_rows

_POOLED_WEIGHT = 0.6

_LOW_SIMILARITY, _MIN_KNOWN_WORDS = 0.15, 0.5
_SHOWN_PIVOTS = 20


@dataclass(frozen=True)
class WordAdaptation:
    """An adaptation, and its target classifiers over the whole feature space."""

    found: Adaptation
    self_trained: Linear


def adapt_words(
    target: Collection,
    pooled: Pooled,
    members: Sequence[Linear],
    similarities: Sequence[float],
    method: Method,
    known: np.ndarray | None = None,
    sizes: np.ndarray | None = None,
) -> WordAdaptation:
    """Adapt with the pooled classifier as the first member. `known` (u,) holds the user's label ranks, or NaN."""
    nothing = Linear.zero(1, len(pooled.class_mix))
    if not method.transfer.adapt or len(target) < MIN_POSTS:
        alone = np.array([centred(pooled.linear.log_odds(target.rows))] * (len(members) + 1))
        return WordAdaptation(Adaptation.none(alone, np.eye(len(alone))[0]), nothing)

    rows = target.rows
    log_odds = centred(np.array([model.log_odds(rows) for model in (pooled.linear, *members)]))
    anchored, own = method.members.pooled, scaled_rows(rows)
    start = starting_weights([_POOLED_WEIGHT * anchored], similarities if anchored else [1] * len(members))
    found = adapt_members(log_odds, start, rows, own.rows, target.keys, method, known, sizes)
    return WordAdaptation(found, nothing if found.self_trained is None else own.linear(found.self_trained))


def fit_target_model(
    sample: Sample,
    pooled: Pooled,
    pooled_id: str,
    members: Sequence[Member],
    selection: Selection,
    params: TransferParams,
    method: Method,
    user_labels: Answers | None = None,
    name: str = "",
    llm_answers: Answers | None = None,
) -> TargetModel:
    """The word model of the target `name`, given its sample, its trained members and how much to transfer."""
    names = names_of(name, sample, pooled) if method.members.neutralise_search_terms else ""
    answers = joined(user_labels, llm_answers, len(pooled.class_mix))
    languages, vocabulary = taught_language(sample, answers, pooled)
    whole, reading = sample.batch().masking(names), pooled.knowing(languages, vocabulary)
    sampled = sample.take(whole.against(reading)[0] == OK)
    usable, known = _with_labelled(sampled, answers)
    similarity, n_classes = max(selection.real_similarities, default=0), len(pooled.class_mix)
    trust = Trust.at(similarity, selection.closeness, params.sources_alike, n_classes)
    params = params.near(selection.closeness)
    target = usable.collection(names)
    linears = [member.linear for member in members]
    adaptation = adapt_words(
        target, pooled, linears, selection.member_similarities, method, known, _sizes(answers, n_classes)
    )
    weights = _weights(adaptation, target, [pooled.linear, *linears], params, known)
    model = replace(pooled_model(pooled, pooled_id, params, method, trust), **_folded(adaptation, linears, weights))
    model = replace(model, names=names, languages=languages or None, vocabulary=vocabulary)
    if user_labels:
        people = _standing(user_labels)
        model = replace(model, user_keys=people.keys, user_ranks=people.ranks)
    model = replace(model, answers=_standing(llm_answers)) if llm_answers else model

    batch = Batch(usable.texts, subjects=usable.subjects_and_rivals).masking(names)
    if len(usable):
        log_odds = Predictor(model, pooled).words.log_odds(batch, np.arange(len(usable)))
        is_stated = answers is not None and answers.shares is not None
        own = calibrated_on(np.arange(n_sampled := len(sampled) or len(usable)), known, is_stated)
        anchor = Anchor(
            estimate_shares(log_odds[own], selection.expected_mix, params.share_bias), model.estimator.error
        )
        if answers is not None and known is not None:
            model, anchor = learn_from_labels(model, target, log_odds, known, answers, anchor, n_sampled)
        if len(own) >= MIN_POSTS:
            log_odds = Predictor(model, pooled).unaided(batch, own)
            model = calibrated(model, pooled, log_odds, anchor)

    terms = iter(term_names(usable.head(4000).texts, _shown_pivots(members)))
    pivots = [[term for _ in member.pivots[:_SHOWN_PIVOTS] if (term := next(terms))] for member in members]
    known_words = whole.known_word_share(reading)
    diagnostics = adaptation.found.diagnostics | {
        "weights": (weights[:-1] / max(weights[:-1].sum(), 1e-9)).tolist(),
        "pivots": pivots,
        "known_word_share": known_words,
        "selection": selection.describe(),
    }
    warnings = {
        "no_similar_source": len(usable) >= MIN_POSTS and max(selection.similarities.values()) < _LOW_SIMILARITY,
        "mostly_unknown_words": known_words < _MIN_KNOWN_WORDS,
        "not_validated": params.n_held_out == 0,
        "adaptation_did_not_help": method.transfer.adapt and params.members == params.self_training == 0,
        "member_disagrees": min(adaptation.found.diagnostics.get("agreement", [1])) < 0.1,
    }
    codes = [code for code, applies in warnings.items() if applies]
    return replace(model, adapted_on=similarity_words(sample), warnings=codes, diagnostics=diagnostics)


def pooled_model(
    pooled: Pooled, pooled_id: str, params: TransferParams, method: Method, trust: Trust | None = None
) -> TargetModel:
    """The pooled classifier alone, for posts that nothing was adapted to. Without `trust`, no source is near them."""
    n_classes, mix, nothing = len(pooled.class_mix), pooled.class_mix, np.zeros(0, np.int64)
    trust = trust or Trust.at(0, 0, params.sources_alike, n_classes)
    error = np.full(n_classes, max(params.share_error, trust.share_error))
    return TargetModel(
        pooled_id=pooled_id,
        pooled_weight=params.temperature,
        own=Linear.zero(n_classes),
        self_trained=Linear.zero(1, n_classes),
        label_offsets=np.zeros(n_classes),
        probability_offsets=np.log(mix),
        most_probable=method.labels.decision == "most_probable",
        estimator=ShareEstimator(mix, mix, error),
        params=params,
        user_keys=nothing,
        user_ranks=nothing,
        adapted_on=None,
        warnings=[],
        diagnostics={},
        feature_version=pooled.feature_version,
        method_version=METHOD_VERSION,
        trust=trust,
    )


def _with_labelled(usable: Sample, user_labels: Answers | None) -> tuple[Sample, np.ndarray | None]:
    """These posts, then the labelled ones that they lack; and each post's given rank or NaN."""
    if user_labels is None:
        return usable, None
    missing = user_labels.posts.take(~np.isin(user_labels.posts.keys, usable.keys))
    usable = Sample.joined([usable, missing])
    ranks = dict(zip(user_labels.posts.keys.tolist(), user_labels.posts.labels.tolist(), strict=True))
    return usable, np.array([ranks.get(key, np.nan) for key in usable.keys.tolist()])


def _standing(answers: Answers) -> Standing:
    order = np.argsort(answers.posts.keys)
    return Standing(answers.posts.keys[order], answers.posts.labels[order])


def _sizes(answers: Answers | None, n_classes: int) -> np.ndarray | None:
    """The class sizes for TOLL, if enough answers were drawn at random."""
    drawn = answers.posts.labels[np.asarray(answers.random)] if answers else np.zeros(0, int)
    return class_mix(np.bincount(drawn, minlength=n_classes)) if len(drawn) >= MIN_RANDOM_ANSWERS else None


def _weights(
    adaptation: WordAdaptation,
    target: Collection,
    members: Sequence[Linear],
    params: TransferParams,
    known: np.ndarray | None,
) -> np.ndarray:
    """The weight of each member, and last of the target classifier: as `params` asks, and then as the answers show."""
    weights = params.temperature * np.append(adaptation.found.mixed_weights(params), params.self_training)
    if known is None or not (answered := ~np.isnan(known)).any():
        return weights
    parts = [member.log_odds(target.rows[answered]) for member in members]
    parts.append(adaptation.found.outputs.self_trained[answered])
    return weights * member_factors(weights[:, None, None] * np.array(parts), known[answered].astype(int))


def _folded(adaptation: WordAdaptation, members: Sequence[Linear], weights: np.ndarray) -> dict:
    """The model's fields for these weights of the pooled classifier, the other members and the target classifier."""
    n_classes = adaptation.self_trained.weights.shape[-1]
    parts = [(weight, member) for weight, member in zip(weights[1:-1], members, strict=True) if weight]
    return {
        "pooled_weight": float(weights[0]),
        "own": fold([(1, Linear.zero(n_classes)), *parts]),
        "self_trained": fold([(weights[-1], adaptation.self_trained)]) if weights[-1] else Linear.zero(1, n_classes),
    }


def _shown_pivots(members: Sequence[Member]) -> np.ndarray:
    return np.concatenate([np.zeros(0, np.int32), *(member.pivots[:_SHOWN_PIVOTS] for member in members)])
