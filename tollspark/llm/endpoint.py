"""One call of an OpenAI-compatible chat endpoint, or of the user's function."""

import importlib
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from tollspark.core.errors import InputError
from tollspark.core.scale import IRRELEVANT, canonical
from tollspark.core.settings import LlmSettings
from tollspark.llm.question import Prompt, Question, ranks_of

KEY_VARIABLE = "TOLLSPARK_LLM_KEY"
_SENT_HEADERS = ("host", "accept-encoding", "connection", "content-type", "content-length")
# Servers refuse different optional fields. These sets are tried in order, until one is accepted.
_OPTIONS = (
    ("temperature", "store", "response_format"),
    ("store", "response_format"),
    ("temperature", "response_format"),
    ("temperature",),
    (),
)
_FIXES = {
    400: "Check llm.model: it must be a chat model that the server has.",
    401: f"Put a valid key in the environment variable {KEY_VARIABLE}.",
    403: f"Check that the key in {KEY_VARIABLE} may use this model.",
    404: "Check llm.model, and that llm.url ends as the server's manual says, usually in /v1.",
}
_CHECK_URL = "Check that the server runs, and that llm.url is its address, which usually ends in /v1."


@dataclass(frozen=True)
class Reply:
    """By each text's place, its label's rank or None for no answer. A text that is left out has failed."""

    ranks: dict[int, int | None] = field(default_factory=dict)
    problem: str = "a reply was cut short, malformed or off the scale"
    """Why texts failed. It quotes nothing from the server, which could repeat a post or the key."""
    fix: str | None = None
    """If the settings are at fault, how to mend them."""
    is_refused: bool = False
    """Whether the model would not answer, for which one post may be enough."""
    is_prose: bool = False
    """Whether it wrote something other than labels, which is how some models refuse."""
    is_final: bool = False
    """Whether further calls would fail too."""
    tokens: tuple[int, int] = (0, 0)


class Function:
    """`llm.function`. It gets one batch at a time, since it may not be safe to call from several threads."""

    parallel = 1

    def __init__(self, name: str) -> None:
        module, _, attribute = name.partition(":")
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
        try:
            self._function = getattr(importlib.import_module(module), attribute)
        except (ImportError, AttributeError) as error:
            raise InputError(f"llm.function cannot load {name}: {error}. Put its module on PYTHONPATH.") from None

    def ask(self, texts: Sequence[str], question: Question) -> Reply:
        """The function's labels for the texts. With `llm.about`, it is first asked which of them are irrelevant."""
        try:
            relevance = replace(question, kind="relevance", labels=(IRRELEVANT, "relevant"), examples=())
            verdicts = self._labels(texts, relevance) if question.about else [None] * len(texts)
            labels = {place: IRRELEVANT for place, one in enumerate(verdicts) if canonical(one) == IRRELEVANT}
            if rest := [place for place in range(len(texts)) if place not in labels]:
                own = replace(question, subjects=tuple(question.subjects[place] for place in rest))
                labels |= zip(rest, self._labels([texts[place] for place in rest], own), strict=True)
        except _Miscounted:
            return Reply(problem="llm.function did not give one label or None for each text")
        except Exception as error:
            return Reply(problem=f"llm.function raised {type(error).__name__}")
        return Reply(ranks_of(labels, question), "llm.function gave labels off the scale")

    def _labels(self, texts: Sequence[str], question: Question) -> list[Any]:
        if len(labels := list(self._function(list(texts), question))) != len(texts):
            raise _Miscounted
        return labels


class _Miscounted(Exception):
    pass


class Endpoint:
    """`llm.url`. The client retries a call twice, and waits as long as the server asks."""

    def __init__(self, settings: LlmSettings, retries: int = 2) -> None:
        try:
            import openai
        except ImportError:
            raise InputError("llm.url needs the `openai` package. Install tollspark with its `llm` extra.") from None
        key, address = os.environ.get(KEY_VARIABLE, "").strip() or "none", urlsplit(settings.url or "")
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{KEY_VARIABLE} holds a character that no key has. Copy the key again.")

        def own_headers_only(request: Any) -> None:
            """The client would add what OPENAI_* variables hold, whichever server it talks to."""
            for name in set(request.headers).difference(_SENT_HEADERS):
                del request.headers[name]
            request.headers.update({"authorization": f"Bearer {key}", "user-agent": "tollspark"})

        self.parallel, self._model, self._first_options = settings.parallel, settings.model or "", 0
        self._client = openai.OpenAI(
            base_url=address._replace(query="").geturl(),
            default_query=dict(parse_qsl(address.query)),
            api_key=key,
            max_retries=retries,
            timeout=openai.Timeout(settings.timeout, connect=5),
            http_client=openai.DefaultHttpxClient(follow_redirects=False, event_hooks={"request": [own_headers_only]}),
        )

    def ask(self, texts: Sequence[str], question: Question) -> Reply:
        """The model's labels for the texts."""
        return self.call(Prompt(texts, question))

    def call(self, prompt: Prompt) -> Reply:
        """What the prompt reads in the model's reply. No fault of the server raises an error."""
        import openai

        form = {"type": "json_schema", "json_schema": {"name": "labels", "strict": True, "schema": prompt.schema}}
        values = {"temperature": 0, "store": False, "response_format": form}
        for place in range(self._first_options, len(_OPTIONS)):
            options: dict[str, Any] = {name: values[name] for name in _OPTIONS[place]} | {"messages": prompt.messages}
            try:
                completion = self._client.chat.completions.create(model=self._model, **options)
            except openai.APIStatusError as error:
                if error.code == "content_filter":
                    return Reply(is_refused=True)
                if error.status_code in (400, 422) and place < len(_OPTIONS) - 1:
                    continue
                return _rejected(error.status_code, error.code)
            except openai.APIConnectionError as error:
                is_slow = isinstance(error, openai.APITimeoutError) and "Connect" not in type(error.__cause__).__name__
                return (
                    Reply(problem="a call timed out")
                    if is_slow
                    else Reply(problem="it cannot be reached", fix=_CHECK_URL)
                )
            except ValueError:  # Its body is not the JSON that it claims to be.
                completion = None
            self._first_options = place
            return _read(completion, prompt)
        raise AssertionError("The last options end the loop.")


def _rejected(status: int, code: str | None) -> Reply:
    if code == "insufficient_quota":
        return Reply(problem="the account's credit is spent", is_final=True)
    fix = None if status in (408, 409, 429) or status >= 500 else _FIXES.get(status, _CHECK_URL)
    return Reply(problem=f"it answered with status {status}", fix=fix, is_final=status in (401, 403, 404))


def _read(completion: Any, prompt: Prompt) -> Reply:
    """The client checks nothing: a web page comes as a string, and an error as a completion without choices."""
    try:
        choice, usage = completion.choices[0], completion.usage
        is_refused = bool(choice.finish_reason == "content_filter" or choice.message.refusal)
        ranks = {} if is_refused else prompt.read(choice.message.content or "")
        is_prose = choice.finish_reason == "stop" and "{" not in (choice.message.content or "{")
    except (AttributeError, TypeError, LookupError):
        return Reply(problem="it did not answer with a chat completion", fix=_CHECK_URL)
    told = [getattr(usage, name, None) for name in ("prompt_tokens", "completion_tokens")]
    used = (own if isinstance(own, int) else guess for own, guess in zip(told, prompt.tokens, strict=True))
    return Reply(ranks, is_refused=is_refused, is_prose=is_prose, tokens=(next(used), next(used)))
