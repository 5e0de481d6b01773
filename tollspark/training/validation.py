"""Cross-source validation: groups of similar sources take turns as targets, and show whether to transfer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.cluster import hierarchy
from scipy.optimize import minimize_scalar
from scipy.spatial.distance import squareform

from tollspark.core.settings import Method, TransferSettings
from tollspark.core.stored import stored
from tollspark.learn.metrics import balanced_mae, confusion, macro_f1
from tollspark.model.decisions import class_shares, softmax
from tollspark.model.linear import Pooled
from tollspark.model.shares import Z_90, arcsine, estimate_shares, offsets_for
from tollspark.model.trust import USUAL_SHARE_ERROR, TransferParams
from tollspark.store.cache import Ref, code_version, fingerprint
from tollspark.store.codec import pack
from tollspark.training.adaptation import MIN_POSTS, Outputs
from tollspark.training.profiles import SIBLING_SIMILARITY, STARTER_PREFIX, Selection
from tollspark.training.sample import Sample, Sampled, Sources
from tollspark.training.search_terms import names_of
from tollspark.training.targets import Target, build_members, build_profiles, build_selections, without_texts_of
from tollspark.training.tasks import Task, TaskScheduler
from tollspark.training.word_classifier import Member, class_mix
from tollspark.training.words import adapt_words

MIN_SOURCES, N_GROUPS = 3, 3
# A few held-out sources are noisy, so transfer must do harm by this many standard errors before it is given up.
_EVIDENCE = 1.5
# The usual share error counts as this many held-out sources, which steadies an estimate from few.
_USUAL_ERROR_WEIGHT = 2

_HELD_OUT_SOURCES, _HELD_OUT_POSTS, _POOLED_POSTS = 15, 1500, 60_000


@stored("trial")
@dataclass(frozen=True)
class Trial:
    """One held-out source, adapted to as if it were a target."""

    outputs: Outputs
    labels: np.ndarray
    expected_mix: np.ndarray
    source_mix: np.ndarray
    likeness: float = 0.0
    """Its median H-similarity to the user's other sources, or 1 if it has only siblings."""


def group_similar(similarities: np.ndarray) -> list[list[int]]:
    """Split sources into groups of about equal size, keeping similar ones together."""
    distances = squareform(1 - (similarities + similarities.T) / 2, checks=False)
    order = hierarchy.leaves_list(hierarchy.linkage(distances, "average", optimal_ordering=True))
    return [group.tolist() for group in np.array_split(order, N_GROUPS)]


def unvalidated(settings: TransferSettings) -> TransferParams:
    """The settings' amounts of transfer as they stand, for sources too few to hold out."""
    amounts = (settings.members, settings.self_training, settings.class_mix) if settings.adapt else (0, 0, 0)
    return TransferParams(*amounts)


def choose_params(trials: Sequence[Trial], settings: TransferSettings) -> TransferParams:
    """Keep the settings' amounts, unless no transfer at all does clearly better."""
    amounts = unvalidated(settings), TransferParams(0, 0, 0)
    configured, plain = (replace(params, temperature=_temperature(params, trials)) for params in amounts)
    gain, *jackknife = np.subtract(_quality(configured, trials), _quality(plain, trials))
    harms = -gain > _EVIDENCE * np.sqrt(len(trials) - 1) * np.std(jackknife) + 0.002
    params = plain if harms else replace(configured, gain=float(gain))
    alike = np.median([one.likeness for one in trials]) >= SIBLING_SIMILARITY[0]
    params = replace(params, n_held_out=len(trials), sources_alike=bool(alike))
    params = replace(params, share_error=_share_error(params, trials), accuracy_offset=_accuracy_offset(params, trials))
    return replace(params, share_bias=_share_bias(params, trials))


def _temperature(params: TransferParams, trials: Sequence[Trial]) -> float:
    n_classes = len(trials[0].source_mix)
    log_odds = np.concatenate([trial.outputs.calibrated(params) for trial in trials])
    labels, sizes = np.concatenate([trial.labels for trial in trials]), [len(trial.labels) for trial in trials]
    mixes = [class_mix(np.bincount(trial.labels, minlength=n_classes)) for trial in trials]
    offsets, weights = np.repeat(np.log(mixes), sizes, axis=0), np.repeat(1 / np.sqrt(sizes), sizes)

    def loss(temperature: float) -> float:
        probabilities = softmax(temperature * log_odds + offsets)[np.arange(len(labels)), labels]
        return -weights @ np.log(probabilities + 1e-9)

    return float(minimize_scalar(loss, bounds=(0.2, 2.5), method="bounded", options={"xatol": 0.02}).x)


