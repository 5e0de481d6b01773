"""Settings for pretrained encoders, and for models that were trained elsewhere."""

from typing import Literal

from pydantic import Field, field_validator

from tollspark.core.settings import Settings

RECOMMENDED_MODEL = "intfloat/e5-small-v2"
"""What `--accurate` names."""


def _as_list(value: object) -> object:
    """One item needs no brackets, which are awkward in a shell."""
    return [value] if isinstance(value, str) else value


class EncoderSettings(Settings):
    """Which pretrained encoder joins the word model, and how many posts it reads."""

    model: str | None = Field(default=None, min_length=1)
    """A Hugging Face name or a local folder; `--accurate` names the recommended one. Unset: words alone."""
    depth: float = Field(default=0.75, gt=0, le=1)
    """The share of the model's layers that run. The last ones serve its own training task more than sentiment."""
    max_tokens: int = Field(default=192, ge=8, le=8192)
    """A longer post is read from its beginning and its end."""
    precision: Literal["fast", "full"] = "fast"
    """`fast` is int8 on a CPU and 16 bits on a GPU; `full` is 32 bits."""
    tune_posts: int = Field(default=15_000, ge=0, le=500_000)
    """The most source posts that the encoder is fine-tuned on; fewer if they are long. 0 keeps it frozen."""
    source_posts: int = Field(default=60_000, ge=100, le=500_000)
    """The most source posts that a frozen encoder reads, shared out evenly among the sources."""
    target_posts: int = Field(default=10_000, ge=20, le=100_000)
    """How many posts of each target's sample the encoder reads, to adapt on and to teach the word model."""
    budget: float = Field(default=0.2, ge=0, le=1)
    """The share of a target's other posts that it reads: those that the word model is least sure of."""
    languages: tuple[str, ...] = ()
    """Languages that the model reads beyond those that its vocabulary shows, as two-letter codes."""

    _listed = field_validator("languages", mode="before")(_as_list)


class OutsideSettings(Settings):
    """Models that were trained elsewhere, whose scores join each target's ensemble."""

    classifiers: tuple[str, ...] = ()
    """Hugging Face sequence classifiers, by name or folder, whose labels name sentiments or stars."""
    tables: tuple[str, ...] = ()
    """CSV or Parquet files with `id`, `score` and optionally `collection`. They may cover only some posts."""
    runs: tuple[str, ...] = ()
    """Other teams' tollspark runs, whose pooled classifiers join in."""

    _listed = field_validator("classifiers", "tables", "runs", mode="before")(_as_list)
