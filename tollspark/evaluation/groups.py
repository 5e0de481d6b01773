"""Which collections are held out together."""

from collections.abc import Mapping, Sequence

import numpy as np

from tollspark.core.errors import InputError
from tollspark.core.messages import some
from tollspark.evaluation.baselines import MIN_POSTS
from tollspark.inputs.matching import matches

MAX_ALONE, USUAL_FOLDS = 10, 5


def hold_out_groups(
    sizes: Mapping[str, int], globs: Sequence[str] = (), n_folds: int | None = None, seed: int = 0
) -> dict[str, list[str]]:
    """Group the sources by `globs`, or else into folds, by group name. `sizes` counts each one's distinct texts."""
    if len(sizes) < 2:
        raise InputError(
            f"There is only one source collection, {min(sizes)}, so none is left to learn from when it is held out. "
            "Give more, or name the column that tells them apart in input.columns.collection."
        )
    if globs:
        return _by_globs(sorted(sizes), globs)
    names = sorted(name for name, size in sizes.items() if size >= MIN_POSTS)
    if not names:
        raise InputError(f"No source collection has {MIN_POSTS} distinct posts, the fewest to measure on. Give more.")
    n_folds = n_folds or (len(names) if len(names) <= MAX_ALONE else USUAL_FOLDS)
    if n_folds >= len(names):
        return {name: [name] for name in names}
    shuffled = np.random.default_rng(seed).permutation(len(names))
    return {f"fold {fold + 1}": sorted(names[place] for place in shuffled[fold::n_folds]) for fold in range(n_folds)}


def _by_globs(names: list[str], globs: Sequence[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for glob in dict.fromkeys(globs):
        group = [name for name in names if matches(name, [glob])]
        if len(group) in (0, len(names)):
            raise InputError(
                f"--hold-out {glob} matches {'every' if group else 'no'} source collection. Hold out some, but not "
                f"all, of {some(names, 20)}."
            )
        if twice := [name for other in groups.values() for name in other if name in group]:
            raise InputError(f"{twice[0]} matches more than one --hold-out. Give each collection one group.")
        groups[glob] = group
    return groups
