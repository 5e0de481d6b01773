"""Which rows of several runs' scores are current. The SQL views, the history and pruning all use this one rule.

A later run's row replaces an earlier one that has the same name, which is its `post_key` or else its `id`. So it does
if its `former_id` is that name. It also does where both have the same id in their files and the same text, unless both
have a `post_key`, which knows better. The SQL runs in Spark and in DuckDB alike.
"""

from tollspark.core.schemas import LONG_ID

NAMING_COLUMNS = ("id", "source_id", "former_id", "post_key", "is_repost", "text_key")
NAME, OWN_ID = "_tollspark_name", "_tollspark_own_id"
_NEWEST = ("_tollspark_by_name", "_tollspark_by_text", "_tollspark_without_key", "_tollspark_by_former_id")
HELPER_COLUMNS = (NAME, OWN_ID, *_NEWEST)


def named_sql(scores: str) -> str:
    """The rows of a table of scores, with their NAME and OWN_ID.

    The first two releases gave row numbers no key, and stored no `is_repost`. In their runs, an id of one digit shows
    that the short ids are row numbers.
    """
    return f"""SELECT s.*,
    coalesce(s.post_key, CASE WHEN z.run_id IS NULL THEN s.id ELSE concat(s.id, '~', s.text_key) END) AS {NAME},
    CASE WHEN instr(s.id, s.source_id) = 1 THEN s.source_id ELSE s.id END AS {OWN_ID}
  FROM {scores} s LEFT JOIN (
    SELECT DISTINCT run_id, collection FROM {scores} WHERE is_repost IS NULL AND source_id BETWEEN '0' AND '9'
      AND length(source_id) = 1
  ) z ON s.run_id = z.run_id AND s.collection = z.collection AND length(s.source_id) < {LONG_ID}"""


def current_sql(named: str, columns: str) -> str:
    """These columns of the current rows among those that `named_sql` gave."""
    by_name, by_text, without_key, by_former_id = _NEWEST
    same_text = f"OVER (PARTITION BY h.collection, h.{OWN_ID}, h.text_key)"
    return f"""SELECT {columns} FROM (
    SELECT h.*, max(h.run_id) OVER (PARTITION BY h.collection, h.{NAME}) AS {by_name}, n.run_id AS {by_former_id},
      max(h.run_id) {same_text} AS {by_text},
      max(CASE WHEN h.post_key IS NULL THEN h.run_id END) {same_text} AS {without_key}
    FROM {named} h LEFT JOIN (
      SELECT collection, former_id, max(run_id) AS run_id FROM {named} WHERE former_id IS NOT NULL
      GROUP BY collection, former_id
    ) n ON h.collection = n.collection AND h.{NAME} = n.former_id
  ) posts
  WHERE run_id = {by_name} AND run_id >= coalesce({by_former_id}, run_id)
    AND run_id >= coalesce(CASE WHEN post_key IS NULL THEN {by_text} ELSE {without_key} END, run_id)"""
