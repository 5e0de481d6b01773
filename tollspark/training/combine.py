"""From a target's word model to one that other views take part in, and that has learned from them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tollspark.core.settings import Method
from tollspark.model.batch import OK
from tollspark.model.decisions import softmax
from tollspark.model.linear import Linear, Pooled, fold
from tollspark.model.predictor import Combined, Predictor, TargetModel
from tollspark.model.shares import Anchor, estimate_shares
from tollspark.model.views import WORDS, EncoderView, Ensemble
from tollspark.text.features import rows_of
from tollspark.training.adaptation import MIN_POSTS, TargetPosts, ViewFit
from tollspark.training.calibration import calibrated, calibrated_on
from tollspark.training.encoder import MUCH_FOREIGN, EncoderTrainer
from tollspark.training.outside import Exported, fit_exported, fit_scores
from tollspark.training.profiles import Selection
from tollspark.training.sample import Answers, Sample
from tollspark.training.word_classifier import fit_correction

_DISTILLING_PENALTY, _DISTILLING_FOLDS = 0.3, 3
_WORD_SHARES = 0.5


def combine_views(
    model: TargetModel,
    pooled: Pooled,
    exported: Sequence[Exported],
    encoder: EncoderTrainer | None,
    answers: Sequence[Answers],
    posts: Sample,
    n_drawn: int,
    selection: Selection,
    method: Method,
    languages: Sequence[str] = (),
) -> TargetModel:
    """Fit each view in turn, calibrate the whole, and distil it into the word `model`.

    The first `n_drawn` posts are a random sample. The rest were labelled, or scored in a table. The views read
    `languages` beyond the sources'.
    """
    target = _readable(posts, model, pooled, languages)
    if not (drawn := target.used < n_drawn).any():
        return model
    ensemble, fits = Ensemble([], Linear.zero(len(pooled.class_mix)), list(languages)), list[ViewFit]()
    fitting: list[Callable[..., ViewFit]] = [partial(fit_exported, one) for one in exported]
    fitting += [encoder.fit] if encoder else []
    for fit_view in fitting + [partial(fit_scores, one) for one in answers]:
        # Views that vote are judged without each other, so that two bad ones cannot back each other.
        stacked = replace(ensemble, views=[view for view in ensemble.views if view.base_weight is not None])
        fits.append(fit := fit_view(target, Predictor(replace(model, ensemble=stacked), pooled), method))
        model = fit.model or model
        ensemble = replace(ensemble, views=[*ensemble.views, fit.view]) if fit.view else ensemble

    predictor = Predictor(replace(model, ensemble=ensemble), pooled)
    combined, words = predictor.combine(target.batch, target.used), predictor.words.log_odds(target.batch, target.used)
    if drawn.sum() >= MIN_POSTS:
        estimator = model.estimator
        own = calibrated_on(np.flatnonzero(drawn), target.known, is_stated=not estimator.error.any())
        anchor = Anchor(estimator.shares, estimator.error, estimator.bias, estimator.shift)
        # Views that have learned from labels lean towards their classes, so with labels the word model's level stays.
        if model.hindsight is None:
            # Any one view mistakes part of a topic for sentiment, and two views err differently.
            shares = estimate_shares(combined.log_odds[own], selection.expected_mix, model.params.share_bias)
            shares += _WORD_SHARES * np.mean(~target.foreign[own]) * (anchor.shares - shares)
            anchor = Anchor(shares, np.full_like(shares, max(model.params.share_error, model.trust.share_error)))
        with_encoder = any(isinstance(view, EncoderView) for view in ensemble.views)
        with_encoder &= float(np.mean(target.foreign[drawn])) < MUCH_FOREIGN  # In another language its shares are poor.
        model = calibrated(model, pooled, predictor.unaided(target.batch, target.used[own]), anchor, with_encoder)

    threshold, budget = 1.0 if method.encoder.budget == 1 else -1.0, method.encoder.budget
    if 0 < budget < 1 and predictor.specs:
        threshold = float(np.quantile(_distilled_confidence(model, target, words, combined)[drawn], budget))
    distilled = _distil(model, target, words, combined, np.ones(len(drawn), bool))
    return replace(
        model,
        own=fold([(1, model.own), (1, distilled)]),
        ensemble=replace(ensemble, distilled=distilled, doubt_threshold=threshold) if ensemble.views else None,
        warnings=model.warnings + sorted({code for fit in fits for code in fit.warnings}),
        diagnostics=model.diagnostics | {"other_members": [row for fit in fits for row in fit.members]},
    )


def _readable(posts: Sample, model: TargetModel, pooled: Pooled, languages: Sequence[str]) -> TargetPosts:
    batch, pooled = (predictor := Predictor(model, pooled)).masked(posts.batch()), predictor.pooled
    foreign = batch.only_in(languages, pooled)
    used = np.flatnonzero((batch.against(pooled)[0] == OK) | foreign)
    known = model.known(batch.keys[used])
    return TargetPosts(batch, used, rows_of(batch.reading())[used], foreign[used], known)


def _distil(
    model: TargetModel, target: TargetPosts, words: np.ndarray, combined: Combined, posts: np.ndarray
) -> Linear:
    """What brings the word model's probabilities to the ensemble's, on those of `posts` where a view spoke."""
    heard, offsets = posts & ~target.foreign & (combined.scored_by != WORDS), model.probability_offsets
    if heard.sum() < MIN_POSTS:
        return Linear.zero(len(offsets))
    wanted = softmax(combined.log_odds[heard] + offsets)
    return fit_correction(target.rows[heard], wanted, _DISTILLING_PENALTY, words[heard] + offsets)


def _distilled_confidence(model: TargetModel, target: TargetPosts, words: np.ndarray, combined: Combined) -> np.ndarray:
    """The distilled word model's confidence on posts outside the sample: each post's comes from a fit without it."""
    log_odds, folds = words.copy(), np.arange(len(words)) % _DISTILLING_FOLDS
    for held in (folds == number for number in range(_DISTILLING_FOLDS)):
        log_odds[held] += _distil(model, target, words, combined, ~held).log_odds(target.rows[held])
    return model.decide(log_odds, target.keys, np.full(len(words), OK)).confidence
