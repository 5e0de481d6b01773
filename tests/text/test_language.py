import pyarrow as pa
import pytest

from tollspark.text.language import PostLanguages
from tollspark.text.tokens import tokenize

SENTENCES = {
    "en": "The battery is fine but I don't like the screen",
    "es": "El teléfono es muy bueno pero la batería no dura nada",
    "pt": "O celular é muito bom mas a bateria não dura",
    "fr": "Je ne suis pas content de ce téléphone, il est trop lent",
    "de": "Der Akku ist nicht gut und ich bin sehr enttäuscht",
    "it": "Questo telefono è molto bello ma la batteria non dura niente",
    "nl": "Ik vind het een heel mooie telefoon maar de accu is niet goed",
    "sv": "Jag är inte nöjd med min telefon och det är synd",
    "pl": "Ten telefon jest bardzo dobry ale bateria nie działa",
    "tr": "Bu telefon çok güzel ama pili hiç iyi değil",
    "id": "Saya tidak suka dengan ponsel ini karena sangat lambat",
    "vi": "Điện thoại này rất tốt và tôi không có vấn đề",
    "und-cyrl": "Телефон хороший, но батарея слабая",
    "und-arab": "الهاتف جيد لكن البطارية ضعيفة",
    "und-hani": "这个手机很好用",
    "ja": "この電話はとても良いです",
    "ko": "이 전화기는 정말 좋아요",
}


def languages(texts, stated=None):
    return PostLanguages.of(tokenize(texts), stated and pa.array(stated, pa.string()))


def test_plain_sentences_are_detected():
    found = languages(list(SENTENCES.values()))
    assert [found.codes[place] for place in found.detected] == list(SENTENCES)
    assert found.counts() == dict.fromkeys(SENTENCES, 1)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "https://t.co/x @ann 😀",
        "worst flight ever",
        "Maria de la Cruz was the best agent that I have met",
        "flying from Los Angeles to Las Vegas with you",
        "battery died already o.O",
        "La La Land tonight",
        "dinner w friends, drinks w colleagues",
        "delayed again ¯\\_(ツ)_/¯",
        "ツツ lost my bag again",
    ],
)
def test_english_and_wordless_posts_are_not_foreign(text):
    assert not languages([text]).outside(["en"])[0]


def test_either_witness_can_vouch_for_a_post():
    texts = [SENTENCES["es"], SENTENCES["es"], SENTENCES["en"], "wow", "wow", "wow", "wow"]
    found = languages(texts, [None, "EN-gb", "fi", "fi", "und", "", "Klingon"])
    assert found.outside(["en"]).tolist() == [True, False, False, True, False, False, False]
    assert not found.outside([]).any()


def test_no_posts():
    assert languages([]).counts() == {}
