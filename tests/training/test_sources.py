from dataclasses import replace

import numpy as np
import pytest

from tests import synthetic
from tollspark.training.sample import Sample
from tollspark.training.sources import screen

THIRDS = (1 / 3,) * 3
SOURCES = {topic: Sample.of(*synthetic.posts(400, topic, THIRDS)) for topic in ("cars", "films", "games")}


def spoiled(sample, fault):
    shuffled = np.random.default_rng(0).permutation(sample.labels)
    return replace(sample, labels=shuffled if fault == "random" else 2 - sample.labels)


def in_english(topic):
    texts, labels = synthetic.posts(300, topic, THIRDS)
    return Sample.of(
        [f"{text} is {('awful', 'here', 'great')[rank]}" for text, rank in zip(texts, labels, strict=True)], labels
    )


@pytest.mark.parametrize("fault", ["random", "inverted"])
@pytest.mark.parametrize("n_posts", [400, 3000])
def test_a_spoiled_source_is_named_however_large(fault, n_posts):
    bad = spoiled(Sample.of(*synthetic.posts(n_posts, "books", THIRDS)), fault)
    assert screen(SOURCES | {"books": bad}).unreliable == {"books": fault}


def test_several_are_found_and_a_spoiled_copy_does_not_harm_its_original():
    copies = {"a": spoiled(SOURCES["cars"], "random"), "b": spoiled(SOURCES["films"], "inverted")}
    assert screen(SOURCES | copies).unreliable == {"a": "random", "b": "inverted"}


def test_sound_sources_stay_even_if_tiny_one_sided_or_unlike_the_rest():
    others = {
        "tiny": Sample.of(*synthetic.posts(12, "books", THIRDS)),
        "one class": Sample.of(*synthetic.posts(200, "shoes", (1, 0, 0))),
        "own words only": Sample.of(*synthetic.posts(400, "trains", THIRDS, shared=0)),
    }
    assert screen(SOURCES | others).unreliable == {}


def test_of_two_that_contradict_each_other_only_the_lexicon_can_pick_one():
    assert screen({"cars": SOURCES["cars"], "films": spoiled(SOURCES["films"], "inverted")}).unreliable == {}
    cars, films = in_english("cars"), in_english("films")
    assert screen({"cars": cars, "films": spoiled(films, "inverted")}).unreliable == {"films": "inverted"}
    assert screen({"cars": spoiled(cars, "inverted"), "films": spoiled(films, "inverted")}).unreliable == {}
