"""From samples to a model per target: profile, validate, select, train, adapt."""

from collections.abc import Mapping

from tollspark.core.progress import Progress
from tollspark.execution.tasks import Task, TaskScheduler
from tollspark.learn.settings import Method
from tollspark.learn.views.words import fit_target_model, pooled_model
from tollspark.model.transfer import TransferParams
from tollspark.training.combine import Pretrained, join_models
from tollspark.training.problems import Problem, Sources, pooled_task, profile, select, train
from tollspark.training.targets import ModelRefs, Target, much_overlap
from tollspark.training.validation import validate


def learn_models(
    scheduler: TaskScheduler,
    sources: Sources,
    targets: Mapping[str, Target],
    n_classes: int,
    method: Method,
    progress: Progress,
) -> dict[str, ModelRefs]:
    """A model per target. Those that could not be built are in `scheduler.failures`."""
    if method.has_other_members:
        pretrained = Pretrained.of(method, n_classes, scheduler.cache)
        learned = learn_models(scheduler, sources, targets, n_classes, method.words_only(), progress)
        return join_models(scheduler, sources, targets, learned, pretrained, n_classes, method, progress)
    problems = [Problem(target.sample, target.sources, n_classes, method) for target in targets.values()]
    collections = {sample for problem in problems for sample in (problem.target, *problem.sources.values())}
    with progress.stage("profile", f"pivot statistics of {len(collections)} collections"):
        profile(scheduler, sorted(collections, key=lambda sample: sample.ref.key), n_classes)
    with progress.stage("validate", "holding out sources, to decide how much to transfer"):
        shared = validate(scheduler, sources, n_classes, method)
        all_params = [
            validate(scheduler, own, n_classes, method) if much_overlap(sources, own) else shared
            for own in (target.sources for target in targets.values())
        ]
    with progress.stage("select", f"similarity of {len(sources) * len(targets):,} pairs, and the top sources"):
        selections = select(scheduler, problems)
    with progress.stage("train", "the pooled classifier, and one per chosen pair"):
        members = train(scheduler, problems, selections)
    with progress.stage("adapt", "TOLL and MSIDA for each target"):
        tasks = []
        for problem, target, *parts, params in zip(
            problems, targets.values(), members, selections, all_params, strict=True
        ):
            pooled, stored_params = problem.pooled.result, scheduler.cache.add_value(params)
            arguments = (target.sample.ref, pooled, pooled.key, *parts, stored_params, method, target.user_labels)
            tasks.append(Task("adapt", fit_target_model, arguments, 3 * target.sample.n_posts))
        scheduler.build(tasks, scheduler.adapter)
    return {
        name: ModelRefs(task.result, problem.pooled.result)
        for name, task, problem in zip(targets, tasks, problems, strict=True)
    }


def learn_fallback(scheduler: TaskScheduler, sources: Sources, n_classes: int, method: Method) -> ModelRefs:
    """The pooled classifier as a model, for collections that have none of their own."""
    pooled, validated = pooled_task(sources, n_classes, method), validate(scheduler, sources, n_classes, method)
    scheduler.build([pooled])
    params = TransferParams(0, 0, 0, share_error=validated.share_error, accuracy_offset=validated.accuracy_offset)
    model = pooled_model(scheduler.require(pooled.result), pooled.result.key, params, method)
    return ModelRefs(scheduler.cache.add_value(model), pooled.result)
