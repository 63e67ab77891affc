import re
import sys
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pygraphnlp.rouge import DefaultTokenizer, RougeScorer

pytestmark = pytest.mark.cpu

tokenize = DefaultTokenizer().tokenize
CHARACTERS = [chr(code) for code in (*range(0x20000), 0x2A700, 0x2F800, 0xE0100, sys.maxunicode)]
TYPES = ["rouge1", "rouge2", "rougeL", "rougeLsum"]


def test_every_character_as_rouge_score_has_it():
    text = " ".join(f"x{character}y" for character in CHARACTERS)
    assert DefaultTokenizer(ascii_only=True).tokenize(text) == re.findall("[a-z0-9]+", text.lower())


def test_signs_end_a_word_and_letters_make_one():
    def of_category(*starts):
        return [character for character in CHARACTERS if unicodedata.category(character).startswith(starts)]

    signs = [sign for sign in of_category("P", "S", "Z", "No", "Cc", "Cs", "Cn") if not "⼀" <= sign <= "⿕"]
    assert tokenize(" ".join(f"x{sign}y" for sign in signs)) == ["x", "y"] * len(signs)
    # These are marks in a form that stands alone, so they decompose to no letter.
    letters = [c for c in of_category("L", "Nd") if any(map(str.isalnum, unicodedata.normalize("NFKD", c)))]
    assert RougeScorer(["rouge1"]).score_batch(letters, letters)["rouge1"].eq(1).all()


def test_every_character_equals_its_decomposition():
    text = " ".join(f"x{character}y" for character in CHARACTERS)
    assert tokenize(text) == tokenize(unicodedata.normalize("NFD", text))


PIECES = [
    *"aeiIİıJǰêệḍαᾳᾴ한ᄒ\u1161\u11abがか中กำ= \n≠\u0301\u0302\u0307\u030c\u0323\u0345\u3099\u00ad\u200d",
    "x" * 15,
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=40).map("".join))
def test_equivalent_texts_have_the_same_tokens(text):
    for form in "NFC", "NFD":
        assert tokenize(unicodedata.normalize(form, text)) == tokenize(text)


@pytest.mark.parametrize("text", ["L'élève a été reçu à l'école", "Tiếng Việt rất đẹp", "한국어 문장", "がっこう"])
@pytest.mark.parametrize("use_stemmer", [False, True])
def test_composed_and_decomposed_sentences_score_one(text, use_stemmer):
    forms = (unicodedata.normalize(form, text) for form in ("NFC", "NFD"))
    assert RougeScorer(TYPES, use_stemmer).score(*forms) == dict.fromkeys(TYPES, (1, 1, 1))


def test_decomposed_accents_tell_words_apart():
    pair = (unicodedata.normalize("NFD", text) for text in ("má bà mẹ", "mà bá mè"))
    assert RougeScorer(TYPES).score(*pair) == dict.fromkeys(TYPES, (0, 0, 0))


@pytest.mark.parametrize("offset", range(14, 19))
def test_a_mark_joins_a_letter_at_the_end_of_a_run_of_ascii(offset):
    assert tokenize("e" * offset + "\u0302\u0323" + "x" * 40) == ["e" * (offset - 1) + "ệ" + "x" * 40]
    assert tokenize("." * offset + "\u0301x") == ["x"]


def test_any_number_of_marks():
    assert tokenize("x" + "\u0301\u0323" * 5000) == ["x" + "\u0323" * 5000 + "\u0301" * 5000]


@pytest.mark.parametrize("invisible", "\u00ad\u200c\u200d\u200e\u202b\u2060\u2066\ufeff\ufe0f\u034f")
def test_invisible_characters_do_not_split_a_word(invisible):
    assert tokenize(f"{invisible}co{invisible}operate при{invisible}вет{invisible}") == ["cooperate", "привет"]


@pytest.mark.parametrize("text", ["Съешь ещё этих булок", "แมวนั่งบนเสื่อ", "猫坐在垫子上", "बिल्ली चटाई पर है"])
def test_equal_sentences_in_other_scripts_score_one(text):
    assert RougeScorer(TYPES, True).score(text, text) == dict.fromkeys(TYPES, (1, 1, 1))
    assert RougeScorer(TYPES, tokenizer="rouge-score").score(text, text) == dict.fromkeys(TYPES, (0, 0, 0))


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Привет, МИР!", ["привет", "мир"]),
        ("naïve Café", ["naïve", "café"]),
        ("Straße ΟΔΟΣ İstanbul", ["strasse", "οδοσ", "istanbul"]),
        ("用GPU训练3次" + "x" * 40, ["用", "gpu", "训", "练", "3", "次", "x" * 40]),
        ("ねこカー", ["ね", "こ", "カ", "ー"]),
        ("นั่งบน", ["นั่", "ง", "บ", "น"]),
        ("किताब पढ़ो", ["किताब", "पढ़ो"]),
        ("한국어 문장", ["한국어", "문장"]),
        ("ﬁne ＧＰＵ２ 𝐛𝐨𝐥𝐝 ｶﾞｽ ⼈ ﻻ", ["fine", "gpu2", "bold", "ガ", "ス", "人", "لا"]),
        ("Acme™ x² ½ Ⅳ 1\ufe0f\u20e3st zero\u200bwidth", ["acme", "x", "1", "st", "zero", "width"]),
        ("ﷺ" * 40, unicodedata.normalize("NFKC", "ﷺ" * 40).split()),
    ],
)
def test_words(text, tokens):
    assert tokenize(text) == tokens
