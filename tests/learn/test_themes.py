import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from benchmarks.themes.quality import names_of
from tests.synthetic import posts_on_subjects, vocabulary
from tollspark.config import load_config
from tollspark.core.errors import InputError
from tollspark.core.settings import ThemeSettings
from tollspark.learn.terms import read_terms, stem
from tollspark.learn.themes import cluster
from tollspark.model.themes import Themes, unit_rows
from tollspark.spark.themes import themes_for
from tollspark.store.codec import pack, unpack
from tollspark.text.tokens import tokenize
from tollspark.training.sample import Sample

SUBJECTS = ["bags", "seats", "food", "wifi"]
TEXTS, TRUTH = posts_on_subjects(800, SUBJECTS)


def fit(texts, before=None, name="Acme Air", **settings):
    return themes_for(name, Sample.of(texts), before, ThemeSettings(**{"count": 4} | settings), 0, "tonight")


def test_planted_subjects_are_found_and_named_by_their_own_words():
    themes = unpack(pack(fit(TEXTS)), Themes)
    found = names_of(themes, TEXTS)
    assert adjusted_rand_score(TRUTH, found) > 0.95
    for name in themes.names:
        assert set(name.replace(",", "").split()) <= set(vocabulary(8, "subject", str(TRUTH[found == name][0])))
    assert names_of(themes, ["", "nothing that it knows"]).tolist() == ["other"] * 2


def test_a_post_has_the_same_theme_in_any_batch():
    themes, rows = fit(TEXTS, keywords={"mine": [TEXTS[7].split()[0]]}), np.array([400, 7, 20])
    whole = themes.assign(tokenize(TEXTS))[0]
    assert themes.assign(tokenize(TEXTS), rows)[0].tolist() == whole[rows].tolist()
    assert [themes.assign(tokenize([TEXTS[row]]))[0][0] for row in rows] == whole[rows].tolist()


def test_opinions_handles_and_the_brand_are_no_themes():
    extras = ["terrible awful @SkyHelpDesk", "thanks love great", "acme acmeair #Acme", "skyhelp @someone", ""]
    themes = fit([f"{text} {extras[place % 5]}" for place, text in enumerate(TEXTS)], count=8)
    assert {word for words in themes.words for word in words}.isdisjoint(" ".join(extras).lower().split())


def test_a_phrase_stays_whole_in_a_name():
    texts = [f"{text} customer service" if one == "food" else text for text, one in zip(TEXTS, TRUTH, strict=True)]
    assert any(name.startswith("customer service") for name in fit(texts).names)


def test_themes_stay_and_a_new_subject_gets_its_own():
    first, (calm, _) = fit(TEXTS), posts_on_subjects(300, SUBJECTS, seed=1)
    assert pack(fit(calm, first)) == pack(first)
    strike = posts_on_subjects(60, ["strike"], seed=2)[0]
    second = fit(calm + strike, first)
    assert second.names[:-1] == first.names
    assert (names_of(second, strike) == second.names[-1]).all()
    assert (names_of(second, TEXTS) == names_of(first, TEXTS)).all()
    assert fit(calm + strike, second).names == second.names


def test_there_is_always_room_for_a_new_theme():
    themes = fit(TEXTS)
    for night in range(7):
        news = posts_on_subjects(60, [f"news {night}"], night)[0]
        themes = fit(TEXTS[:200] + news, themes)
        assert set(names_of(themes, news)) == {themes.names[-1]}
    assert len(themes.names) == 8


def test_keyword_themes_come_first_and_match_whole_words_and_phrases():
    themes = fit(TEXTS, keywords={"baggage": ["bag", "lost luggage"], "money": ["refund"]})
    expected = {
        f"{TEXTS[0]} my BAGS!": "baggage",
        "refund the #bag": "baggage",
        "never refunded": "money",
        "a bagel, and all is lost": "other",
        "luggage lost": "other",
        "Lost luggage": "baggage",
    }
    assert names_of(themes, list(expected)).tolist() == list(expected.values())
    assert fit(TEXTS, count=0, keywords={"money": ["refund"]}).labels == ["money", "other"]


@pytest.mark.parametrize("texts", [[], [""], ["😀"] * 50, ["one two"] * 40 + ["battery"], TEXTS[:10]])
def test_few_or_empty_posts_have_at_most_one_theme(texts):
    assert len(fit(texts).names) <= 1


def test_an_encoder_decides_what_words_leave_open():
    terms = read_terms(TEXTS)
    posts = unit_rows(terms.matrix, np.ones(len(terms.keys)))
    for pairs in (["bags", "seats"], ["bags", "food"]):
        side = np.isin(TRUTH, pairs)
        vectors = np.outer(side, np.ones(4))
        found = (posts @ cluster(posts, 2, 0, vectors)[1]).argmax(axis=1)
        assert adjusted_rand_score(side, found) > 0.9


@pytest.mark.parametrize("forms", ["delay delays delayed", "movie movies", "battery batteries battery's", "ad ads"])
def test_inflections_share_a_stem(forms):
    assert len(set(map(stem, forms.split()))) == 1


@pytest.mark.parametrize(
    "setting",
    ["themes.keywords={other=['a']}", "themes.keywords={a=[]}", "themes.keywords={a=['@b']}", "output.time_zone=EST5"],
)
def test_bad_settings_are_refused(setting):
    with pytest.raises(InputError, match=setting.partition("=")[0]):
        load_config(overrides=[setting])
