"""The posts of a run that are worth labelling, and the file in which a person labels them."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.preprocessing import normalize

from tollspark.core.errors import InputError
from tollspark.core.scale import IRRELEVANT
from tollspark.core.spreadsheets import write_csv, write_xlsx
from tollspark.fs.base import FileInfo
from tollspark.fs.files import file_system
from tollspark.inputs.paths import ResolvedInput, matches
from tollspark.inputs.settings import InputSettings, InputSpec
from tollspark.store.models import Models
from tollspark.store.run import RunFolder
from tollspark.text.features import FIRST_GRAM, N_FEATURES
from tollspark.text.product import ColumnIndex
from tollspark.training.labels import (
    INFORMATIVE,
    MAX_LABELS,
    RANDOM,
    Label,
    has_texts,
    lasting_id,
    match_labels,
    named_rows,
    naming_columns,
    read_labels,
    reference,
    settings_of,
)
from tollspark.training.sample import Collection, sample_order
from tollspark.training.word_classifier import scaled_columns

_COLUMNS = ["text", "text_key", "status", "scored_by", "probabilities"]
# The informative posts come from a random pool of this many for each. The whole corpus's most doubtful are oddities.
_POOL = 20

# A cell of a spreadsheet holds only so much, and a longer one breaks the row.
_MAX_CHARACTERS = 4_000
_WIDTHS = {"collection": 20, "id": 30, "subject": 20, "text": 90, "label": 20}


@dataclass
class ChosenPosts:
    """One target's posts to label, of which the first `n_random` are a random sample."""

    collection: str
    rows: list[tuple[str, str | None, str]] = field(default_factory=list)
    """Each post's id for the file, its subject and its text."""
    n_random: int = 0


def choose_posts(
    run: RunFolder, n_random: int, n_informative: int, globs: Sequence[str] = (), done: Sequence[Label] = ()
) -> list[ChosenPosts]:
    """Choose posts of each target that `globs` match, except texts with a label in the run or in `done`."""
    names = [name for name in sorted(run.manifest.models) if matches(name, globs)]
    if not names:
        raise InputError(f"No target of {run.folder} matches {', '.join(globs)}. See its summary/ for their names.")
    if (total := len(names) * (n_random + n_informative)) > MAX_LABELS:
        raise InputError(f"That is {total:,} posts to label, and a run takes {MAX_LABELS:,} labels. Ask for fewer.")
    if not has_texts(run):
        raise InputError(f"{run.folder} holds no texts to label. Run again with output.text = true.")
    labelled = _labelled(run, done)
    for name in names:
        relevance = Models.of(run).target(run.manifest.models[name].model_id).relevance
        labelled.setdefault(name, []).extend(relevance.keys.tolist() if relevance else ())
    chosen = []
    for name, pool in _pools(run, names, n_random + _POOL * n_informative, labelled):
        rest = pool.slice(n_random).filter(pc.field("status").isin(["ok", "off_topic"]))
        parts = {RANDOM: pool.slice(0, n_random), INFORMATIVE: rest.take(_informative(rest, n_informative))}
        rows = [
            (f"{part}-{reference(name, lasting_id(post))}", post.get("subject"), post["text"])
            for part, posts in parts.items()
            for post in posts.to_pylist()
        ]
        chosen.append(ChosenPosts(name, rows, len(parts[RANDOM])))
    return chosen


def _labelled(run: RunFolder, done: Sequence[Label]) -> dict[str, list[int]]:
    keys: dict[str, list[int]] = {}
    if done:
        posts = named_rows(run, ["text_key"])
        # Any mark shows that someone has seen the post, `skip` included.
        seen = [replace(label, value=str(run.scale.values[0])) for label in done]
        settings = settings_of(run).model_copy(update={"label_map": None})
        for match in match_labels(seen, posts, run.scale, settings)[0]:
            keys.setdefault(match.post["collection"], []).append(match.post["text_key"])
    return keys


