"""A feed that overlaps the last night's, and cuts a day in two."""

from datetime import timedelta

import pyarrow as pa
import pyarrow.parquet as pq

import tollspark
from tests.pipeline.team import FIRST_DAY, exit_code
from tests.store.nights import in_spark
from tests.synthetic import posts, word

DAILY = "SELECT collection, CAST(day AS STRING), label, n_posts FROM tollspark_trends WHERE n_posts > 0"
CURRENT = """SELECT collection, strftime(make_timestamp(epoch_us(created_at){}), '%Y-%m-%d'), label, count(*)
FROM tollspark_current GROUP BY ALL"""


def test_no_post_counts_twice_and_a_new_event_is_an_alert(team, spark):
    # The first night had the posts 0 to 69, ten a day. Day 5 comes again whole, and day 6 in part with ten more.
    old = pq.read_table(team.target("kettle")).to_pylist()
    fuse, (texts, _) = word("fuse"), posts(50, "kettle", seed=1)
    new = [
        {"id": f"new{n}", "text": f"{text} {fuse * (n >= 10)}", "created_at": FIRST_DAY + timedelta(6 + (n >= 10))}
        for n, text in enumerate(texts)
    ]
    rows = [row | {"country": ["se", "no"][n % 2]} for n, row in enumerate(old[50:65] + new)]
    pq.write_table(pa.Table.from_pylist(rows), team.target("kettle"))
    second = team.run("--set", "input.keep_columns=['country']", targets=["kettle"])

    assert sorted(team.query(DAILY)) == sorted(team.query(CURRENT.format(""))) == in_spark(spark, team.output, DAILY)
    for view in ("shares", "themes"):
        totals = team.query(f"SELECT collection, sum(n_posts) FROM tollspark_{view} GROUP BY ALL ORDER BY 1")
        assert totals == [("kettle", 120), ("tram", 70)]
    assert sum(tollspark.open_run(team.out).history("trends")["n_posts"].to_pylist()) == 120
    themes = {row["theme"]: row["n_posts"] for row in second.rows("themes") if row["n_posts"]}
    assert themes == dict(
        team.query(f"SELECT theme, count(*) FROM tollspark_history WHERE run_id = '{second.id}' GROUP BY ALL")
    )

    groups = [row for row in second.rows("group_shares") if row["n_posts"]]
    by_country = "SELECT country, label, count(*) FROM tollspark_history WHERE country IS NOT NULL GROUP BY ALL"
    assert sorted((row["value"], row["label"], row["n_posts"]) for row in groups) == sorted(team.query(by_country))

    (alert,) = second.manifest.alerts.events
    assert (alert.day, alert.words[0]) == (FIRST_DAY.date() + timedelta(7), fuse)
    ((gone, *others),) = (ids for (ids,) in team.query("SELECT example_ids FROM tollspark_events"))
    assert exit_code("purge", "--id", gone, team.out) == 0
    assert in_spark(spark, team.output, "SELECT example_ids FROM tollspark_events") == [(others,)]
    assert not [path for path in team.out.rglob("*.parquet") if repr(gone) in str(pq.read_table(path).to_pylist())]

    # In Auckland, noon UTC is on the next day. The earlier days are counted again from the runs that hold them.
    third = team.run(
        "--set", "output.time_zone=Pacific/Auckland", "--set", "input.keep_columns=['country']", targets=["kettle"]
    )
    moved = [row for row in team.query(CURRENT.format(" + 86400000000")) if row[0] == "kettle"]
    assert sorted(team.query(f"{DAILY} AND collection = 'kettle'")) == sorted(moved)
    assert third.manifest.themes == second.manifest.themes
