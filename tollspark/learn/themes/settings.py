"""The settings of themes."""

from typing import Annotated

from pydantic import Field, field_validator

from tollspark.core.settings import Settings


class ThemeSettings(Settings):
    """`[themes]`: what each target talks about. A change refits the themes, and no sentiment model."""

    count: int = Field(default=12, ge=0, le=50)
    """How many themes are learned for each target; fewer if it has few posts. 0 learns none."""
    keywords: dict[str, Annotated[tuple[str, ...], Field(min_length=1)]] = Field(default_factory=dict, max_length=50)
    """Your own themes, such as `{ baggage = ["bag", "lost luggage"] }`. A post gets the first whose keyword it has."""

    @field_validator("keywords")
    @classmethod
    def _usable(cls, keywords: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
        for name, words in keywords.items():
            if name.strip() in ("", "other"):
                raise ValueError(f"a theme cannot be called {name!r}. Choose another name")
            for word in words:
                if not any(map(str.isalnum, word)) or "@" in word or "://" in word:
                    raise ValueError(f"the keyword {word!r} is not a word. Give words or phrases, not handles or links")
        return keywords
