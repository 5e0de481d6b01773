"""Labels for some posts of the targets, and finding the posts that they name."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tollspark.core.errors import InputError
from tollspark.core.scale import Scale, canonical
from tollspark.core.schemas import ID_ENDINGS, ROW_KEY, SUBJECT_COLUMNS, Row, has_own
from tollspark.core.spreadsheets import unguard
from tollspark.core.subjects import keys_with_subjects
from tollspark.fs.files import file_system
from tollspark.inputs.columns import find, fold
from tollspark.inputs.fields import as_strings, clean_ids, repair_texts
from tollspark.inputs.file_plan import FilePlan
from tollspark.inputs.layouts.labelled import LabelStudioTable
from tollspark.inputs.paths import ResolvedInput, partition_values
from tollspark.inputs.planning import sniff
from tollspark.inputs.reading import read
from tollspark.inputs.settings import Columns, InputSettings, ReadOptions
from tollspark.store.run import RunFolder, score_columns

MAX_LABELS = 100_000
RANDOM, INFORMATIVE = "random", "informative"
SEPARATOR = "\x1f"
LEADING_ZEROS = r"^0+(?=[0-9]+$)"
_FROM_SAMPLE = re.compile(rf"({RANDOM}|{INFORMATIVE})-([0-9a-f]{{16}})")

Post = Mapping[str, Any]
"""A row with at least `collection` and `id`."""


def reference(collection: str, post_id: str) -> str:
    """Give a name for a post that no spreadsheet alters, once it follows `random-` or `informative-`."""
    return hashlib.sha256(f"{collection}{SEPARATOR}{post_id}".encode()).hexdigest()[:16]


def is_numbered(post: Post) -> bool:
    """Whether the post's id is only a row number, which names another post in the next export."""
    return (post.get("post_key") or "").startswith(ROW_KEY)


def lasting_id(post: Post) -> str:
    """The row's id, with whatever else it takes to name no other post on a later night."""
    return f"{post['id']}~{post['post_key']}" if is_numbered(post) else post["id"]


def _loose(name: str) -> str:
    """As a spreadsheet would save it: 007 is 7."""
    return re.sub(LEADING_ZEROS, "", name) if name.startswith("0") else name


def keys_of(post: Post) -> Iterator[str]:
    """Give every `Label.key` that could name this row, by its own id, by that of its post, or by another name."""
    for post_id in {
        post["id"],
        re.sub(ID_ENDINGS, "", post["id"]),
        lasting_id(post),
        *(post.get(name) or post["id"] for name in ("former_id", "post_key")),
    }:
        plain = SEPARATOR + _loose(post_id)
        yield from (reference(post["collection"], post_id), _loose(post["collection"]) + plain, plain)


@dataclass(frozen=True)
class Label:
    """One row of a user's labels, as its file spells it."""

    collection: str
    """Empty where the file names none."""
    id: str
    value: str
    subject: str | None = None
    text: str | None = None

    @property
    def part(self) -> str | None:
        """The part of a `tollspark sample` file that it belongs to."""
        found = _FROM_SAMPLE.fullmatch(self.id)
        return found[1] if found else None

    @property
    def key(self) -> str:
        """What `keys_of` gives for the post that this label names."""
        return self.id[-16:] if self.part else _loose(self.collection) + SEPARATOR + _loose(self.id)


@dataclass(frozen=True)
class Match:
    """A post with its label as `Scale.verdict_of` gives it, and the part of the sample that it came from, if any."""

    post: Post
    rank: int
    part: str | None


def labels_in(fields: Mapping[str, pa.Array], collection: str | None = None) -> Iterator[Label]:
    """Give the labels in the columns `id`, `label` and perhaps `collection`, `subject` and `text`, if not blank."""
    if "label" not in fields:
        return
    values = as_strings(fields["label"]).to_pylist()
    ids = clean_ids(as_strings(fields["id"]))[0].to_pylist() if "id" in fields else [None] * len(values)
    named = "collection" in fields and not collection
    names = as_strings(fields["collection"]).to_pylist() if named else [collection] * len(values)
    absent = pa.nulls(len(values), pa.string())
    subjects, texts = (
        as_strings(fields.get("subject", absent)),
        repair_texts(as_strings(fields.get("text", absent)), Counter()),
    )
    for name, post_id, value, *more in zip(names, ids, values, subjects.to_pylist(), texts.to_pylist(), strict=True):
        if canonical(value) is not None:
            yield Label(unguard(name or "").strip(), post_id or "", value, *more)