def _pools(
    run: RunFolder, names: Sequence[str], size: int, labelled: dict[str, list[int]]
) -> Iterator[tuple[str, pa.Table]]:
    """Each target's first distinct texts in the run's own seeded order: a uniform draw, however the run is split."""
    pools: dict[str, pa.Table] = {}
    eligible = (pc.field("status") != "unsupported_language") & (pc.field("scored_by") != "given")
    for batch in run.batches("scores", [*naming_columns(run), *_COLUMNS]):
        table = pa.Table.from_batches([batch]).filter(eligible & pc.field("collection").isin(names))
        order = sample_order(table["text_key"].to_numpy(), run.manifest.config["seed"])
        table = table.append_column("order", pa.array(order, pa.int64()))
        for name in table["collection"].unique().to_pylist():
            own = table.filter(pc.field("collection") == name)
            own = own.filter(pa.array(~np.isin(own["text_key"].to_numpy(), labelled.get(name, []))))
            pools[name] = _first(pa.concat_tables([own, *([pools[name]] if name in pools else [])]), size)
    yield from sorted(pools.items())


def _first(posts: pa.Table, size: int) -> pa.Table:
    ordered = pc.sort_indices(posts, [("order", "ascending"), ("id", "ascending")]).to_numpy()
    _, firsts = np.unique(posts["order"].to_numpy()[ordered], return_index=True)
    return posts.take(ordered[firsts[:size]])


def _informative(posts: pa.Table, count: int) -> np.ndarray:
    if not len(posts) or not count:
        return np.zeros(0, np.int64)
    probabilities = np.sort(pc.list_flatten(posts["probabilities"]).to_numpy().reshape(len(posts), -1), axis=1)
    return diverse_uncertainty_sample(posts["text"], 1 - (probabilities[:, -1] - probabilities[:, -2]), count)


def diverse_uncertainty_sample(
    texts: pa.ChunkedArray | Sequence[str], uncertainty: np.ndarray, count: int
) -> np.ndarray:
    """Pick `count` places greedily, each by its `uncertainty` (texts,) times its distance from those already picked."""
    rows = Collection.of(texts).rows
    columns, scales = scaled_columns(rows)
    vectors = ColumnIndex.of(columns, N_FEATURES).select(rows, np.where(columns < FIRST_GRAM, 0, scales))
    vectors = normalize(vectors) if len(columns) else vectors
    distance, chosen = np.ones(len(uncertainty)), list[int]()
    for _ in range(min(count, len(uncertainty))):
        gain = uncertainty * distance
        gain[chosen] = -np.inf
        chosen.append(int(gain.argmax()))
        distance = np.minimum(distance, 1 - vectors @ vectors[chosen[-1]].toarray().ravel())
    return np.array(chosen, np.int64)


def require_replaceable(path: str) -> None:
    """Only a sample that nobody has started to label may be written over."""
    if not path.lower().endswith((".csv", ".xlsx")):
        raise InputError(f"{path} is neither a .csv nor an .xlsx file. Give --output one of those endings.")
    info = file_system(path).info(path)
    if info and (info.is_folder or (info.size and not _is_blank_sample(info))):
        raise InputError(
            f"{path} exists, and holds labels or other data. Choose another --output; to leave out the posts that "
            "it labels, give it as --labels."
        )


def _is_blank_sample(file: FileInfo) -> bool:
    one = ResolvedInput(InputSpec(path=file.path, name=None), [file], "")
    try:
        # With the id as the label, every row is returned, so that all can be seen to come from a sample.
        rows = read_labels([one], InputSettings.model_validate({"columns": {"id": "id", "label": "id"}}))
        return bool(rows) and all(row.part for row in rows) and not read_labels([one], InputSettings())
    except InputError:
        return False


def write_sheet(path: str, chosen: Sequence[ChosenPosts], scale: Sequence[object]) -> None:
    """Write the chosen posts with an empty `label` column, as CSV or xlsx by the path's ending.

    A workbook offers the classes of the `scale` in a drop-down.
    """
    has_subjects = any(subject for one in chosen for _, subject, _ in one.rows)
    header = ["collection", "id", *["subject"] * has_subjects, "text", "label"]
    rows = (
        [one.collection, post_id, *[subject] * has_subjects, _shortened(text), None]
        for one in chosen
        for post_id, subject, text in one.rows
    )
    content = io.BytesIO()
    if path.lower().endswith(".xlsx"):
        write_xlsx(content, header, rows, widths=_WIDTHS, choices={"label": [*scale, IRRELEVANT, "skip"]})
    else:
        text = io.StringIO(newline="")
        write_csv(text, header, rows)
        content.write(text.getvalue().encode("utf-8-sig"))
    require_replaceable(path)
    try:
        file_system(path).write(path, content.getvalue())
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another --output.") from None


def _shortened(text: str) -> str:
    text = " ".join(text.replace("\x00", "").split())
    return text if len(text) <= _MAX_CHARACTERS else text[:_MAX_CHARACTERS] + " …"
