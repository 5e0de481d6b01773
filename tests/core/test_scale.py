import pyarrow as pa
import pytest

from tollspark.core.errors import InputError
from tollspark.core.scale import Scale, canonical, infer_scale, require_one_range


def inferred(*sources):
    """Each source is its own file: a list of labels with 50 posts each, or counts."""
    counts = [source if isinstance(source, dict) else dict.fromkeys(source, 50) for source in sources]
    named = {(f"{n}.csv", f"c{n}"): {str(label): one[label] for label in one} for n, one in enumerate(counts)}
    return infer_scale(named).values


@pytest.mark.parametrize(
    ("spellings", "key"),
    [
        ([4, 4.0, "4.0", " 4 ", "+4", "4,0", "4 stars"], "4"),
        (["−1", "-1.00", -1], "-1"),
        ([" Very_Positive", "VERY  POSITIVE", "very-pos"], "very positive"),
        ([0.5, "0,5", ".5"], "0.5"),
        ([None, "", " ", float("nan"), "NULL"], None),
    ],
)
def test_spellings_share_a_canonical_form(spellings, key):
    assert {canonical(spelling) for spelling in spellings} == {key}


def test_rank_of_takes_any_spelling():
    stars, words = Scale((1, 2, 4, 5)), Scale(("Negative", "Neutral", "Positive"))
    assert [stars.rank_of(label) for label in ("4.0", 4, 5.0, 3, None, "good")] == [2, 2, 3, None, None, None]
    assert [words.rank_of(label) for label in (" positive", "NEG", "objective", "very positive")] == [2, 0, 1, None]


@pytest.mark.parametrize(
    ("sources", "values"),
    [
        ([[1, -1, 0]], (-1, 0, 1)),
        ([["1.0", "2", "4", "5"]], (1, 2, 4, 5)),
        ([[0, 0.5, 1]], (0.0, 0.5, 1.0)),
        ([["Positive", "Negative"], ["Neutral", "Positive"]], ("Negative", "Neutral", "Positive")),
        ([["Positive", " negative "]], ("negative", "positive")),
        ([["pos", "neg", "very neg"]], ("very neg", "neg", "pos")),
        ([[-1, 1], [-1, 0, 1], [0, 1]], (-1, 0, 1)),
        ([[-1, 0], [0, 1]], (-1, 0, 1)),
        ([[-2, -1, 0, 1], [0, 1, 2]], (-2, -1, 0, 1, 2)),
        ([[1, 2], [4, 5]], (1, 2, 4, 5)),
        ([[0], [1]], (0, 1)),
        ([{-2: 1, -1: 80, 0: 400, 1: 500, 2: 3}], (-2, -1, 0, 1, 2)),
        ([{1: 1, 4: 300, 5: 500}], (1, 4, 5)),
        ([{10: 5, 20: 8, 30: 187, 40: 300, 50: 500}], (10, 20, 30, 40, 50)),
        ([{10: 5, 30: 187, 40: 300, 50: 500, 99: 1, 100: 1}], (10, 30, 40, 50)),
        ([{0: 4, 25: 8, 50: 188, 75: 300, 100: 500}], (0, 25, 50, 75, 100)),
        ([{1: 90, 2: 90, 3: 90, 4: 90, 5: 90, 99: 1}], (1, 2, 3, 4, 5)),
    ],
)
def test_scale_is_inferred(sources, values):
    found = inferred(*sources)
    assert found == values
    assert list(map(type, found)) == list(map(type, values))


@pytest.mark.parametrize("stray", [99, 7, 0.5, "positive"])
def test_a_stray_label_stays_off_the_scale(stray):
    assert inferred({-1: 10, 0: 10, 1: 10, stray: 1}) == (-1, 0, 1)


@pytest.mark.parametrize(
    "sources",
    [
        [["negative", "positive"], [0, 1]],
        [[1, 2, 3, 4, 5], [-1, 0, 1]],
        [{1: 2, 2: 2, 4: 2, 5: 2}, {-1: 5000, 1: 5000}],
        [[0, 1], [-1, 1]],
        [[0, 1], [1, 2, 4, 5]],
        [[0, 1], [1, 2]],
        [[0, 1, 2], [-1, 0, 1]],
    ],
)
def test_sources_that_disagree_are_named(sources):
    with pytest.raises(InputError, match=r"disagree.*\d\.csv.*\d\.csv.*input\.scale.*label_map"):
        inferred(*sources)


