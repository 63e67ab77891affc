"""A review form's fields as one text."""

import re
from collections.abc import Mapping
from typing import Any

# In the order in which they are shown. A field takes the first heading that its name matches.
_HEADINGS = {
    "Summary": r"(?:paper |brief )?summary(?: (?:of|and) (?:the )?(?:paper|work|contributions?))?|.*topic and main.*",
    "Strengths": r"(?:summary of |main )?strengths?|pros|reasons? to accept",
    "Strengths and weaknesses": r".*strengths? (?:and )?weakness.*",
    "Review": r"(?:main |detailed )?review",
    "Weaknesses": r"(?:summary of |main )?weakness(?:es)?|cons|reasons? to reject",
    "Questions": r"(?:key )?questions?(?: .*)?",
    "Requested changes": r"requested changes",
    "Comments": None,
    "Conclusion": r"summary of (?:the )?(?:review|recommendation)",
}
_NOT_THE_REVIEW = re.compile(
    r"\b(?:title|rating|confidence|scores?|recommendation|conduct|flag|confidential|private|chairs?|ac|certifications?"
    r"|acknowledge?ments?|agreement|affirmation|consent|confirmation|policy|assessment|reviewer|reviewing|rebuttal|final"
    r"|venue|venueid|pdf|paperhash|llm|identity|knowledge)\b"
)
_NOTHING = re.compile(
    r"(?i)\W*+(?:n\W?a|none|nil|no|yes|not applicable"
    r"|no (?:further |other |additional )?(?:questions?|comments?|concerns?)"
    r"|no ethics review needed|(?:please )?(?:see|refer to) (?:the )?(?:above|below|weakness(?:es)?|questions?)"
    r"(?: (?:above|below|section|part))*)?\W*"
)
_CHOICE = re.compile(r"-?\d+(?:\.\d+)?(?:(?::| =| -| [a-z]).*)?")
"""One picked from a menu, such as "3 good" or "6: Marginally above the threshold"."""


def review_text(fields: Mapping[str, Any]) -> str:
    """Joins a form's prose under Markdown headings.

    Args:
        fields: Each field's value, by a name such as "summary_of_weaknesses".

    Returns:
        The text, without ratings, declarations, notes to the chairs and answers such as "N/A". It may be empty.
    """
    sections = []
    for field, value in fields.items():
        name = " ".join(re.findall(r"[^\W_]+", field.lower()))
        heading = next((own for own, names in _HEADINGS.items() if names and re.fullmatch(names, name)), "Comments")
        if heading != "Comments" and isinstance(value, list) and all(isinstance(item, str) for item in value):
            value = "\n\n".join(value)
        if not isinstance(value, str) or _NOTHING.fullmatch(value := value.strip()):
            continue
        if heading == "Comments" and (_NOT_THE_REVIEW.search(name) or _CHOICE.fullmatch(value)):
            continue
        title = f"Comments: {name}" if heading == "Comments" and not name.startswith("comment") else heading
        sections.append((list(_HEADINGS).index(heading), title, value))
    if [title for _, title, _ in sections] == ["Review"]:
        return sections[0][2]
    return "\n\n".join(f"## {title}\n\n{value}" for _, title, value in sorted(sections, key=lambda own: own[0]))
