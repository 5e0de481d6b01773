"""Choosing the scored posts that are sampled. A hash of its id decides, since one text can be most of a collection."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tollspark.analysis.score_sums import NO_DAY, day_numbers
from tollspark.text.hashes import crc32

N_HASHES = 2**32
_READ_CHARACTERS = 1000


@dataclass(frozen=True)
class SampleLimits:
    """A post is sampled if its hash is below its collection's `uniform` limit, or below its day's in `daily`."""

    uniform: Mapping[str, int]
    daily: Mapping[str, Mapping[int, int]]
    zone: str

    def draw(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """The sampled posts, with long texts cut, their `day`, and their collection's `place` in `uniform`."""
        places = {name: place for place, name in enumerate(self.uniform)}
        for batch in batches:
            names, days = batch["collection"].dictionary_encode(), day_numbers(batch["created_at"], self.zone)
            own = np.array([places.get(name, -1) for name in names.dictionary.to_pylist()], np.int64)
            pairs = pa.array(days << 32 | names.indices.to_numpy()).dictionary_encode()
            limits = [
                self.of(names.dictionary[pair % 2**32].as_py(), pair >> 32) for pair in pairs.dictionary.to_pylist()
            ]
            rows = np.flatnonzero(crc32(batch["id"]) < np.array(limits, np.int64)[pairs.indices.to_numpy()])
            found = dict(zip(batch.schema.names, batch.take(rows).columns, strict=True))
            if "text" in found:
                found["text"] = pc.utf8_slice_codeunits(found["text"], 0, _READ_CHARACTERS)
            found["day"] = pa.array(days[rows].astype(np.int32), pa.date32(), mask=days[rows] == NO_DAY)
            yield pa.record_batch(found | {"place": own[names.indices.to_numpy()[rows]]})

    def of(self, name: str, day: int) -> int:
        """The limit for a collection's posts of one day."""
        return max(self.uniform[name], self.daily[name].get(day, 0)) if name in self.uniform else 0
