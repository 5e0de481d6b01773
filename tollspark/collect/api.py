"""Requests through tweepy, with the timeouts, retries, spending limit and secrecy that it lacks."""

import logging
import os
import re
from decimal import Decimal
from typing import Any, Protocol, Self

import requests
import tenacity
import tweepy

from tollspark.collect.settings import CollectSettings, QuerySettings
from tollspark.collect.storage import Page, all_posts, results
from tollspark.core.errors import InputError

TOKEN_VARIABLE = "X_BEARER_TOKEN"
# No authors are requested: they cost extra, and scoring does not need them.
_FIELDS = "created_at,lang,note_tweet,referenced_tweets,edit_history_tweet_ids"
# In the naming of X's OpenAPI file, references come only as an expansion, and the edit history comes unasked.
_POST_FIELDS = "created_at,lang,note_post"
_TWEET_NAMING = re.compile(r"tweet\.fields|note_tweet|referenced_tweets|edit_history_tweet_ids")
_ARCHIVE_PAUSE = 1.05

log = logging.getLogger(__name__)


class Clock(Protocol):
    """The part of the `time` module that collecting uses."""

    def time(self) -> float:
        """Return the seconds since 1970."""

    def sleep(self, seconds: float, /) -> None:
        """Return once this many seconds have passed."""


class BudgetSpent(Exception):
    """The smallest possible request might cost more than is left."""


def worst_cost_of_result(query: QuerySettings) -> int:
    """Give the most posts that one result is billed as: it can bring the post it quotes and the one it answers."""
    return 3 if query.buys_originals else 1


