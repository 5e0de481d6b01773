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
    "hi-latn": "yaar ye phone bahut slow hai aur battery bhi nahi chalti",
    "fi": "Puhelin on ihan hyvä mutta akku ei kestä",
    "ru": "Телефон хороший, но батарея слабая",
    "uk": "Телефон гарний, але батарея дуже слабка",
    "bg": "Този телефон е хубав, но няма батерия",
    "sr": "Телефон је добар, али батерија није",
    "und-cyrl": "Батарея слаба",
    "fa": "این گوشی خیلی خوب است",
    "ur": "یہ فون بہت اچھا ہے",
    "hi": "यह फोन बहुत अच्छा है",
    "mr": "हा फोन खूप चांगला आहे",
    "bn": "ফোনটা অনেক ভালো",
    "ta": "இந்த போன் மிகவும் நல்லது",
    "ar": "الهاتف جيد لكن البطارية ضعيفة",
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


@pytest.mark.parametrize(
    "text",
    [
        "hp gue lemot bgt sumpah, udh restart tetep aja",
        "@telkomsel min kok sinyal ilang trus sih",
        "mantap kak, pengiriman cepet bgt",
        "gak jelas emang, paket belom nyampe",
    ],
)
def test_informal_indonesian_is_not_english(text):
    assert languages([text]).counts() == {"id": 1}


def test_one_language_does_not_vouch_for_its_whole_script():
    codes = ["ru", "uk", "bg", "sr", "und-cyrl", "ar", "fa", "bn", "ta"]
    found = languages([SENTENCES[code] for code in codes])

    def accepted(supported):
        return [code for code, outside in zip(codes, found.outside(supported), strict=True) if not outside]

    assert accepted(["ru"]) == accepted(["ru", "und-cyrl"]) == ["ru", "und-cyrl"]
    assert accepted(["ar", "bn"]) == ["ar", "bn"]
    # The models of the first release name only the script.
    assert accepted(["und-cyrl"]) == ["ru", "uk", "bg", "sr", "und-cyrl"]


def test_a_stated_language_does_not_vouch_for_its_romanised_form():
    found = languages([SENTENCES["hi"], SENTENCES["hi-latn"]], ["hi", "hi"])
    assert found.outside(["en", "hi"]).tolist() == [False, True]


def test_no_posts():
    assert languages([]).counts() == {}
