"""The file that a person labels."""

import io
from collections.abc import Sequence

from tollspark.core.errors import InputError
from tollspark.core.spreadsheets import write_csv, write_xlsx
from tollspark.fs.base import FileInfo
from tollspark.fs.files import file_system
from tollspark.inputs.paths import ResolvedInput
from tollspark.inputs.settings import InputSettings, InputSpec
from tollspark.labelling.choosing import ChosenPosts
from tollspark.labelling.labels import read_labels

# A cell of a spreadsheet holds only so much, and a longer one breaks the row.
_MAX_CHARACTERS = 4_000
_WIDTHS = {"collection": 20, "id": 30, "subject": 20, "text": 90, "label": 20}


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
        write_xlsx(content, header, rows, widths=_WIDTHS, choices={"label": [*scale, "skip"]})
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
