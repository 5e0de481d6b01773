"""The method's settings. One default serves all data; `conf/paper.toml` holds the papers' own."""

from typing import Annotated, Literal
from urllib.parse import parse_qsl, urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

RECOMMENDED_MODEL = "intfloat/e5-small-v2"
"""What `--accurate` names."""


METHOD_VERSION = 2
"""Rises when the same settings and posts would give a better model. Models of earlier versions are kept."""
MAX_COMBINED_SOURCES = 6


class Settings(BaseModel):
    """Immutable, and strict about unknown keys. A field's docstring becomes its description in the schema."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)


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


def _word(word: str) -> str:
    if not any(map(str.isalnum, word)) or "@" in word or "://" in word:
        raise ValueError(f"the keyword {word!r} is not a word. Give words or phrases, not handles or links")
    return word


def _word_or_symbol(word: str) -> str:
    return word if any(mark >= "\u2100" and not mark.isspace() for mark in word) and "@" not in word else _word(word)


Word = Annotated[str, Field(max_length=200), AfterValidator(_word)]
Words = Annotated[tuple[Word, ...], BeforeValidator(_as_list), Field(max_length=1000)]
OwnWord = Annotated[str, Field(max_length=200), AfterValidator(_word_or_symbol)]
Lexicon = Annotated[dict[OwnWord, Literal["positive", "negative", "neutral"]], Field(max_length=10_000)]


class ThemeSettings(Settings):
    """`[themes]`: what each target talks about. A change refits the themes, and no sentiment model."""

    count: int = Field(default=12, ge=0, le=50)
    """How many themes are learned for each target; fewer if it has few posts. 0 learns none."""
    keywords: dict[str, Annotated[Words, Field(min_length=1)]] = Field(default_factory=dict, max_length=500)
    """Your own themes, such as `{ baggage = ["bag", "lost luggage"] }`. A post gets a label for each that it names."""

    @field_validator("keywords")
    @classmethod
    def _usable(cls, keywords: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
        for name in (name for name in keywords if name.strip() in ("", "other")):
            raise ValueError(f"a theme cannot be called {name!r}. Choose another name")
        return keywords


class LexiconSettings(Settings):
    """`[lexicon]`: your team's own words and phrases, which outrank what the sources taught."""

    words: Lexicon = {}
    """For all targets, such as `{ sick = "positive", "red eye" = "neutral" }`."""
    targets: dict[str, Lexicon] = {}
    """The same for one target, such as `{ acme = { sick = "negative" } }`. These outrank `words`."""

    def of(self, target: str) -> dict[str, str]:
        """All that apply to this target."""
        both = (*self.words.items(), *self.targets.get(target, {}).items())
        return dict(sorted({" ".join(word.lower().split()): str(value) for word, value in both}.items()))


class RelevanceWords(Settings):
    """Words that tell whether a post is about its target."""

    include: Words = ()
    """A post with one of these is on topic. With no other evidence, a post without any is off topic."""
    exclude: Words = ()
    """A post with one of these, and none to include, is off topic."""


class RelevanceSettings(RelevanceWords):
    """`[relevance]`: words that tell off-topic posts and spam apart, beside the label `irrelevant`."""

    targets: dict[str, RelevanceWords] = {}
    """Further words for one target, such as `{ apple = { exclude = ["pie"] } }`."""

    def of(self, target: str) -> RelevanceWords:
        """All that apply to this target."""
        own = self.targets.get(target, RelevanceWords())
        return RelevanceWords(include=self.include + own.include, exclude=self.exclude + own.exclude)


class SamplingSettings(Settings):
    """`[sampling]`: how many posts learning reads."""

    collection_posts: int = Field(default=10_000, ge=10, le=100_000)
    """The most distinct posts of one collection that learning reads. Every target post is still scored."""
    pooled_posts: int = Field(default=200_000, ge=100, le=2_000_000)
    """The most posts in the pooled classifier, shared out evenly among the sources."""


class StarterSettings(Settings):
    """`[starter]`: the bundled set of model-written, model-labelled posts."""

    join: bool = True
    """Whether the starter set may join sources that are labelled for sentiment. Without sources it is always used."""


