"""Files from other languages and tools, which are read by what their columns hold."""

import csv
import io
import json
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tollspark.core.errors import InputError
from tollspark.inputs.times import parse_times

TEXTS = [f"The tram to {place} was late again today" for place in ("Ash", "Elm", "Fir", "Oak", "Yew", "Box")]
OTHERS = [f"We like the view of {place} very much" for place in ("Ash", "Elm", "Fir", "Oak", "Yew", "Box")]
DAYS = [f"2026-03-{day} 09:30:00" for day in range(14, 20)]
FIRST = int(datetime(2026, 3, 14, 9, 30, tzinfo=UTC).timestamp() * 1e6)


def table(*above, **columns):
    csv.writer(text := io.StringIO()).writerows([*above, list(columns), *zip(*columns.values(), strict=True)])
    return text.getvalue()


def workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for name, text in sheets.items():
        sheet = book.create_sheet(name)
        for row in csv.reader(io.StringIO(text)):
            sheet.append(row)
    book.save(content)
    return content.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        table(Meinung=TEXTS),
        "\n".join(TEXTS),
        table(номер=range(6), отзыв=TEXTS, город=["Omsk"] * 6),
        table(cta_text=["Read more"] * 6, opinion_body=TEXTS),
        table(post=[OTHERS[0]] * 3 + [OTHERS[1]] * 3, comment=TEXTS),
        table(post_text=[*OTHERS[:4], *[OTHERS[3]] * 2], comment_text=TEXTS),
        table(opinión=TEXTS, **{"respuesta del dueño": [one * 3 for one in OTHERS]}),
        table(["Review", "Rating", "Posted"], Comment=TEXTS, Note=[1, 5] * 3, Date=DAYS),
        table(text=TEXTS, food=["Not answered", *"12345"], staff=["No visit", *"12345"]),
        workbook(About="Field,Comment\ndate,In UTC", Data=table(text=TEXTS, stars=[1] * 6, date=DAYS)),
        json.dumps(
            [{"text": TEXTS[0], "Replies": [{"gone": 1, "latestComments": [{"text": one} for one in TEXTS[1:]]}]}]
        ),
        table(Meinung=TEXTS, **{"": [""] * 6}),
        "sep=,\n" + table(Meinung=TEXTS),
        table(["Who", "", "What", ""], ["A report"], Name=["Al"] * 6, Tag=DAYS, Meinung=TEXTS, Note=[1] * 6),
        table(manifest=[f"<?xml a b c d e {n}?>" for n in range(6)], words=TEXTS),
        table(["About you", "", "Survey"], Respondent=range(6), Submitted=DAYS, Remarks=TEXTS),
        table(Start=["Start Date", '{"ImportId":"a"}', *DAYS], Q1=["What did you think?", '{"ImportId":"b"}', *TEXTS]),
        table(Person=["", *range(100, 106)], Remarks=["Open-Ended Response", *TEXTS]),
        "\n".join(f"{'7' * n},{'Irrelevant' if not n else 'Negative'},{text}" for n, text in enumerate(TEXTS)),
        workbook(About="Made by,the shop\nMade on,Monday", Data=table(Nr=range(6), Tag=DAYS, Antwort=TEXTS)),
        json.dumps(
            [
                {
                    "text": TEXTS[0],
                    "replies": {"data": [{"text": TEXTS[1], "children": [{"text": one} for one in TEXTS[2:]]}]},
                }
            ]
        ),
    ],
    ids=range(21),
)
def test_the_prose_is_the_text(load, save, content):
    assert load(save(content)).texts == TEXTS


@pytest.mark.parametrize(
    ("texts", "others"),
    [(TEXTS[:2] * 3, OTHERS), (sorted(TEXTS[:2] * 3), [OTHERS[0], *[""] * 5])],
    ids=["retweets", "several people's labels"],
)
def test_a_text_may_repeat(load, save, texts, others):
    assert load(save(table(id=range(100, 106), text=texts, comment=others))).texts == texts


@pytest.mark.parametrize("values", [[f"4.1.{n}" for n in range(8, 14)], [f"197{n}-03-14" for n in range(6)]])
def test_versions_and_birthdays_are_no_times(load, save, values):
    assert load(save(table(text=TEXTS, app=values))).posts[0]["created_at"] is None


def test_a_post_whose_time_was_not_found_before_keeps_that_id(load, save):
    path = save(table(feedback=TEXTS, Erstellt=DAYS))
    assert load(path).posts[0]["former_id"] == load(path, columns={"created_at": ""}).posts[0]["id"]


def test_two_columns_that_fit_are_both_named(load, save):
    with pytest.raises(InputError, match="'eins' or 'zwei' could each be the text"):
        load(save(table(eins=TEXTS, zwei=OTHERS)))
    with pytest.raises(InputError, match="'von' or 'bis' could each be the time"):
        load(save(table(text=TEXTS, von=DAYS, bis=[day.replace("-03-", "-05-") for day in DAYS])))


