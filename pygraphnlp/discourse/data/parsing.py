"""Words and their dependency trees."""

import functools
import re
from collections.abc import Sequence
from typing import Any

from ..._extras import needs_extra
from .relations import CONLLU, NO_PARSER, Parse, Relation

_NOT_FOR_PARSING = ["attribute_ruler", "lemmatizer", "ner", "senter", "tagger"]
_CHARACTERS_PER_BATCH = 500_000
# spaCy's tokenizer takes time quadratic in an unspaced run of punctuation or emoji.
_LONG_RUN = re.compile(r"\S{500}(?=\S)")
# Clitics stand apart, as in treebanks, so that tokenised corpora and plain text give the same words.
_WORD = re.compile(
    r"""n['’]t\b | ['’](?:s|m|d|re|ve|ll)\b | \w+(?=n['’]t\b)
    | \w (?: [\w\u0300-\u036f] | [.,:/](?=\d) | \.(?=[^\W\d]\b) )*  # with its accents; 3.5, 10:30 and U.S stay whole
    | (\S)\1*""",
    re.IGNORECASE | re.VERBOSE,
)


def _split(text: str) -> Parse:
    words = tuple(match[0] for match in _WORD.finditer(text))
    return Parse(words, (-1,) * len(words))


@functools.cache
def load_spacy(name: str) -> Any:
    """The installed spaCy model called `name`, with only what parsing needs."""
    with needs_extra("models"):
        import spacy

    # The name may come from a stranger's model folder, and spaCy would import any package of that name.
    if name not in spacy.util.get_installed_models():
        raise ValueError(f"the spaCy model {name!r} is not installed: run `python -m spacy download {name}`")
    pipeline = spacy.load(name, exclude=_NOT_FOR_PARSING)
    if "parser" not in pipeline.pipe_names:
        raise ValueError(f"the spaCy model {name!r} has no dependency parser")
    return pipeline


def parse(relations: Sequence[Relation], parser: str) -> list[tuple[Parse, Parse]]:
    """Parses each argument on its own.

    Args:
        relations: The pairs.
        parser: A spaCy model; "conllu" for the trees that the relations bring; or "none" for words with no heads.

    Returns:
        Both arguments' parses, for each relation.
    """
    if parser == NO_PARSER:
        return [(_split(relation.arg1), _split(relation.arg2)) for relation in relations]
    if parser == CONLLU:
        parses = [relation.parses for relation in relations if relation.parses]
        if len(parses) < len(relations):
            raise ValueError(
                "this model takes its parses from CoNLL-U files, and these texts have none: "
                "give files with parses, or name a spaCy model, as in --parser en_core_web_sm"
            )
        return parses
    texts = list(dict.fromkeys(text for relation in relations for text in (relation.arg1, relation.arg2)))
    spaced = (_LONG_RUN.sub(r"\g<0> ", " ".join(text.split())) for text in texts)
    batch_size = min(256, _CHARACTERS_PER_BATCH // max(map(len, texts), default=1))
    documents = load_spacy(parser).pipe(spaced, batch_size=batch_size)
    parsed = {
        text: Parse(
            tuple(token.text for token in document),
            tuple(-1 if token.head == token else token.head.i for token in document),
        )
        for text, document in zip(texts, documents, strict=True)
    }
    return [(parsed[relation.arg1], parsed[relation.arg2]) for relation in relations]