def in_one_range(files):
    """Each path's first part is its input. Labels are a list with 100 posts each, or counts."""
    counts = {path: own if isinstance(own, dict) else dict.fromkeys(own, 100) for path, own in files.items()}
    named = {(path.split("/")[0], path): {str(label): own[label] for label in own} for path, own in counts.items()}
    require_one_range(scale := infer_scale({(path, ""): own for (_, path), own in named.items()}), named)
    return scale.values


@pytest.mark.parametrize("folder", ["", "both/"])
@pytest.mark.parametrize(
    ("narrow", "wide", "label_map"),
    [
        ([0, 1], [0, 1, 2], '"0" = 0, "1" = 2'),
        ([0, 1], [0, 4], '"0" = 0, "1" = 4'),
        ([0, 1], [-1, 0, 1], '"0" = -1, "1" = 1'),
        ([1, 2, 3], [1, 2, 3, 4, 5], '"1" = 1, "2" = 3, "3" = 5'),
        ([-1, 0, 1], [-2, -1, 0, 1, 2], '"-1" = -2, "0" = 0, "1" = 2'),
        ({0: 5000, 1: 5000, 99: 1}, {0: 30, 1: 20, 2: 10}, '"0" = 0, "1" = 2'),
    ],
)
def test_one_range_inside_another_is_refused_with_its_label_map(folder, narrow, wide, label_map):
    with pytest.raises(InputError, match=rf"a\.csv has .* while {folder}b\.csv has .*label_map = {{ {label_map} }}"):
        in_one_range({f"{folder}a.csv": narrow, f"{folder}b.csv": wide})


def test_an_input_of_many_small_files_is_compared_as_a_whole():
    with pytest.raises(InputError, match=r"a/\* has 0, 1, while b\.csv"):
        in_one_range({f"a/{n}.csv": {0: 5, 1: 5} for n in range(20)} | {"b.csv": [0, 1, 2]})


@pytest.mark.parametrize(
    ("files", "values"),
    [
        ({"a": {0: 6, 1: 6}, "b": [0, 1, 2]}, (0, 1, 2)),
        ({"a": [1], "b": [0, 1, 2]}, (0, 1, 2)),
        ({"a": [-1, 1], "b": [-1, 0, 1]}, (-1, 0, 1)),
        ({"a": [1, 2], "b": [4, 5], "c": [1, 2, 3, 4, 5]}, (1, 2, 3, 4, 5)),
        ({"t/part-0.csv": [0, 1], "t/part-1.csv": [0, 1, 2]}, (0, 1, 2)),
        ({"t/topic=a/0.csv": [0, 1], "t/topic=b/0.csv": [0, 1, 2]}, (0, 1, 2)),
        ({"t/a": {-1: 50, 0: 100, 1: 100}, "t/b": {-2: 4, -1: 50, 0: 90, 1: 90, 2: 12}}, (-2, -1, 0, 1, 2)),
    ],
)
def test_sources_that_only_lack_a_class_pass(files, values):
    assert in_one_range(files) == values


def test_collections_of_one_file_may_miss_an_end_but_not_contradict_each_other():
    def one_file(*collections):
        return infer_scale({("f", str(n)): dict.fromkeys(map(str, one), 9) for n, one in enumerate(collections)})

    assert one_file([-1, 0, 1], [0, 1, 2]).values == (-1, 0, 1, 2)
    with pytest.raises(InputError, match="disagree"):
        one_file([-1, 0, 1], [1, 3, 5])


@pytest.mark.parametrize(
    ("labels", "message"),
    [([1], "only one class"), (list(range(12)), "at most 11"), (["ham", "spam"], "no known order")],
)
def test_unusable_labels_are_refused(labels, message):
    with pytest.raises(InputError, match=message):
        inferred(labels)


def test_a_scale_has_one_type():
    assert [Scale.of(values).arrow_type for values in (["1", 2.0], [0, 0.5], [1, "top"])] == [
        pa.int64(),
        pa.float64(),
        pa.string(),
    ]
    with pytest.raises(InputError, match="repeated"):
        Scale.of(["Good", "good "])
