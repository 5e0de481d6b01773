"""The stages that join an encoder and outside models to the targets' word models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tollspark.core.progress import Progress
from tollspark.encoder.classifier import ClassifierSpec
from tollspark.encoder.runtime import EncoderSpec
from tollspark.execution.tasks import Task, TaskScheduler
from tollspark.learn.combine import Classified, Encoded, Others, join
from tollspark.learn.profiles import Selection
from tollspark.learn.sample import Sample, UserLabels
from tollspark.learn.settings import Method
from tollspark.learn.views.dense_classifier import Embedded
from tollspark.learn.views.encoder import DenseSources
from tollspark.learn.views.external import Exported, ScoreTable
from tollspark.model.pooled import Pooled
from tollspark.model.target import TargetModel
from tollspark.store.cache import Cache, Ref
from tollspark.training.embedding import embed_samples, embedded_ref, first_posts
from tollspark.training.problems import Problem, Sampled, Sources
from tollspark.training.targets import ModelRefs, Target, much_overlap
from tollspark.training.views.encoder import SourceEncoder, validate_encoder
from tollspark.training.views.table import exported_classifier

# How many of the posts that a table scores are added to the sample, to judge it and to learn from it.
_TABLE_POSTS = 2000


@dataclass(frozen=True)
class Pretrained:
    """The models that the settings name, found and checked."""

    encoder: EncoderSpec | None
    classifiers: dict[str, ClassifierSpec]
    exported: list[Ref[Exported]]

    @classmethod
    def of(cls, method: Method, n_classes: int, cache: Cache) -> "Pretrained":
        return cls(
            EncoderSpec.of(method.encoder) if method.encoder.model else None,
            {name: ClassifierSpec.of(name, method.encoder.max_tokens) for name in method.outside.classifiers},
            [cache.add_value(exported_classifier(path, n_classes)) for path in method.outside.runs],
        )

    @property
    def specs(self) -> list[EncoderSpec | ClassifierSpec]:
        return [spec for spec in (self.encoder, *self.classifiers.values()) if spec]


def join_models(
    scheduler: TaskScheduler,
    sources: Sources,
    targets: Mapping[str, Target],
    learned: Mapping[str, ModelRefs],
    pretrained: Pretrained,
    n_classes: int,
    method: Method,
    progress: Progress,
) -> dict[str, ModelRefs]:
    """The `learned` word models, each replaced by one with the other members. Failed ones stay as they are."""
    words = method.words_only()
    targets = {name: target for name, target in targets.items() if learned[name].model not in scheduler.failures}
    problems = {name: Problem(target.sample, target.sources, n_classes, words) for name, target in targets.items()}
    posts = {name: _posts_of(target, scheduler.cache, method.encoder.target_posts) for name, target in targets.items()}
    encoded: dict[str, list | None] = dict.fromkeys(targets)
    with progress.stage("encode", "pretrained models read the posts that the cache lacks"):
        for spec in pretrained.classifiers.values():
            embed_samples(scheduler, spec, [sampled for sampled, _ in posts.values()])
        if pretrained.encoder:
            encoder = SourceEncoder.of(pretrained.encoder, sources, method.encoder.source_posts)
            encoder.prepare(scheduler, list(problems.values()), [sampled for sampled, _ in posts.values()])
    with progress.stage("join", "weighing the other members, and teaching the word models"):
        for name, problem in problems.items() if pretrained.encoder else ():
            judges = problem.sources if much_overlap(sources, problem.sources) else sources
            params = scheduler.cache.add_value(validate_encoder(scheduler, encoder, judges, n_classes, words))
            vectors = embedded_ref(encoder.spec, posts[name][0])
            encoded[name] = [encoder.spec, vectors, params, *encoder.arguments(scheduler, problem)]
        tasks = {}
        for name, target in targets.items():
            (sampled, n_drawn), refs = posts[name], learned[name]
            classified = [[key, spec, embedded_ref(spec, sampled)] for key, spec in pretrained.classifiers.items()]
            own = (refs.model, refs.pooled, sampled.ref, n_drawn, problems[name].selection.result, target.user_labels)
            others = (encoded[name], classified, target.tables, pretrained.exported)
            tasks[name] = Task("combine", _join, (*own, *others, method), 3 * sampled.n_posts)
        scheduler.build(tasks.values(), scheduler.adapter)
    return dict(learned) | {name: ModelRefs(task.result, learned[name].pooled) for name, task in tasks.items()}


def _posts_of(target: Target, cache: Cache, limit: int) -> tuple[Sampled, int]:
    """The first posts of the sample, then those that were labelled or scored; and how many the former are."""
    parts = [first_posts(cache.load(target.sample.ref), limit)]
    parts += [cache.load(target.user_labels).posts] if target.user_labels else []
    parts += [first_posts(cache.load(table).posts, _TABLE_POSTS) for table in target.tables]
    languages = np.concatenate([part.languages for part in parts]).tolist()
    whole = Sample.of(pa.concat_arrays([part.texts for part in parts]), (), languages)
    distinct = whole.take(np.sort(np.unique(whole.keys, return_index=True)[1]))
    return Sampled(cache.add_value(distinct), len(distinct)), len(parts[0])


def _join(
    model: TargetModel,
    pooled: Pooled,
    posts: Sample,
    n_drawn: int,
    selection: Selection,
    user_labels: UserLabels | None,
    encoded: list | None,
    classified: Sequence[tuple[str, ClassifierSpec, Embedded]],
    tables: Sequence[ScoreTable],
    exported: Sequence[Exported],
    method: Method,
) -> TargetModel:
    encoder = None
    if encoded:
        spec, vectors, params, *sources = encoded
        encoder = Encoded(
            spec.model_dump(mode="json"), vectors, DenseSources(*sources), params.near(selection.closeness)
        )
    classifiers = [Classified(name, one.model_dump(mode="json"), read.vectors[:, 0]) for name, one, read in classified]
    others = Others(encoder, classifiers, tables, exported)
    return join(model, pooled, posts, n_drawn, others, selection.expected_mix, method, user_labels)