@pytest.mark.parametrize(
    ("columns", "settings"),
    [
        ({"Pros": OTHERS, "Cons": TEXTS}, {}),
        ({"title": OTHERS, "body": TEXTS, "product_title": TEXTS[::-1]}, {}),
        ({"b": TEXTS, "a": OTHERS}, {"columns": {"text": ["a", "b"]}}),
    ],
)
def test_a_review_in_two_columns_is_joined(load, save, columns, settings):
    assert load(save(table(**columns)), **settings).texts == list(map("\n\n".join, zip(OTHERS, TEXTS, strict=True)))


@pytest.mark.parametrize(
    "columns",
    [
        {"created_at": [f"2026-06-01 07:00:0{n}" for n in range(6)], "timestamp": DAYS},
        {"answer_time": [day.replace("-03-", "-04-") for day in DAYS], "review_time": DAYS},
        {"publié le": DAYS, "date de réponse": [day.replace("-03-", "-04-") for day in DAYS]},
        {"created_at": [DAYS[0]] * 3 + [DAYS[1]] * 3, "run_time": [f"2026-03-15 10:00:0{n}" for n in range(6)]},
        {"Submitted": [*(46095 + 9.5 / 24 + n for n in range(5)), "#VALUE!"]},
        {"video_date": ["2026-01-02 10:11:12"] * 6, "comment_date": DAYS},
        {"Time to Resolution": [day.replace("-03-", "-04-") for day in DAYS], "Eingang": DAYS},
        {"Eingang": [46095 + 9.5 / 24 + n for n in range(6)], "views": range(45000, 45006)},
    ],
)
def test_the_time_is_that_of_writing(load, save, columns):
    assert load(save(table(text=TEXTS, **columns))).posts[0]["created_at"] == FIRST


@pytest.mark.parametrize(
    ("columns", "label"),
    [
        ({"rating": [4.3] * 6, "review_rating": [5, 1] * 3}, "5"),
        ({"rating": [4.5, 4.0] * 3, "review_rating": [5, 1] * 3}, "5"),
        ({"nilai": ["⭐⭐", "Bintang 5", "4,0 van 5 sterren"] * 2}, "2"),
        ({"target": [f"@shop{n}" for n in range(6)]}, None),
        ({"note": ["4.0 out of 5 stars", "1.0 out of 5 stars"] * 3}, "4"),
        ({"nilai": ["2 bintang", "5 bintang"] * 3}, "2"),
        ({"Wertung": ["★★★☆☆", "★☆☆☆☆"] * 3}, "3"),
        ({"verdict": ["Not Recommended", "Recommended"] * 3}, "not recommended"),
    ],
)
def test_the_label_is_the_posts_own(load, save, columns, label):
    assert load(save(table(text=TEXTS, **columns))).posts[0]["label"] == label


@pytest.mark.parametrize(
    "spelling",
    [
        "14 mars 2026 à 09:30", "14 de marzo de 2026, 9:30", "14. März 2026 um 09:30 Uhr", "2026年3月14日 上午9:30",
        "14 Maret 2026 16:30 WIB", "2026-03-14 06:30:00 BRT", "9:30 AM · Mar 14, 2026",
        "14/03/2026 à 09:30", "14.03.2026 09:30 Uhr", "Posted on March 14, 2026 at 9:30",
    ],
)  # fmt: skip
def test_dates_in_words(spelling):
    unsure = ["14 mars 2026 à 09:30 CST", "il y a 2 jours", "mars 2026"]
    every, plain = parse_times(pa.array([spelling, *unsure]), None, None)
    assert (every.to_pylist(), plain.null_count) == ([FIRST, None, None, None], 4)


@given(st.datetimes(datetime(2026, 3, 27), datetime(2026, 3, 31)), st.sampled_from(["%H:%M:%S.%f", "%I:%M:%S.%f %p"]))
def test_a_day_is_parsed_once_and_its_clocks_are_added(moment, clock):
    expected = round(moment.replace(tzinfo=ZoneInfo("Europe/Paris"), fold=0).timestamp() * 1e6)
    assert parse_times(pa.array([moment.strftime(f"%d %b %Y {clock}")]), "Europe/Paris", None)[0][0].as_py() == expected


POLISH = ["Tramwaj znów się spóźnił, żałuję", "Świetna obsługa, dziękuję bardzo", "Gorąco polecam tę linię każdemu"]
TURKISH = [
    "Tramvay yine geç kaldı, çok kızgınım",
    "Şoför çok nazikti, teşekkürler",
    "Bu hattı herkese öneririm, sağ olun",
]