def _labels(params: TransferParams, trial: Trial) -> tuple[np.ndarray, np.ndarray]:
    log_odds = trial.outputs.calibrated(params)
    shares = estimate_shares(log_odds, trial.expected_mix)
    return params.label(log_odds, params.lean(shares, trial.source_mix)), shares


def _quality(params: TransferParams, trials: Sequence[Trial]) -> list[float]:
    """On all trials, then without each in turn."""
    n_classes = len(trials[0].source_mix)
    matrices = np.array([confusion(trial.labels, _labels(params, trial)[0], n_classes) for trial in trials])
    subsets = [np.arange(len(trials)) != left_out for left_out in range(-1, len(trials))]
    if n_classes > 3:
        return [-balanced_mae(matrices[subset].sum(axis=0)) for subset in subsets]
    scores, weights = np.array([macro_f1(matrix) for matrix in matrices]), np.sqrt(matrices.sum(axis=(1, 2)))
    return [np.average(scores[subset], weights=weights[subset]) for subset in subsets]


def _share_bias(params: TransferParams, trials: Sequence[Trial]) -> list[float] | None:
    """Median labels crowd the middle of a long scale. A bias towards one end would be the sources' own, and is left."""
    if (n_classes := len(trials[0].source_mix)) <= 3:
        return None
    bias = np.mean([_labels(params, trial)[1] - class_shares(trial.labels, n_classes) for trial in trials], axis=0)
    return ((bias + bias[::-1]) / 2).tolist()


def _share_error(params: TransferParams, trials: Sequence[Trial]) -> float:
    """Each source counts as it is, and tilted either way: a target's mix may be unlike any source's."""
    squares = []
    for trial in trials:
        n_classes, log_odds = len(trial.source_mix), trial.outputs.calibrated(params)
        generator, errors = np.random.default_rng(0), []
        for tilt in (0.0, -1.0, 1.0):
            chances = np.exp(tilt * np.linspace(-1, 1, n_classes))[trial.labels]
            drawn = generator.choice(len(chances), 1000, p=chances / chances.sum())
            estimate = estimate_shares(log_odds[drawn], trial.expected_mix)
            errors.append(arcsine(estimate) - arcsine(class_shares(trial.labels[drawn], n_classes)))
        squares.append(np.mean(np.square(errors)))
    total = Z_90**2 * np.sum(squares) + _USUAL_ERROR_WEIGHT * USUAL_SHARE_ERROR**2
    return float(np.sqrt(total / (len(trials) + _USUAL_ERROR_WEIGHT)))


def _accuracy_offset(params: TransferParams, trials: Sequence[Trial]) -> float:
    gaps = []
    for trial in trials:
        (labels, shares), log_odds = _labels(params, trial), trial.outputs.calibrated(params)
        confidence = softmax(log_odds + offsets_for(log_odds, shares))[np.arange(len(labels)), labels]
        gaps.append(np.mean(labels == trial.labels) - confidence.mean())
    return float(np.clip(np.mean(gaps), -0.3, 0))


def validate_words(scheduler: TaskScheduler, sources: Sources, n_classes: int, method: Method) -> TransferParams:
    """How much a word model should transfer from these sources, and how far to trust it."""
    if not method.transfer.validate_on_sources or len(_draw(sources, method.seed)) < MIN_SOURCES:
        return unvalidated(method.transfer)

    def trials() -> list[Task]:
        return [trial for _, trial in held_out_trials(scheduler, sources, n_classes, method).values()]

    return chosen_params(scheduler, sources, (n_classes, method), trials, method.transfer)


