"""What a model was built from, as hashes that stay the same from one release to the next."""

from tollspark.core.scale import Scale
from tollspark.learn.settings import Method
from tollspark.store.cache import fingerprint
from tollspark.training.problems import Sources
from tollspark.training.targets import Target

# Part of every stored basis: another value would refit all models.
_BASIS_VERSION = 1


def fingerprints_of(target: Target, sources: Sources, scale: Scale, method: Method) -> dict[str, str]:
    """Fingerprints, under the name of the reason to refit when they change. The code's version is not one."""
    shared, own = ({name: source.ref for name, source in group.items()} for group in (sources, target.sources))
    return {
        "settings_changed": fingerprint(method.model_dump(exclude_defaults=True), _BASIS_VERSION),
        "sources_changed": fingerprint(shared, scale.values),
        "labels_changed": fingerprint(target.user_labels),
        "overlap_changed": fingerprint(own) if own != shared else "",
    }
