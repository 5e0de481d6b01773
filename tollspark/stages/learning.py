"""From samples to a model per target: profile, validate, select, train, adapt."""

from collections.abc import Mapping

from tollspark.learn.finishing import finish, pooled_model
from tollspark.learn.policy import Policy
from tollspark.learn.settings import Method
from tollspark.progress import Progress
from tollspark.stages.ensembles import Problem, Sources, pooled_task, profile, select, train
from tollspark.stages.joining import Pretrained, join_models
from tollspark.stages.targets import ModelRefs, Target, much_overlap
from tollspark.stages.tasks import Task, Workshop
from tollspark.stages.validate import validate


def learn_models(
    workshop: Workshop,
    sources: Sources,
    targets: Mapping[str, Target],
    n_classes: int,
    method: Method,
    progress: Progress,
) -> dict[str, ModelRefs]:
    """A model per target. Those that could not be built are in `workshop.failures`."""
    if method.has_other_members:
        pretrained = Pretrained.of(method, n_classes, workshop.cache)
        learned = learn_models(workshop, sources, targets, n_classes, method.words_only(), progress)
        return join_models(workshop, sources, targets, learned, pretrained, n_classes, method, progress)
    problems = [Problem(target.sample, target.sources, n_classes, method) for target in targets.values()]
    collections = {sample for problem in problems for sample in (problem.target, *problem.sources.values())}
    with progress.stage("profile", f"pivot statistics of {len(collections)} collections"):
        profile(workshop, sorted(collections, key=lambda sample: sample.ref.key), n_classes)
    with progress.stage("validate", "holding out sources, to decide how much to transfer"):
        shared = validate(workshop, sources, n_classes, method)
        policies = [
            validate(workshop, own, n_classes, method) if much_overlap(sources, own) else shared
            for own in (target.sources for target in targets.values())
        ]
    with progress.stage("select", f"similarity of {len(sources) * len(targets):,} pairs, and the top sources"):
        selections = select(workshop, problems)
    with progress.stage("train", "the pooled classifier, and one per chosen pair"):
        members = train(workshop, problems, selections)
    with progress.stage("adapt", "TOLL and MSIDA for each target"):
        tasks = []
        for problem, target, *parts, policy in zip(
            problems, targets.values(), members, selections, policies, strict=True
        ):
            pooled, stored_policy = problem.pooled.result, workshop.cache.add_value(policy)
            arguments = (target.sample.ref, pooled, pooled.key, *parts, stored_policy, method, target.given)
            tasks.append(Task("adapt", finish, arguments, 3 * target.sample.n_posts))
        workshop.build(tasks, workshop.adapter)
    return {
        name: ModelRefs(task.result, problem.pooled.result)
        for name, task, problem in zip(targets, tasks, problems, strict=True)
    }


def learn_fallback(workshop: Workshop, sources: Sources, n_classes: int, method: Method) -> ModelRefs:
    """The pooled classifier as a model, for collections that have none of their own."""
    pooled, validated = pooled_task(sources, n_classes, method), validate(workshop, sources, n_classes, method)
    workshop.build([pooled])
    policy = Policy(0, 0, 0, share_error=validated.share_error, accuracy_offset=validated.accuracy_offset)
    model = pooled_model(workshop.require(pooled.result), pooled.result.key, policy, method)
    return ModelRefs(workshop.cache.add_value(model), pooled.result)
