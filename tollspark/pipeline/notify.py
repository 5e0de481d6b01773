"""Sending a run's one message through Apprise, and remembering in the output folder what was sent and what is owed."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from pydantic import BaseModel

from tollspark.config import AlertSettings
from tollspark.core.errors import InputError, mendable_cause, printable, require_readable
from tollspark.core.progress import log
from tollspark.report.alerts import Line, Seen, calm_line, failure, lines_of
from tollspark.store.cache import fingerprint
from tollspark.store.output import Output
from tollspark.store.run import RunFolder

URLS_VARIABLE = "TOLLSPARK_ALERT_URLS"
ALERTS_VERSION = 1
_STATE, _KEYS_KEPT, _LINES_SHOWN, _LINES_OWED = "_alerts.json", 20_000, 12, 200
# Chat programs make mentions, links and markup of these.
_LOOKALIKES = str.maketrans("@<>[]`*~|", "＠‹›［］ˋ∗∼∣")


class State(BaseModel):
    """`owed` holds the lines that a channel has yet to get. A channel is named by its URL's place and scheme."""

    format_version: int = ALERTS_VERSION
    announced: list[str] = []
    owed: dict[str, list[str]] = {}
    seen: dict[str, Seen] = {}


def channels() -> dict[str, str]:
    """The secret URLs, by a name that can be shown."""
    urls = enumerate(os.environ.get(URLS_VARIABLE, "").split(), 1)
    return {f"URL {place} ({''.join(re.findall(r'^([a-z0-9]{1,20})://', url)) or '?'})": url for place, url in urls}


def defused(text: str) -> str:
    """One line that mentions nobody, and links nowhere."""
    plain = printable(" ".join(text.split())).translate(_LOOKALIKES)
    return re.sub(r"(?i)(?<=:)(?=//)|(?<=www)(?=\.)", " ", plain)


def deliver(url: str, lines: Sequence[str]) -> str | None:
    """Send one message. Gives what went wrong, in words that hold nothing of the URL."""
    try:
        import apprise
    except ImportError:
        return "the `apprise` package is missing. Install tollspark with its `alerts` extra"
    more = [f"There are {len(lines) - _LINES_SHOWN:,} more. See the report."] * (len(lines) > _LINES_SHOWN)
    # Apprise and the libraries below it would log tokens.
    level = logging.root.manager.disable
    logging.disable()
    try:
        if not (sender := apprise.Apprise()).add(url):
            return "Apprise cannot read it. Check it against Apprise's manual"
        body = "\n\n".join([*map(defused, lines[:_LINES_SHOWN]), *more])
        return None if sender.notify(body, "tollspark", body_format="text") else "the service did not take the message"
    finally:
        logging.disable(level)


@contextmanager
def announcing_failure(output: str) -> Iterator[None]:
    """Sends word of an error within it, and raises that again."""
    try:
        yield
    except Exception as error:
        cause = str(error) if isinstance(error, InputError) else mendable_cause(error)
        line = failure(cause or f"It met a {type(error).__name__}. See the job's log.")
        _announce(output, lambda _: [line])
        raise


def announce(run: RunFolder, settings: AlertSettings, output: str) -> None:
    """Send what a finished run has found that has not been sent yet."""
    _announce(output, lambda state: _tonight(run, settings, state, Output(output)))


def _tonight(run: RunFolder, settings: AlertSettings, state: State, output: Output) -> list[Line]:
    if not run.manifest.alerts.gates_failed and output.latest() != run.id:  # A backfill brings no news.
        return []
    # Another job that shares the folder has other targets altogether.
    last = {name for run_id in output.published()[-2:-1] for name in output.collections_of(run_id)}
    gone = last - (own := {*run.manifest.models, *run.manifest.alerts.failed_targets})
    lines, calm = lines_of(run, settings, state.seen, gone if last & own else ()), calm_line(run)
    known = set(state.announced)
    is_news = any(fingerprint(line.key) not in known for line in lines)
    # A stopped feed or a held-back run is not calm, even if it has been announced.
    if not settings.when_calm or any(not line.key.startswith(("turn", "rule")) for line in lines):
        return lines
    return [*lines, calm._replace(text="" if is_news else calm.text)]


def _announce(folder: str, find: Callable[[State], list[Line]]) -> None:
    """Nothing that goes wrong here undoes the night."""
    if not (urls := channels()):
        return
    try:
        state = _load(folder)
        known = set(state.announced)
        new = {key: line for line in find(state) if (key := fingerprint(line.key)) not in known}
        lines, owed = [line for line in new.values() if line.text], state.owed
        state.announced, state.owed = [*state.announced, *new][-_KEYS_KEPT:], {}
        for name, url in urls.items():
            texts = [f"{line.text} For example: “{line.quote}”" if line.quote else line.text for line in lines]
            if not (texts := texts + owed.get(name, [])):
                log.info("No alert is due for %s, since there is nothing that it has not been told.", name)
            elif problem := deliver(url, texts):
                log.warning("The alert did not reach %s: %s. The next run tries again.", name, problem)
                state.owed[name] = [*(line.text for line in lines), *owed.get(name, [])][:_LINES_OWED]
            else:
                log.info("An alert was sent to %s.", name)
        (output := Output(folder)).files.write(output.path(_STATE), state.model_dump_json().encode())
    except Exception as error:
        log.warning("Alerts failed with a %s, so one may be missing or come twice.", type(error).__name__)


def _load(folder: str) -> State:
    """A folder that cannot be read must not silence the news of that."""
    with suppress(Exception):
        state = State.model_validate_json((output := Output(folder)).files.read(output.path(_STATE)))
        require_readable(state.format_version, ALERTS_VERSION, _STATE)
        return state
    return State()
