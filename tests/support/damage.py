"""Random edits to a well-formed file, for the readers' tests."""

from hypothesis import strategies as st

_INSERTED = st.sampled_from([*'\t\n|,;:"-.0_²[{\0', "", "99999", "null", "[]", "<*>", "\n\n"])

edits = st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 9), _INSERTED), max_size=3)


def damaged(text, edits):
    for place, length, inserted in edits:
        place %= len(text)
        text = text[:place] + inserted + text[place + length :]
    return text
