"""Giving each target the team's own words and its filter, and taking off-topic posts out of its sample."""

from dataclasses import replace

import numpy as np

from tollspark.core.errors import some
from tollspark.core.settings import RelevanceWords
from tollspark.spark.job import Job
from tollspark.store.cache import fingerprint
from tollspark.training.adaptation import MIN_POSTS
from tollspark.training.relevance import MIN_EXAMPLES, fit_relevance
from tollspark.training.sample import Sample, Sampled
from tollspark.training.targets import Target, Training


def with_filters(job: Job, training: Training) -> Training:
    """The training, whose targets learn only from the posts that are about them."""
    lexicon, relevance = job.config.lexicon, job.config.relevance
    for setting, names in ("lexicon.targets", lexicon.targets), ("relevance.targets", relevance.targets):
        if unknown := names.keys() - training.targets.keys() - job.failed.keys():
            job.warnings.append(f"{setting} names {some(sorted(unknown))}, which is not one of this run's targets.")
    targets = {
        name: _filtered(job, replace(target, own_words=lexicon.of(name)), relevance.of(name))
        for name, target in training.targets.items()
    }
    return replace(training, targets=targets)


def _filtered(job: Job, target: Target, words: RelevanceWords) -> Target:
    cache, by_people = job.cache, sorted(target.irrelevant_keys)
    people = cache.load(target.labels).posts if target.labels else Sample.of([])
    keys = np.array(sorted(target.irrelevant_answers.difference(people.keys.tolist()).union(by_people)), np.int64)
    if not (len(keys) or words.include or words.exclude):
        return target
    sample, irrelevant = (
        cache.load(target.sample.ref),
        Sample.joined([Sample.of([]), *map(cache.load, target.irrelevant)]),
    )
    relevant = [people, *([cache.load(target.answers).posts] if target.answers else [])]
    found = fit_relevance(sample, irrelevant.take(np.isin(irrelevant.keys, keys)), relevant, words, keys)
    if found.classifier is None and len(keys):
        cause = "is too few" if len(keys) < MIN_EXAMPLES else "does not tell other posts apart better than chance"
        job.warnings.append(
            f"{len(keys):,} posts of {target.name} are labelled irrelevant, which {cause}, so no filter was learned "
            "from them. Label more posts, or give relevance.exclude."
        )
    has_label = np.isin(sample.keys, np.concatenate([one.keys for one in relevant]))
    rest = sample.take(~found.off_topic(sample.batch(), np.arange(len(sample)), has_label))
    if len(rest) < len(sample) / 10:
        job.warnings.append(f"Over 90% of the posts of {target.name} are left out as off topic. Check [relevance].")
    return replace(
        target,
        sample=Sampled(cache.add_value(rest), len(rest)) if len(rest) >= MIN_POSTS else target.sample,
        relevance=cache.add_value(found),
        filter_basis=fingerprint(words, by_people, found.classifier is None),
    )