def chosen_params(
    scheduler: TaskScheduler,
    sources: Sources,
    key: tuple,
    trials: Callable[[], list[Task]],
    settings: TransferSettings,
) -> TransferParams:
    """The amounts for a view's `trials`. They depend on the sources and `key` alone, and are cached by those."""
    ref = Ref(TransferParams, fingerprint({name: source.ref for name, source in sources.items()}, key, code_version()))
    if not scheduler.cache.has(ref):
        scheduler.build(tasks := trials())
        done = [scheduler.require(task.result) for task in tasks]
        scheduler.cache.write(
            ref, pack(choose_params(done, settings) if len(done) >= MIN_SOURCES else unvalidated(settings))
        )
    return scheduler.cache.load(ref)


def _draw(sources: Sources, seed: int) -> list[str]:
    """Large sources are likelier to be drawn, since they say more. Starter posts are easier than real ones."""
    real = (name for name in sources if not name.startswith(STARTER_PREFIX))
    names = sorted(name for name in real if sources[name].n_posts >= MIN_POSTS)
    sizes = np.array([min(sources[name].n_posts, _HELD_OUT_POSTS) for name in names])
    order = np.argsort(np.random.default_rng(seed).exponential(size=len(names)) / sizes)
    return [names[index] for index in order[:_HELD_OUT_SOURCES]]


def _as_targets(
    scheduler: TaskScheduler, sources: Sources, names: list[str], n_classes: int, method: Method
) -> dict[str, Target]:
    heads = {}
    for name in names:
        head = scheduler.cache.load(sources[name].ref).head(_HELD_OUT_POSTS)
        heads[name] = Sampled(scheduler.cache.add_value(head), len(head))
    build_profiles(scheduler, [*sources.values(), *heads.values()], n_classes)
    among = build_selections(scheduler, [Target(name, heads[name], heads, n_classes, method) for name in heads])
    similarities = [scheduler.require(ref).similarities for ref in among]
    groups = group_similar(np.array([[row[name] for name in names] for row in similarities]))

    smaller = method.sampling.model_copy(update={"pooled_posts": min(method.sampling.pooled_posts, _POOLED_POSTS)})
    method, targets = method.model_copy(update={"sampling": smaller}), dict[str, Target]()
    for group in groups:
        held = [names[index] for index in group]
        left_out = {*held, *_siblings(held, dict(zip(names, similarities, strict=True)), sources)}
        others = {name: source for name, source in sources.items() if name not in left_out}
        rest = without_texts_of(scheduler.cache, others, [heads[name] for name in held])
        targets |= {name: Target(name, heads[name], rest, n_classes, method) for name in held if rest}
    build_profiles(scheduler, [source for one in targets.values() for source in one.sources.values()], n_classes)
    return targets


def _siblings(held: list[str], similarities: Mapping[str, Mapping[str, float]], sources: Sources) -> list[str]:
    """Sources that are all alike would vouch for each other. With the starter set to learn from, none has to stay."""
    if not any(name.startswith(STARTER_PREFIX) for name in sources):
        return []
    return [other for name in held for other, alike in similarities[name].items() if alike >= SIBLING_SIMILARITY[0]]


def held_out_trials(
    scheduler: TaskScheduler, sources: Sources, n_classes: int, method: Method, names: Sequence[str] = ()
) -> dict[str, tuple[Target, Task]]:
    """Each held-out source as a target, with its members trained, and the task that adapts a word model to it.

    Without `names`, the sources to hold out are drawn.
    """
    named = _as_targets(scheduler, sources, list(names) or _draw(sources, method.seed), n_classes, method)
    targets = list(named.values())
    selections = build_selections(scheduler, targets)
    members = build_members(scheduler, targets, selections)
    tasks = [
        Task(
            "hold out",
            _trial,
            (target.sample.ref, target.pooled.result, *parts, target.method, target.name),
            target.sample.n_posts,
        )
        for target, *parts in zip(targets, members, selections, strict=True)
    ]
    return dict(zip(named, zip(targets, tasks, strict=True), strict=True))


def _trial(
    held_out: Sample, pooled: Pooled, members: list[Member], selection: Selection, method: Method, name: str
) -> Trial:
    linears = [member.linear for member in members]
    names = names_of(name, held_out, pooled) if method.members.neutralise_search_terms else ""
    adaptation = adapt_words(held_out.collection(names), pooled, linears, selection.member_similarities, method)
    likeness = float(np.median(selection.real_similarities or [1]))
    return Trial(adaptation.found.outputs, held_out.labels, selection.expected_mix, pooled.class_mix, likeness)