def read_labels(inputs: Sequence[ResolvedInput], settings: InputSettings, limit: int = MAX_LABELS) -> list[Label]:
    """Read up to `limit` labels from files in any format that posts can have. They need no text."""
    labels: list[Label] = []
    for one in inputs:
        for file in one.files:
            blank = FilePlan(
                file, ReadOptions(columns=label_columns(settings)), input_name=one.spec.name, scale=settings.scale
            )
            try:
                for label in _read_file(blank):
                    labels.append(label)
                    require_few(len(labels), limit)
            except OSError as error:
                raise InputError(f"Cannot read {file.path}: {error.strerror}. Check its permissions.") from None
    return labels


def require_few(count: int, limit: int = MAX_LABELS) -> None:
    """Refuse more labels than the driver should hold."""
    if count > limit:
        raise InputError(f"There are over {limit:,} labels, which is the limit. Give fewer, or give them as a source.")


def label_columns(settings: InputSettings) -> Columns:
    """Give the user's column names for files of labels, without positions, which were meant for other files."""
    return Columns(**{field: wish for field, wish in settings.columns.by_name().items() if wish})


def _read_file(blank: FilePlan) -> Iterator[Label]:
    path = blank.file.path
    with file_system(path).open(path) as stream:
        for plan in sniff(stream, blank):
            if missing := [field for field in ("id", "label") if field not in plan.columns]:
                raise InputError(
                    f"{plan.name} has no {' or '.join(missing)} column; its columns are {list(plan.names[:30])}. "
                    "Labels need the columns `id` and `label`, and `collection` if ids repeat between collections."
                )
            if isinstance(plan.layout, LabelStudioTable) and plan.is_json and not plan.options.columns.id:
                raise InputError(
                    f"{plan.name} is Label Studio's JSON-MIN, which puts its own task numbers in place of your ids. "
                    "Export the labels as CSV or as JSON."
                )
            if "subject" not in plan.columns and (own := find(plan.names, "subject")):
                plan.columns["subject"], named = own, plan.options.columns.model_copy(update={"subject": own})
                plan.options = ReadOptions(columns=named)
            # A column such as `comment` is the labeller's, and not the post.
            has_texts = fold(plan.columns.get("text", "")) in ("text", fold(str(plan.options.columns.text)))
            plan.columns.setdefault("text", plan.columns["id"])  # The readers want one.
            for batch in read(stream, plan):
                if batch.broken:
                    position, reason, _ = batch.broken[0]
                    raise InputError(f"{plan.name}, {batch.unit} {position}, cannot be read ({reason}). Mend it.")
                fields = {name: one for name, one in batch.fields.items() if has_texts or name != "text"}
                yield from labels_in(fields, plan.input_name or partition_values(path).get("collection"))


def match_labels(
    labels: Sequence[Label], posts: Iterable[Post], scale: Scale, settings: InputSettings
) -> tuple[list[Match], list[str]]:
    """Give each usable label with its post, and warnings about the others. `posts` is read once, and not kept."""
    candidates, label_map = _candidates(labels, posts), _label_map(settings)
    ignored, off_scale = settings.ignored, Counter[str]()
    matches, unknown, ambiguous = list[Match](), list[str](), list[str]()
    subjects = settings.named_subjects
    for label in labels:
        about = None if label.part else subjects.name_of(label.subject)
        rank, found = _rank(label, scale, label_map), _closest(label, about, candidates.get(label.key, []))
        # A former id may have stood for equal texts that are now told apart.
        if len({(post["collection"], post.get("former_id") or post["id"], post.get("subject")) for post in found}) != 1:
            (ambiguous if found else unknown).append(label.id)
        elif rank is not None:
            matches += [Match(post, rank, label.part) for post in found]
        elif canonical(label_map.get(canonical(label.value), label.value)) not in ignored:
            off_scale[label.value] += 1
    problems = {
        "name no post of the targets": unknown,
        "fit several posts, and need a `collection` or `subject` column or their id's leading zeros": ambiguous,
        f"are not on the scale {list(scale.values)}": list(off_scale.elements()),
    }
    return matches, [
        f"{len(examples):,} of the {len(labels):,} labels {problem}, and were not used (such as {examples[0][:60]!r})."
        for problem, examples in problems.items()
        if examples
    ]