@pytest.mark.parametrize(("texts", "encoding"), [(POLISH, "cp1250"), (TURKISH, "cp1254")])
def test_a_code_page_is_read_and_the_earlier_misreading_names_the_same_post(load, save, texts, encoding):
    content = table(text=texts, date=DAYS[:3]).encode(encoding)
    found, misread = load(save(content)), load(save(content), encoding="cp1252")
    assert found.texts == texts != misread.texts
    assert [post["former_id"] or post["id"] for post in found.posts] == [post["id"] for post in misread.posts]


@pytest.mark.parametrize("text", ["电车又晚点了", "รถรางมาช้าอีกแล้ว", "전차가 또 늦었어요", "ट्राम फिर देर से आई"])
def test_doubly_encoded_scripts_are_mended(load, save, text):
    assert load(save(json.dumps([{"content": text.encode().decode("latin-1")}]))).texts == [text]


def test_rows_for_reactions_are_no_faults(load, save):
    found = load(save(table(Content=[*TEXTS, *[""] * 6], Reaction=[""] * 6 + ["👍"] * 6)), max_reject_share=0.1)
    assert (found.texts, found.counts.rejected) == (TEXTS, 0)


def test_a_workbooks_escapes_are_decoded(load, save):
    assert load(save(workbook(Data=table(text=["one_x000B_two", "a_x005F_x000B_"])))).texts == [
        "one\x0btwo",
        "a_x000B_",
    ]


def test_sparks_older_times_are_in_utc(load, tmp_path):
    posts = pa.table({"text": ["a"], "created_at": pa.array([FIRST], pa.timestamp("us"))})
    pq.write_table(posts, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    assert load(tmp_path / "a.parquet", time_zone="Asia/Tokyo").posts[0]["created_at"] == FIRST


@pytest.mark.parametrize(
    ("record", "field", "expected"),
    [
        (
            {"subreddit": "a", "body": "b", "created": FIRST // 10**6 + 28800, "created_utc": FIRST // 10**6},
            "created_at",
            [FIRST],
        ),
        (
            {"conversation_id": 1, "tweet": "a", "created_at": "2026-03-14 05:30:00 EDT", "timezone": "-0500"},
            "created_at",
            [FIRST],
        ),
        (
            {"spoiler_text": "", "content": "<ul><li>good</li><li>bad</li></ul><blockquote><p>so</p></blockquote>on"},
            "text",
            ["good\nbad\nso\non"],
        ),
        ({"annotation_id": 1, "annotator": 1, "text": "a", "rating": [{"rating": 4}]}, "label", ["4"]),
        ({"taken_at": 1, "caption": {"text": "a cat"}}, "text", ["a cat"]),
        (
            {
                "left_chats": {
                    "list": [
                        {
                            "type": "group",
                            "messages": [{"id": 1, "type": "message", "date": "", "text": "a", "from": "b"}],
                        }
                    ]
                }
            },
            "text",
            ["a"],
        ),
    ],
)
def test_what_tools_really_write(load, save, record, field, expected):
    assert [post[field] for post in load(save(json.dumps(record))).posts] == expected


def test_a_streams_error_is_no_post(load, save):
    post = {"$type": "network.bsky.jetstream.commit", "collection": "app.bsky.feed.post", "record": {"text": "a"}}
    assert load(save(f'{json.dumps(post)}\n{{"$type": "error", "message": "too slow"}}')).texts == ["a"]


@pytest.mark.parametrize("ending", ["", "/*/*.parquet", "/**"])
def test_a_delta_table_gives_its_live_rows(load, tmp_path, ending):
    deltalake = pytest.importorskip("deltalake")
    deltalake.write_deltalake(tmp_path / "t", pa.table({"text": TEXTS, "part": ["a b"] * 6}), partition_by="part")
    deltalake.DeltaTable(tmp_path / "t").delete("text LIKE '%Ash%'")
    assert sorted(load(f"{tmp_path}/t{ending}").texts) == sorted(TEXTS[1:])


@pytest.mark.parametrize("mark", [".hoodie/hoodie.properties", "metadata/v1.metadata.json"])
@pytest.mark.parametrize("given", ["", "data"])
def test_hudi_and_iceberg_folders_are_refused(load, save, mark, given):
    folder = save("{}", mark).parent.parent
    (folder / "data").mkdir()
    pq.write_table(pa.table({"text": TEXTS}), folder / "data/a.parquet")
    with pytest.raises(InputError, match="table://NAME"):
        load(folder / given)


def test_a_glob_passes_over_unfinished_output(load, save):
    folder = save("text\nhalf", "_temporary/0/a.csv").parents[2]
    (folder / "b.csv").write_text("text\nwhole")
    assert load(f"{folder}/**/*.csv").texts == ["whole"]
    assert load(f"{folder}/_temporary/*/*.csv").texts == ["half"]