class SelectionSettings(Settings):
    """`[selection]`: how each target's sources are chosen."""

    n_sources: int = Field(default=5, ge=0, le=200)
    """How many sources get a classifier of their own for each target: the K of top-K."""
    strategy: Literal["greedy", "similar", "complementary", "random"] = "greedy"
    """`greedy` wants similarity and complementarity; the others are the MSIDA paper's baselines."""
    min_complementarity: float = Field(default=0.05, ge=0, le=1)
    """The share of a source's pivots that no chosen source may have."""
    screen_labels: bool = True
    """Whether a source whose labels look random or inverted is left out."""
    merge_below: int = Field(default=1500, ge=0)
    """A chosen source with fewer posts is joined by the next most similar ones until it has this many."""


class MemberSettings(Settings):
    """`[members]`: the word classifiers that a target's ensemble starts from."""

    pooled: bool = True
    """Whether the classifier on all sources anchors the ensemble. Without it, members start with equal weight."""
    combinations: bool = False
    """Train a member for every combination of the chosen sources, as the TOLL paper does."""
    classifier: Literal["multinomial", "ordinal"] = "multinomial"
    """A weight vector per class, or the TOLL paper's one vector with thresholds."""
    representation: Literal["scl", "sfa", "mvpca", "common", "none"] = "scl"
    """The features that a source and a target share."""
    n_pivots: int = Field(default=300, ge=1, le=2000)
    """Pivots per source-target pair."""
    n_components: int = Field(default=30, ge=1, le=200)
    """Dimensions of the shared representation."""
    neutralise_search_terms: bool = True
    """Mask a target's own name, and words that are in many of its posts and few of the sources'."""


class TollSettings(Settings):
    """`[toll]`: how the members are weighed."""

    enabled: bool = True
    """Whether TOLL weighs the members and vets the first pseudo-labels."""
    class_sizes: Literal["estimated", "equal"] = "estimated"
    """What the candidates' class sizes are centred on."""
    band: float = Field(default=0.05, ge=0, lt=1)
    """How far a class's size may stray from that centre, as a fraction: the paper's β."""
    cost: float = Field(default=2.0, gt=1)
    """The margin's cost c: no row weighs more than c times the average."""
    influence: float = Field(default=0.15, ge=0, le=1)
    """How far member weights move from their starting split towards TOLL's."""
    max_posts: int = Field(default=2000, ge=10, le=100_000)
    """The most posts that TOLL reads; its vote is extended to the rest."""


class MsidaSettings(Settings):
    """`[msida]`: how a target's own words are learned."""

    enabled: bool = True
    """Whether a classifier learns the target's own vocabulary from pseudo-labels."""
    first_threshold: float = Field(default=0.5, ge=0, le=1)
    """The confidence that the first pseudo-labels must pass: the paper's θ1."""
    later_threshold: float = Field(default=0.1, ge=0, le=1)
    """The confidence that later pseudo-labels must pass: the paper's θ2."""
    per_class: bool = True
    """Measure confidence as a percentile within the predicted class, so that no class starves."""
    residual: bool = True
    """The target classifier corrects the starting ensemble, and does not start from nothing."""
    folds: int = Field(default=4, ge=1, le=10)
    """Each post is scored by the one of so many target classifiers that never saw it. 1 turns this off."""
    max_rounds: int = Field(default=2, ge=0, le=100)
    """Rounds after the first pseudo-labels."""


class TransferSettings(Settings):
    """`[transfer]`: how far a model moves from the pooled classifier."""

    adapt: bool = True
    """False scores every target with the pooled classifier alone."""
    validate_on_sources: bool = True
    """Hold out sources to calibrate, and to drop the three amounts below if they do harm. False never drops them."""
    members: float = Field(default=1.0, ge=0, le=2)
    """How far to move from the pooled classifier (0) to the weighted ensemble (1)."""
    self_training: float = Field(default=0.5, ge=0, le=8)
    """A factor on the weight that MSIDA gives its target classifier."""
    class_mix: float = Field(default=0.1, ge=0, le=1)
    """How much labels lean towards the target's end of the scale. 0 also turns off an encoder's cut for macro-F1."""


class LabelSettings(Settings):
    """`[labels]`: how labels are decided, and how the user's own are used."""

    decision: Literal["balanced", "most_probable"] = "balanced"
    """`balanced` treats the classes as equally important; `most_probable` makes the fewest errors."""
    from_targets: bool = False
    """Learn from labels found in the targets' own label column."""
    random: bool = False
    """Declare that labels not from `tollspark sample` are a random draw, so that they may correct the shares."""