class Budget:
    """A run's spending, which is counted in whole posts so that rounding cannot overspend."""

    def __init__(self, settings: CollectSettings) -> None:
        self._limit = int(Decimal(str(settings.budget_usd)) / Decimal(str(settings.usd_per_post)))
        self.spent = 0

    @property
    def left(self) -> int:
        """The number of posts that the run may still be billed for."""
        return self._limit - self.spent

    def page_size(self, query: QuerySettings, smallest: int, largest: int) -> int:
        """Choose the largest page that is affordable at its dearest. Raise BudgetSpent if `smallest` is not."""
        size = min(largest, self.left // worst_cost_of_result(query))
        if size < smallest:
            raise BudgetSpent
        return size


class ApiFailure(Exception):
    """This query cannot go on in this run."""


class AccountStopped(ApiFailure):
    """No query can go on: the usage cap is reached, or the credits are spent."""


class Refused(ApiFailure):
    """X will not take this request, however often it is sent."""

    def __init__(self, message: str, parameters: frozenset[str] = frozenset()) -> None:
        super().__init__(message)
        self.parameters = parameters


class _Transient(ApiFailure):
    def __init__(self, message: str, wait: float | None = None) -> None:
        super().__init__(message)
        self.wait = wait


def has_token() -> bool:
    """Tell whether the environment holds a bearer token, valid or not."""
    return bool(os.environ.get(TOKEN_VARIABLE, "").strip())


def read_token() -> str:
    """Return the bearer token from the environment. A missing or malformed one raises InputError."""
    if not has_token():
        raise InputError(f"{TOKEN_VARIABLE} is not set. Put your X app's bearer token in that environment variable.")
    token = os.environ[TOKEN_VARIABLE].strip()
    # Checked here, since the HTTP library would quote a malformed header in its error.
    if not re.fullmatch(r"[A-Za-z0-9%._~+/=-]+", token):
        raise InputError(
            f"{TOKEN_VARIABLE} holds spaces, quotes or other characters that no token has. Set it to the token alone."
        )
    return token


def content_parameters(query: QuerySettings) -> dict[str, str]:
    """Give the request parameters that choose the fields of a query's posts, and their referenced posts."""
    return {"tweet.fields": _FIELDS} | ({"expansions": "referenced_tweets.id"} if query.buys_originals else {})


class _Session(requests.Session):
    """tweepy hard-codes its host and sets no timeout."""

    def __init__(self, settings: CollectSettings) -> None:
        super().__init__()
        self._settings = settings
        # Otherwise an entry in ~/.netrc would replace the token.
        self.auth = lambda request: request

    def request(self, method: Any, url: Any, *arguments: Any, **options: Any) -> requests.Response:
        url = self._settings.api_url + url[url.index("/2/") :]
        options |= {"timeout": self._settings.timeout_seconds, "allow_redirects": False}
        return super().request(method, url, *arguments, **options)


class Api:
    """A client of the X API. Use it as a context manager, inside which tweepy's debug log is stripped of the token."""

    def __init__(self, settings: CollectSettings, token: str, clock: Clock) -> None:
        self.budget, self.clock = Budget(settings), clock
        self._settings, self._token = settings, token
        self._client = tweepy.Client(token, wait_on_rate_limit=False)
        self._client.session = _Session(settings)
        self._uses_post_naming = False
        self._last_archive_call = 0.0

    def __enter__(self) -> Self:
        logging.getLogger("tweepy.client").addFilter(self._redact_record)
        return self

    def __exit__(self, *_: object) -> None:
        logging.getLogger("tweepy.client").removeFilter(self._redact_record)
        self._client.session.close()

    def get(self, route: str, parameters: dict[str, str], worst_cost: int) -> Page:
        """Fetch one page with retries, and charge the budget. `worst_cost` is the most it could cost, in posts."""
        if worst_cost > self.budget.left:
            raise BudgetSpent
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda e: isinstance(e, _Transient) and worst_cost <= self.budget.left),
            stop=tenacity.stop_after_attempt(self._settings.retries + 1),
            wait=_pause,
            sleep=self.clock.sleep,
            before_sleep=lambda state: log.warning("%s Trying again in %.0f s.", _failure(state), _pause(state)),
            reraise=True,
        )
        try:
            return retrying(self._attempt, route, parameters, worst_cost)
        except _Transient as failure:
            raise ApiFailure(f"{failure} No more attempts fit `collect.retries` and the budget.") from None
        except Refused as refusal:
            if self._uses_post_naming or not _TWEET_NAMING.search(f"{refusal} {refusal.parameters}"):
                raise
        self._uses_post_naming = True
        return self.get(route, parameters, worst_cost)

    def _attempt(self, route: str, parameters: dict[str, str], worst_cost: int) -> Page:
        if route.endswith("/all"):
            self.clock.sleep(max(0.0, self._last_archive_call + _ARCHIVE_PAUSE - self.clock.time()))
        try:
            page = self._client.request("GET", route, params=self._named(parameters)).json()
        except tweepy.HTTPException as error:
            raise self._explain(error.response) from None
        except (requests.RequestException, ValueError, AttributeError, TypeError) as error:
            # The last three are tweepy tripping over an odd error reply. A reply that was lost may still be billed.
            self.budget.spent += 0 if _never_sent(error) else worst_cost
            raise _Transient(f"No usable reply from {self._settings.api_url} ({type(error).__name__}).") from None
        finally:
            if route.endswith("/all"):
                self._last_archive_call = self.clock.time()
        if not _is_page(page, route):
            self.budget.spent += worst_cost
            raise _Transient(f"X's reply is not a page of results: {self._redact(str(page))[:200]}.")
        self.budget.spent += worst_cost if "/counts/" in route else len(all_posts(page))
        return page

    def _named(self, parameters: dict[str, str]) -> dict[str, str]:
        if not self._uses_post_naming:
            return parameters
        named = {key: value for key, value in parameters.items() if key != "tweet.fields"}
        named |= {"post.fields": _POST_FIELDS} if "tweet.fields" in parameters else {}
        return named | ({"expansions": "referenced_posts"} if "expansions" in parameters else {})

    def _explain(self, response: requests.Response) -> Exception:
        status, body = response.status_code, _body(response)
        errors = [error for error in body.get("errors", []) if isinstance(error, dict)]
        detail = " ".join(str(error.get("message", "")) for error in errors).strip() or body.get("detail") or ""
        said = f"HTTP {status} {self._redact(str(detail))[:400]}".strip().rstrip(".")
        if status == 401:
            return InputError(f"X rejected the token in {TOKEN_VARIABLE} ({said}). Set it to a current bearer token.")
        if status == 402 or body.get("title") == "CreditsDepleted":
            return AccountStopped(f"The account's credits are spent ({said}). Buy more, then run again.")
        if body.get("title") == "UsageCapExceeded" or str(body.get("type")).endswith("usage-capped"):
            return AccountStopped(f"The account's usage cap is reached ({said}). Run again once it resets.")
        if status == 429:
            return self._rate_limit(response)
        if status >= 500 or status == 408:
            return _Transient(f"X failed ({said}).")
        fix = "Check that the app has access to this endpoint." if status == 403 else "Check the query's settings."
        named = frozenset(name for error in errors for name in error.get("parameters") or ())
        return Refused(f"X refused the request ({said}). {fix}", named)

    def _rate_limit(self, response: requests.Response) -> ApiFailure:
        reset = response.headers.get("x-rate-limit-reset")
        # With calls remaining, it was the per-second limit, to which the reset time does not apply.
        if reset is None or response.headers.get("x-rate-limit-remaining", "0") != "0":
            return _Transient("X's rate limit was hit.")
        wait = max(0.0, int(reset) - self.clock.time()) + 1
        if wait > self._settings.max_wait_seconds:
            return ApiFailure(f"X's rate limit resets in {wait:.0f} s, beyond `collect.max_wait_seconds`. Run later.")
        return _Transient("X's rate limit was hit.", wait)

    def _redact(self, text: str) -> str:
        return text.replace(self._token, "[token]")

    def _redact_record(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = self._redact(record.getMessage()), ()
        return True


def _failure(state: tenacity.RetryCallState) -> Any:
    return state.outcome and state.outcome.exception()


def _pause(state: tenacity.RetryCallState) -> float:
    return _failure(state).wait or min(2.0**state.attempt_number, 60.0)


def _never_sent(error: Exception) -> bool:
    # requests gives a `reason` only for failures to connect.
    return isinstance(error, requests.ConnectionError) and bool(error.args) and hasattr(error.args[0], "reason")


def _body(response: requests.Response) -> dict[str, Any]:
    try:
        return dict(response.json())
    except ValueError:
        return {}


def _is_page(page: Any, route: str) -> bool:
    if not isinstance(page, dict) or not isinstance(results(page), list):
        return False
    # Errors without `meta` must not pass for the last page of a search.
    complete = bool(page.keys() & {"data", "errors"}) if route == "/2/tweets" else isinstance(page.get("meta"), dict)
    if "/counts/" in route:
        return complete
    return complete and all(isinstance(post, dict) and str(post.get("id")).isdigit() for post in all_posts(page))
