"""Files as editors, shells and spreadsheets save them."""

import io
import json
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pygraphnlp.tasks.files import read_text
from pygraphnlp.tasks.records import is_json, json_objects
from pygraphnlp.tasks.tables import Table

PATH = Path("mine.txt")


def saved(folder, content):
    (folder / PATH).write_bytes(content)
    return folder / PATH


def zipped(*names):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "")
    return content.getvalue()


def rows(text):
    return [row for _, row in Table.find(PATH, text, ("one", "two")).rows(["note"])]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", ["", "café", "It costs £5.", "5 ± 2 µm × 3°", "It’s,€5", "Año, niño", "• a\n• b"])
def test_short_texts_come_out_right(tmp_path, text, encoding):
    assert read_text(saved(tmp_path, text.replace("\n", "\r\n").encode(encoding))) == text


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")), st.sampled_from(["utf-8", "utf-16-be"]))
def test_unicode_is_never_taken_for_a_code_page(tmp_path, text, encoding):
    mark = "\ufeff" * (encoding != "utf-8")
    assert read_text(saved(tmp_path, f"{mark} {text}".encode(encoding))) == f" {text}"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_joined_files_lose_their_marks(tmp_path, encoding):
    assert read_text(saved(tmp_path, "a\r\n".encode(encoding) * 2)) == "a\na\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped("[Content_Types].xml", "xl/workbook.xml"), "Excel workbook .*CSV"),
        (zipped("[Content_Types].xml", "word/document.xml"), "Word document"),
        (zipped("a.txt"), "ZIP archive"),
        (b"%PDF-1.4\n", "a PDF"),
        (rb"{\rtf1\ansi Good.}", "RTF"),
        ("Good.".encode("utf-16-le"), "NUL bytes"),
        ("It’s ".encode() + "café".encode("cp1252"), "mixes UTF-8"),
        ("Это предложение на русском языке, и оно длинное.".encode("cp1251"), "not UTF-8, UTF-16 or"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_readable_text_is_named(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read_text(saved(tmp_path, content))


@pytest.mark.parametrize(
    "text",
    [
        '[Draft] one, as it stands\none,two\n"a, b",c|d\ne,f\n',
        'one,two\n"a, b",c|d,\ne,f,\n',
        'one,two\n"a, b",c|d\nTwo,One\nf,e\n',
        "# Mine\n\n| **One** | Two |\n|:--|--:|\n| a, b | c\\|d |\n| e | f |\n\nA closing note.\n",
        "one | two\n--- | ---\na, b | c\\|d\ne | f\n",
    ],
)
def test_tables_as_they_get_saved(text):
    assert not is_json(PATH, text)
    assert [(row["one"], row["two"]) for row in rows(text)] == [("a, b", "c|d"), ("e", "f")]


@pytest.mark.parametrize(
    "body", ["At noon, it rained.,Off.,\n", "1,000 left.,Off.,\n" * 2, "At noon,rain.,Off.,\na,b,\n", "a,b,c,d\n"]
)
def test_an_unquoted_comma_is_named(body):
    with pytest.raises(ValueError, match=r"line 2: expected 3 columns, found 4: put quotes .* a comma"):
        rows("one,two,note\n" + body)


def test_json_in_lines_in_an_array_or_indented():
    items = [{"a": "]"}, {"b": [1]}]
    for text, lines in (
        ("\n".join(map(json.dumps, items)), [1, 2]),
        (json.dumps(items), [1, 1]),
        (json.dumps(items, indent=1), [2, 5]),
    ):
        assert is_json(PATH, text) and list(json_objects(PATH, text)) == list(zip(lines, items, strict=True))
    for text, message in {'[{"a": 1},': "cut short", "{}\n3": "line 2: .*found '3'", '{"a" 1}': "column 6"}.items():
        with pytest.raises(ValueError, match=message):
            list(json_objects(PATH, text))