class RefitSettings(Settings):
    """`[refit]`: when a change in a target's posts or in the sources costs it its model."""

    growth: float = Field(default=2.0, gt=1)
    """Refit a target once its sample is this many times the one its model was adapted on."""
    drift: float = Field(default=0.75, ge=0, le=1)
    """Refit a target once its H-similarity to the posts its model was adapted on falls below this."""
    source_change: float = Field(default=0.05, ge=0, le=1)
    """Refit once some source has gained, lost or relabelled more than this share of its sample. 0: on any change."""


class LlmSettings(Settings):
    """`[llm]`: the language model that answers for some of each target's posts. Without one, nothing is sent."""

    url: str | None = None
    """An OpenAI-compatible endpoint, such as `http://localhost:11434/v1`. Its key comes from `TOLLSPARK_LLM_KEY`."""
    model: str | None = Field(default=None, min_length=1)
    """The name of a chat model there."""
    function: str | None = Field(default=None, pattern=r"^[\w.]+:\w+$")
    """Instead, a Python function, as `module:name`."""
    posts: int = Field(default=500, ge=0)
    """The most posts of one target that a run asks about."""
    run_posts: int = Field(default=20_000, ge=1)
    """The most posts of all targets together. They share it evenly."""
    about: Annotated[str, Field(max_length=1000)] | dict[str, Annotated[str, Field(max_length=1000)]] = ""
    """What the posts are about: one text, or one for each target, such as `{ acme = "an airline" }`."""
    instructions: str = Field(default="", max_length=3000)
    """Your team's rules for labelling."""
    batch: int = Field(default=20, ge=1, le=100)
    """The most posts in one call."""
    parallel: int = Field(default=4, ge=1, le=64)
    """How many calls to `url` run at once."""
    timeout: float = Field(default=120, gt=0)
    """The seconds that one call may take."""

    @model_validator(mode="after")
    def _names_one_model(self) -> "LlmSettings":
        if bool(self.url) != bool(self.model) or (self.url and self.function):
            raise ValueError("give both llm.url and llm.model, or else llm.function alone")
        address = urlsplit(self.url or "http://host")
        if address.scheme not in ("http", "https") or not address.hostname or address.port == 0:
            raise ValueError("llm.url must be an address such as http://localhost:11434/v1")
        if "@" in address.netloc or {name for name, _ in parse_qsl(address.query)} - {"api-version"}:
            raise ValueError("llm.url may hold no password, and no parameter but api-version. Use TOLLSPARK_LLM_KEY")
        return self

    @property
    def name(self) -> str | None:
        """The model's or the function's, or None if there is neither."""
        return self.function or self.model

    @property
    def destination(self) -> str:
        """Where posts go, for a message."""
        return f"the function {self.function}" if self.function else f"{self.model} at {self.url}"

    def about_of(self, target: str) -> str:
        """What this target is."""
        return self.about if isinstance(self.about, str) else self.about.get(target, "")


class Method(Settings):
    """Everything that a model depends on, apart from the posts."""

    seed: int = Field(default=0, ge=0, lt=2**31)
    """Decides every sample."""
    sampling: SamplingSettings = SamplingSettings()
    starter: StarterSettings = StarterSettings()
    selection: SelectionSettings = SelectionSettings()
    members: MemberSettings = MemberSettings()
    toll: TollSettings = TollSettings()
    msida: MsidaSettings = MsidaSettings()
    transfer: TransferSettings = TransferSettings()
    labels: LabelSettings = LabelSettings()
    encoder: EncoderSettings = EncoderSettings()
    outside: OutsideSettings = OutsideSettings()

    @model_validator(mode="after")
    def _has_a_workable_ensemble(self) -> "Method":
        if self.members.combinations and self.selection.n_sources > MAX_COMBINED_SOURCES:
            raise ValueError(f"members.combinations needs selection.n_sources of at most {MAX_COMBINED_SOURCES}")
        if not self.members.pooled and self.selection.n_sources == 0:
            raise ValueError("members.pooled = false needs selection.n_sources of at least 1")
        return self

    def words_only(self) -> "Method":
        """What the word model depends on, so that it is not trained again for another encoder."""
        return self.model_copy(update={"encoder": EncoderSettings(), "outside": OutsideSettings()})

    def method(self) -> "Method":
        """These settings alone, without what a subclass adds."""
        return Method(**{name: getattr(self, name) for name in Method.model_fields})
