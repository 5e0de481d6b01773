"""A collection's bounded sample: what learning reads in place of the corpus."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from scipy import sparse

from tollspark.core.stored import stored
from tollspark.core.subjects import keys_with_subjects, split_rivals, with_rivals
from tollspark.encoder.classifier import ClassifierSpec
from tollspark.model.batch import Batch
from tollspark.store.cache import Ref
from tollspark.text.features import FEATURE_VERSION, keys_of, read, rows_of, text_keys
from tollspark.text.hashes import hash_numbers
from tollspark.text.language import PostLanguages
from tollspark.text.strings import Texts, as_arrow, buffers_of
from tollspark.text.tokens import tokenize

# Long reviews cost memory by their length, so every limit on posts is also one on bytes.
BYTES_PER_POST = 600


@dataclass(frozen=True)
class Collection:
    """Rows (n, N_FEATURES) in seeded random order, their text keys, and for a source their label ranks."""

    rows: sparse.csr_matrix
    keys: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(
        cls,
        texts: Texts,
        labels: np.ndarray | None = None,
        subjects: Sequence[str] | None = None,
        names: str = "",
        version: int = FEATURE_VERSION,
    ) -> "Collection":
        """The features of these texts, in which `names` are masked, with their label ranks (n,) if they have any."""
        tokens, ranks = tokenize(texts), np.zeros(0, np.int64) if labels is None else np.asarray(labels, np.int64)
        own, rivals = split_rivals(subjects)
        reading = read(tokens, version, own, with_rivals([names] * len(texts) if names else None, rivals))
        return cls(rows_of(reading), keys_with_subjects(keys_of(tokens), subjects), ranks)

    def __len__(self) -> int:
        return len(self.keys)


def quotas(sizes: np.ndarray, total: float) -> np.ndarray:
    """Share out a total evenly, passing what the small cannot use to the rest."""
    sizes = np.asarray(sizes, np.int64)
    if sizes.sum() <= total:
        return sizes
    ordered = np.sort(sizes)
    levels = (total - np.concatenate([[0], np.cumsum(ordered)[:-1]])) / np.arange(len(sizes), 0, -1)
    return np.minimum(sizes, max(1, int(levels[np.argmax(levels < ordered)])))


@stored("sample", "content starts keys labels languages subjects name")
@dataclass(frozen=True)
class Sample:
    """Distinct posts in seeded random order, so that any prefix is a random sample too.

    `labels` holds ranks, and is empty for a target. `languages` holds what the input stated, or "".
    `subjects` holds what each label is about, as `Subjects.with_aliases` gives it; it is None if no post has one.
    """

    content: np.ndarray
    starts: np.ndarray
    keys: np.ndarray
    labels: np.ndarray
    languages: np.ndarray
    subjects: np.ndarray | None = None
    name: str | None = None
    """A source's name, for training to mask. It is never stored."""

    @classmethod
    def of(
        cls,
        texts: Texts,
        labels: Sequence[int] | np.ndarray = (),
        languages: Sequence[str] = (),
        subjects: Sequence[str] | None = None,
    ) -> "Sample":
        """A sample of these texts, in this order."""
        data, starts = buffers_of(array := as_arrow(texts))
        stated = np.array(languages if len(languages) else [""] * len(array), "U6")
        keys, about = keys_with_subjects(text_keys(array), subjects), _subject_array(subjects)
        return cls(
            data[starts[0] : starts[-1]].copy(), starts - starts[0], keys, np.asarray(labels, np.int64), stated, about
        )

    @classmethod
    def joined(cls, parts: Sequence["Sample"], languages: Sequence[str] = ()) -> "Sample":
        """The posts of these samples, one after the other, with their subjects and without labels."""
        subjects = [subject for part in parts for subject in part.subjects_and_rivals or [""] * len(part)]
        return cls.of(pa.concat_arrays([part.texts for part in parts]), (), languages, subjects)

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def texts(self) -> pa.Array:
        """The posts as an Arrow array, without copying them."""
        return pa.LargeStringArray.from_buffers(len(self), pa.py_buffer(self.starts), pa.py_buffer(self.content))

    @property
    def subject_list(self) -> list[str] | None:
        """Each post's subject, with "|" between its aliases, or ""."""
        return split_rivals(self.subjects_and_rivals)[0]

    @property
    def subjects_and_rivals(self) -> list[str] | None:
        """`subjects` as `Batch` and `Collection` take them."""
        return None if self.subjects is None else self.subjects.tolist()

    def take(self, which: np.ndarray) -> "Sample":
        """By indices or by a mask."""
        posts = np.arange(len(self))[which]
        labels = self.labels[posts] if len(self.labels) else self.labels
        subjects = None if self.subjects is None else self.subjects[posts].tolist()
        return replace(
            Sample.of(self.texts.take(posts), labels, self.languages[posts].tolist(), subjects), name=self.name
        )

    def head(self, count: int, n_bytes: int | None = None) -> "Sample":
        """At most `count` of the first posts, within a limit on bytes that always lets one through."""
        limit = BYTES_PER_POST * count if n_bytes is None else n_bytes
        count = min(count, len(self), max(1, int(np.searchsorted(self.starts, limit, side="right")) - 1))
        content, starts = self.content[: self.starts[count]], self.starts[: count + 1]
        subjects = None if self.subjects is None else _subject_array(self.subjects[:count].tolist())
        return Sample(
            content, starts, self.keys[:count], self.labels[:count], self.languages[:count], subjects, self.name
        )

    def in_seeded_order(self, seed: int) -> "Sample":
        """Its distinct texts, in the order in which a job would sample them."""
        return self.take(np.unique(sample_order(self.keys, seed), return_index=True)[1])

    def collection(self, names: str = "", version: int = FEATURE_VERSION) -> Collection:
        """Its posts as rows of features, in which `names`, or else its own name, are masked."""
        return Collection.of(self.texts, self.labels, self.subjects_and_rivals, names or self.name or "", version)

    def batch(self) -> Batch:
        """Its posts, ready to be scored."""
        return Batch(self.texts, pa.array(self.languages, pa.string()), subjects=self.subjects_and_rivals)

    def post_languages(self) -> PostLanguages:
        """The detected and the stated language of each post."""
        return PostLanguages.of(tokenize(self.texts), pa.array(self.languages, pa.string()))


