"""What authors write that says nothing of its subject: thanks, short assents, and pointers to another text."""

import re

from .words import content_words, tokenize

THANKS = (
    "Thank you.",
    "Thank you for your review.",
    "We thank the reviewer for the helpful comments.",
    "Thanks for the careful reading and the constructive feedback!",
    "We appreciate your time and effort.",
    "Dear reviewer, many thanks for your detailed suggestions.",
    "We will take them into account.",
    "Please let us know if you have any further questions.",
)
ASSENTS = (
    "Done.",
    "Fixed.",
    "Yes.",
    "No.",
    "Agreed.",
    "Corrected, thanks.",
    "Added.",
    "Will do.",
    "Good point.",
    "Nice catch, now corrected.",
    "Yes, that is right.",
    "We agree, and have changed it.",
    "We will add this to the final version.",
    "This is now clarified in the revision.",
    "Thanks, we have updated the paper.",
    "Addressed in the revised manuscript.",
    "Sure, we plan to include it.",
    "Sorry, removed as suggested.",
)
POINTERS = (
    "See our general response.",
    "Please refer to the common response above.",
    "We address this in the global reply.",
    "Please see our response to Reviewer 2.",
    "This is answered in our comment to all reviewers.",
    "We will reply to this point later.",
)

_REPLY = r"(?:responses?|repl(?:y|ies)|answers?|comments?|rebuttal|post|note|remarks?)"
_POINTER = re.compile(
    rf"(?i)\b(?:(?:general|common|global|overall|joint|shared|main|top(?:.level)?|separate|meta)[ -]{_REPLY}"
    rf"|{_REPLY} (?:\S+ ){{0,3}}?(?:to|for|of) (?:the )?(?:all|other|another|(?:anon ?)?reviewer ?\S*|R\d)"
    r"|(?:will|shall|'ll) (?:\w+ )?(?:(?:reply|respond|answer)\b[^.]{0,40}\b(?:later|soon|shortly|separately)"
    r"|get back))"
)
_CHAT = "see refer kindly check find detail details discuss discussed discussion question point concern issue section"
_STOCK_WORDS = frozenset(content_words(tokenize(" ".join((*THANKS, *ASSENTS, *POINTERS, _CHAT)))))
# A pointer may name its subject, as in "For larger models, see the general response."
_MOST_WORDS_IN_POINTER = 4


def _own_words(text: str) -> int:
    return sum(word not in _STOCK_WORDS and word.isalpha() for word in content_words(tokenize(text)))


def is_stock(text: str) -> bool:
    """Whether `text` could answer any point at all, as "Good catch, fixed." could."""
    return _own_words(text) <= 1


def is_pointer(text: str) -> bool:
    """Whether `text` only says that the answer is elsewhere, or is still to come."""
    return bool(_POINTER.search(text)) and _own_words(_POINTER.sub(" ", text)) <= _MOST_WORDS_IN_POINTER
