"""Which languages a pretrained model reads, as its vocabulary shows. That needs no model card, and so no hub."""

from statistics import fmean

from tollspark.encoder.reading import BatchTokenizer
from tollspark.text.language_marks import FUNCTION_WORDS

# A vocabulary holds the common words of its own languages whole, and spells those of others in pieces.
_MIN_LETTERS, _WHOLE_SHARE = 4, 0.5
# What multilingual BERT, XLM-RoBERTa and the multilingual sentence-transformers all cover. A model that has many of
# the languages with a word list is taken to have these too.
_MANY = 10
_USUAL = (
    "ar bg ca cs da de el en es et fa fi fr gl gu he hi hr hu hy id it ja ka ko lt lv mk mn mr ms my nb nl no pl pt ro "
    "ru sk sl sq sr sv th tr uk und-hani ur vi zh"
)


def languages_read(tokenizer: BatchTokenizer) -> list[str]:
    """The sorted codes of a multilingual model's languages, in their usual scripts. Any other model has none."""
    found = {
        language
        for language, words in FUNCTION_WORDS.items()
        if not language.endswith("-latn")
        and fmean(tokenizer.has_whole(word) for word in words.split() if len(word) >= _MIN_LETTERS) >= _WHOLE_SHARE
    }
    return sorted(found.union(_USUAL.split()) if len(found) >= _MANY else found if len(found) > 1 else ())