@dataclass(frozen=True)
class Sampled:
    """A collection's stored sample."""

    ref: Ref[Sample]
    n_posts: int


Sources = Mapping[str, Sampled]


@dataclass(frozen=True)
class Drawn:
    """One collection's sample: its key in the cache, its size, and where in the seeded order it ends."""

    key: str
    n_posts: int
    last_order: int
    n_conflicts: int
    """Texts whose copies disagree on the label."""


@stored("samples")
@dataclass(frozen=True)
class Samples:
    """The samples of one role, by collection."""

    drawn: dict[str, Drawn]
    also_targets: dict[str, int]
    """Source posts left out, because the target of the same name holds them too."""
    posts: str = ""
    """The fingerprint of the posts that they were drawn from."""

    def sampled(self) -> dict[str, Sampled]:
        """Each collection's sample as training takes it, sorted by name."""
        return {name: Sampled(Ref(Sample, one.key), one.n_posts) for name, one in sorted(self.drawn.items())}


def _subject_array(subjects: Sequence[str] | None) -> np.ndarray | None:
    """Posts without subjects pack to the same bytes however they came by that."""
    return np.array(subjects, str) if subjects is not None and any(subjects) else None


def sample_order(keys: np.ndarray, seed: int) -> np.ndarray:
    """Where each text stands in the seeded order. It equals Spark's `xxhash64(key ^ seed)`, which draws the samples."""
    return hash_numbers(keys ^ seed)


def pool(samples: Sequence[Sample], n_posts: int, n_bytes: int) -> list[Sample]:
    """An even share of each sample, within both limits. A text that several hold stays with the first."""
    post_quotas = quotas(np.array([len(sample) for sample in samples]), n_posts)
    byte_quotas = quotas(np.array([len(sample.content) for sample in samples]), n_bytes)
    heads = [sample.head(*limits) for sample, *limits in zip(samples, post_quotas, byte_quotas, strict=True)]
    keys = np.concatenate([head.keys for head in heads])
    first = np.zeros(len(keys), bool)
    first[np.unique(keys, return_index=True)[1]] = True
    kept = np.split(first, np.cumsum([len(head) for head in heads])[:-1])
    return [head if keep.all() else head.take(keep) for head, keep in zip(heads, kept, strict=True) if keep.any()]


@stored("answers", "name posts random shares scores classifier bias shift")
@dataclass(frozen=True, kw_only=True)
class Answers:
    """What one teacher says of some of a target's posts: labels, which stand, or `scores`, which are weighed."""

    teacher: str | None = None
    """Its name in `diagnostics/members`. People have none."""
    posts: Sample
    random: np.ndarray | None = None
    """Marks (n,) the labelled posts that were drawn at random."""
    shares: np.ndarray | None = None
    """The class shares (K,) that the user stated for the whole target."""
    scores: np.ndarray | None = None
    """(n,), on any scale. A higher score is a higher class."""
    classifier: ClassifierSpec | None = None
    """The model that gave the scores, if it can score any other post too."""
    bias: float | None = None
    """How far its labels' shares may be off, however many there are; see `ShareEstimator`. People have none."""
    shift: np.ndarray | None = None
    """What people's labels show must be added (K,) to those shares."""
