"""What a model was built from, as hashes that stay the same from one release to the next."""

from tollspark.core.scale import Scale
from tollspark.store.cache import fingerprint
from tollspark.training.problems import Sources
from tollspark.training.targets import Training

# Part of every stored basis: another value would refit all models.
_BASIS_VERSION = 1


def sources_fingerprint(sources: Sources, scale: Scale) -> str:
    """A hash of the sources' samples and their scale."""
    return fingerprint({name: source.ref for name, source in sources.items()}, scale.values)


def fingerprints_of(training: Training, name: str, scale: Scale) -> dict[str, str]:
    """A target's fingerprints, each under the name of the reason to refit when it changes. Code is not one."""
    target, views = training.targets[name], training.views
    shared, own = ({key: source.ref for key, source in group.items()} for group in (training.sources, target.sources))
    # A pretrained model's or a table's content can change while its name stays.
    members = (
        [spec.checkpoint.digest for view in views for spec in view.specs],
        [ref for view in views for ref in view.inputs],
    )
    return {
        "settings_changed": fingerprint(training.method.model_dump(exclude_defaults=True), _BASIS_VERSION),
        "sources_changed": sources_fingerprint(training.sources, scale),
        "labels_changed": fingerprint(target.user_labels),
        "overlap_changed": fingerprint(own) if own != shared else "",
    } | ({"members_changed": fingerprint(members, target.tables)} if views else {})
