"""Reading a run's scores back, a piece at a time."""

from collections.abc import Iterator, Sequence

from tollspark.core.schemas import Row
from tollspark.inputs.settings import InputSettings
from tollspark.store.lookup import opened_part
from tollspark.store.run import RunFolder


def score_rows(run: RunFolder, columns: Sequence[str]) -> Iterator[Row]:
    """Yield these columns of each row of `scores/`, holding one batch in memory."""
    for batch in run.batches("scores", columns):
        yield from batch.to_pylist()


def has_texts(run: RunFolder) -> bool:
    """Tell whether `scores/` has a `text` column, which `output.text = false` leaves out."""
    for part in run.parts("scores")[:1]:
        with opened_part(run, part) as file:
            return "text" in file.schema_arrow.names
    return False


def settings_of(run: RunFolder) -> InputSettings:
    """Give the `[input]` settings that the run was made with."""
    return InputSettings.model_validate(run.manifest.config["input"])
