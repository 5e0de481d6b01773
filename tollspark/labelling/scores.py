"""Reading a run's scores back, a piece at a time."""

from collections.abc import Iterator, Sequence

from tollspark.core.schemas import SUBJECT_COLUMNS, Row, has_own
from tollspark.inputs.settings import InputSettings
from tollspark.store.lookup import score_columns
from tollspark.store.run import RunFolder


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
