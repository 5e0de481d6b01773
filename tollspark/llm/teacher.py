"""A language model as a teacher: it is asked in batches, several at once, and given up on when it keeps failing."""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace

from tollspark.core.errors import InputError
from tollspark.core.settings import LlmSettings
from tollspark.llm.endpoint import Endpoint, Function, Reply
from tollspark.llm.question import BATCH_BYTES, Question, shortened

_FAILURES_IN_A_ROW = 6


def batches(texts: Sequence[str], size: int) -> list[range]:
    """The places of the texts that go into each call."""
    found, start, n_bytes = [], 0, 0
    for place, text in enumerate(texts):
        n_bytes += (own := len(shortened(text).encode()))
        if place - start == size or n_bytes > BATCH_BYTES:
            found.append(range(start, place))
            start, n_bytes = place, own
    return [*found, range(start, len(texts))] if texts else []


def require_working(settings: LlmSettings) -> None:
    """Make one trial call, about a made-up post. Raises InputError if the URL, the key or the model is wrong."""
    question = Question(("negative", "positive"), subjects=(None,))
    reply = Endpoint(settings.model_copy(update={"timeout": min(settings.timeout, 10)}), retries=0).ask(
        ["Good."], question
    )
    if reply.fix:
        raise InputError(f"Cannot ask {settings.destination}: {reply.problem}. {reply.fix}")


class LanguageModel:
    """Asks for one run. `used` counts its calls, posts and tokens, and `problems` the posts that failed by cause."""

    def __init__(self, settings: LlmSettings) -> None:
        self._asked = Function(settings.function) if settings.function else Endpoint(settings)
        self._size, self._failures = settings.batch, 0
        self.used, self.problems = Counter[str](), Counter[str]()

    @property
    def is_given_up(self) -> bool:
        """Whether it has failed so often, or in such a way, that this run makes no more calls."""
        return self._failures >= _FAILURES_IN_A_ROW

    def answer(self, texts: Sequence[str], question: Question) -> Iterator[dict[int, int | None]]:
        """Yield each reply as it comes: by a text's place, its label's rank or None. Texts that fail are left out."""
        waiting, running = batches(texts, self._size), dict[Future[Reply], range]()
        with ThreadPoolExecutor(self._asked.parallel) as threads:
            while running or (waiting and not self.is_given_up):
                while waiting and not self.is_given_up and len(running) < self._asked.parallel:
                    places = waiting.pop(0)
                    own = replace(question, subjects=question.subjects[places.start : places.stop])
                    running[threads.submit(self._asked.ask, texts[places.start : places.stop], own)] = places
                for call in wait(running, return_when=FIRST_COMPLETED).done:
                    places, reply = running.pop(call), call.result()
                    self.used.update(calls=1, input_tokens=reply.tokens[0], output_tokens=reply.tokens[1])
                    ranks = {0: None} if reply.is_refused else reply.ranks
                    if not self.is_given_up:
                        self._failures = _FAILURES_IN_A_ROW if reply.is_final else 0 if ranks else self._failures + 1
                    # One post must not cost the others their answers.
                    if (reply.is_refused or (reply.is_prose and not self.is_given_up)) and len(places) > 1:
                        waiting += places[: len(places) // 2], places[len(places) // 2 :]
                        continue
                    self.used.update(posts=len(places), answers=sum(rank is not None for rank in ranks.values()))
                    self.problems += Counter({reply.problem: len(places) - len(ranks)})
                    yield {places[place]: rank for place, rank in ranks.items()}