def without_repeated(
    labels: Sequence[Label], posts: Iterable[Post], scale: Scale, settings: InputSettings
) -> list[Label]:
    """Leave out the labels whose row numbers name several posts, if `posts` has them all stored; else refuse them."""
    candidates, label_map, doubtful = _candidates(labels, posts), _label_map(settings), set()
    for label in labels:
        about, rank = (
            settings.named_subjects.name_of(label.subject) if label.subject else None,
            _rank(label, scale, label_map),
        )
        found = _closest(label, about, candidates.get(label.key, []))
        texts = defaultdict(set)
        for post in found:
            texts[post["collection"], post.get("subject")].add(post["text_key"])
        if rank is not None and any(map(is_numbered, found)) and max(map(len, texts.values())) > 1:
            if not any(post.get("label") == scale.spelling_of(rank) for post in found):
                raise InputError(
                    f"--labels has the id {label.id!r}, which is a row number and names several posts of "
                    f"{found[0]['collection']}. Add a `text` column to the labels, or give each post's `post_key` from "
                    "scores/ as its id. The files of `tollspark sample` need neither."
                )
            doubtful.add(label)
    return [label for label in labels if label not in doubtful]


def _candidates(labels: Sequence[Label], posts: Iterable[Post]) -> dict[str, list[Post]]:
    wanted, candidates = {label.key for label in labels}, defaultdict(list)
    for post in posts:
        for key in wanted.intersection(keys_of(post)):
            candidates[key].append(post)
    return candidates


def _label_map(settings: InputSettings) -> dict[str | None, Any]:
    return {canonical(old): new for old, new in (settings.label_map or {}).items()}


def _rank(label: Label, scale: Scale, label_map: Mapping[str | None, Any]) -> int | None:
    """A sample is labelled on the run's scale, while other files may use the labels that the inputs do."""
    value = unguard(label.value)
    if label.part and (rank := scale.verdict_of(value)) is not None:
        return rank
    return scale.verdict_of(label_map.get(canonical(value), value))


def _closest(label: Label, subject: str | None, posts: list[Post]) -> list[Post]:
    """Leading zeros are only overlooked where no post is spelled exactly as the label says."""
    if subject:
        posts = [post for post in posts if (post.get("subject") or subject).lower() == subject.lower()]
    if label.part and (
        own := [
            post for post in posts if is_numbered(post) and label.key == reference(post["collection"], lasting_id(post))
        ]
    ):
        return own
    if label.text and any(map(is_numbered, posts)):  # A row number is no name without the text.
        posts = [post for post in posts if _has_text(post, label.text)]
    if label.part:
        return [post for post in posts if reference(post["collection"], post["id"]) == label.key] or posts
    for field in ("collection", "id") if len(posts) > 1 and not any(map(is_numbered, posts)) else ("collection",):
        posts = [post for post in posts if post[field] == getattr(label, field)] or posts
    return posts


def _has_text(post: Post, text: str) -> bool:
    if post.get("text"):
        return _opening(post["text"]) == _opening(text)
    from tollspark.text.features import text_keys

    return post["text_key"] == keys_with_subjects(text_keys([text]), [post.get("subject")])[0]


def is_same_text(earlier: str | None, text: str) -> bool:
    """Whether an earlier reading differs from a text only in its encoding or its spaces."""
    mended = repair_texts(pa.array([re.sub(r"_x00[01][0-9A-F]_", "", earlier or "")]), Counter())[0].as_py()
    return bool(earlier) and _opening(mended) == _opening(text)


def _opening(text: str) -> str:
    """What survives a spreadsheet's encoding, and the shortening of a long text."""
    letters = re.sub(r"[\W_]", "", text.casefold())
    return (letters.encode("ascii", "ignore").decode() or letters)[:200]


def naming_columns(run: RunFolder) -> list[str]:
    """Give the columns of `scores/` that say which post a row is, and what it is about."""
    return [
        name
        for name in ("collection", "id", "former_id", "post_key", *SUBJECT_COLUMNS)
        if has_own(score_columns(run), name)
    ]


def named_rows(run: RunFolder, columns: Sequence[str]) -> Iterator[Row]:
    """Yield the naming columns and these others of each row of `scores/`, holding one batch in memory."""
    for batch in run.batches("scores", [*naming_columns(run), *columns]):
        yield from batch.to_pylist()


def has_texts(run: RunFolder) -> bool:
    """Tell whether `scores/` has a `text` column, which `output.text = false` leaves out."""
    return "text" in score_columns(run)


def settings_of(run: RunFolder) -> InputSettings:
    """Give the `[input]` settings that the run was made with."""
    return InputSettings.model_validate(run.manifest.config["input"])
