"""Every format holds the same few relations, which are invented."""

import csv
import io
import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pygraphnlp.discourse.data.readers import read_relations
from pygraphnlp.discourse.data.relations import CLASSES, Parse

from ..support.damage import damaged, edits

DATA = Path(__file__).parents[3] / "shared" / "data"
needs_corpus = pytest.mark.skipif(not (DATA / "gdtb").is_dir(), reason="needs the GDTB corpus")

pytestmark = pytest.mark.filterwarnings("ignore:.*implicit relations, and left out")

RAW = "It rained . However , we left . To eat , Zoë stopped ."
IMPLICIT = ("To eat ,", "Zoë stopped .", ("Contingency", "Temporal"))
SENSES = ["Contingency.Purpose", "Temporal.Synchronous"]


def sentence(words, heads, misc=None):
    rows = enumerate(zip(words.split(), heads, strict=True), start=1)
    lines = (f"{i}\t{word}\t_\t_\t_\t_\t{head}\t_\t_\t{(misc or {}).get(i, '_')}\n" for i, (word, head) in rows)
    return "".join(lines) + "\n"


CONLLU = (
    "# newdoc id = walk\n"
    + sentence("It rained .", [2, 0, 2]).replace("3\t.", "2.1\tfell" + "\t_" * 8 + "\n3\t.")
    + sentence("However , we left .", [4, 1, 4, 0, 4], {1: "A=b|PDTB=Explicit:Comparison.Contrast:however:4:1-3:5-8"})
    + "1-2\tToeat"
    + "\t_" * 8
    + "\n"
    + sentence("To eat , Zoë stopped .", [2, 5, 2, 5, 0, 5], {1: "PDTB=Implicit:Contingency.Purpose:so:_:12-14:9-11"})
)
RELS = """doc|unit1_toks|unit2_toks|unit1_txt|unit2_txt|s1_toks|s2_toks|dir|rel_type|orig_label|label
walk|1-3|4-8|It rained .|However , we left .|1-3|4-8|1<2|explicit|comparison.contrast|contrast
walk|9-11|12-14|To eat ,|Zoë stopped .|9-14|9-14|1>2|implicit|contingency.purpose|purpose
walk|4,6-7|12-13|However <*> we left|Zoë stopped|4-8|9-14|1<2|implicit|cmparison.contrast;temporal|contrast
walk|1-3|4-8|It rained .|However , we left .|1-3|4-8|1<2|hypophora|hypophora|hypophora
""".replace("|", "\t")


def pipes(columns, *rows):
    return "".join("|".join(row.get(place, "") for place in range(columns)) + "\n" for row in rows)


def delimited(rows, **options):
    csv.writer(text := io.StringIO(), **options).writerows(rows)
    return text.getvalue()


def conll16(kind, senses, connective, *texts):
    arguments = {
        f"Arg{n}": {"RawText": text, "TokenList": [[RAW.index(text), 1, 0, 2, 0]]} for n, text in enumerate(texts, 1)
    }
    known = {"DocID": "wsj_2105", "ID": 7, "Type": kind, "Sense": senses, "Connective": {"RawText": connective}}
    return json.dumps(arguments | known) + "\n"


PDTB2 = [
    {0: "Explicit", 1: "21", 2: "05", 8: "however", 11: "Comparison.Contrast", 24: "It rained", 34: "we left"},
    {0: "Implicit", 1: "21", 2: "05", 9: "so", 11: SENSES[0], 13: SENSES[1], 24: IMPLICIT[1], 34: IMPLICIT[0]}
    | {22: "41..54", 32: "32..40"},
    {0: "EntRel", 1: "21", 2: "05", 24: "It rained", 34: "we left"},
]
PDTB2_HEADER = {0: "Relation", 1: "Section", 8: "ConnHead", 9: "Conn1", 11: "ConnHeadSemClass1"}
PDTB2_HEADER |= {13: "Conn2SemClass1", 22: "Arg1_SpanList", 24: "Arg1_RawText", 32: "Arg2_SpanList", 34: "Arg2_RawText"}
PDTB3 = pipes(
    34,
    {0: "Explicit", 7: "however", 8: "Comparison.Contrast", 14: "0..9", 20: "22..29"},
    {0: "Implicit", 7: "so", 8: SENSES[0], 11: SENSES[1], 14: "41..44;45..54", 20: "32..40"},
    {0: "Implicit", 7: "_", 8: "NoRel", 14: "0..9", 20: "22..29"},
)
PDTB = {
    "pdtb2": {"21/wsj_2105.pipe": pipes(48, *PDTB2)},
    "pdtb2.csv": {"pdtb2.csv": delimited([row.get(at, "") for at in PDTB2_HEADER] for row in (PDTB2_HEADER, *PDTB2))},
    "pdtb3": {"gold/21/wsj_2105": PDTB3, "raw/21/wsj_2105": RAW},
    "conll16": {
        "relations.json": conll16("Explicit", ["Comparison.Contrast"], "However", "It rained", "we left")
        + conll16("Implicit", SENSES, "so", IMPLICIT[1], IMPLICIT[0]),
        "parses.json": "{}",
    },
}
DISRPT = {"walk.rels": RELS, "walk.conllu": CONLLU}
TABLE = {
    "mine.csv": "id,arg1,arg2,label\n007,It rained. We left.,Don't!,temporal\n",
    "mine.conllu": sentence("It rained .", [2, 0, 2])
    + sentence("We left .", [2, 0, 2])
    + "# text = Don't!\n1-2\tDon't"
    + "\t_" * 8
    + "\n"
    + sentence("Do not !", [0, 1, 1]),
}


def written(folder, files, old="", new=""):
    assert any(old in text for text in files.values())
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.replace(old, new).encode())
    return folder


def core(relations):
    return [(relation.arg1, relation.arg2, relation.labels) for relation in relations]


def test_disrpt(tmp_path):
    purpose, gapped = read_relations(written(tmp_path, DISRPT), "test", parses=True)
    assert core([purpose, gapped]) == [
        ("To eat ,", "Zoë stopped .", ("Contingency",)),
        ("However we left", "Zoë stopped", ("Comparison", "Temporal")),
    ]
    assert (purpose.id, purpose.connective, purpose.between_sentences) == ("walk:9-11:12-14", "so", False)
    assert purpose.parses == (Parse(("To", "eat", ","), (1, -1, 1)), Parse(("Zoë", "stopped", "."), (1, -1, 1)))
    assert gapped.between_sentences
    assert gapped.parses[0] == Parse(("However", "we", "left"), (2, 2, -1))


@pytest.mark.parametrize("direction", ["1<2", "_"])
def test_a_direction_that_follows_the_sense_never_reaches_the_arguments(tmp_path, direction):
    marked = read_relations(written(tmp_path, DISRPT), parses=True)
    assert read_relations(written(tmp_path, DISRPT, "1>2", direction), parses=True) == marked


def test_disrpt_with_no_conllu_has_no_connectives_or_parses(tmp_path):
    written(tmp_path, {"walk.rels": RELS})
    assert [relation.connective for relation in read_relations(tmp_path)] == [None, None]
    with pytest.raises(FileNotFoundError, match=r"walk\.conllu, which is missing"):
        read_relations(tmp_path, parses=True)


def test_a_malformed_note_costs_only_its_connective(tmp_path):
    relations = read_relations(written(tmp_path, DISRPT, "so:_:12-14", "so:_:14-12"))
    assert [relation.connective for relation in relations] == [None, None]


def test_tokens_count_from_the_start_of_each_document(tmp_path):
    alone = read_relations(written(tmp_path, DISRPT), parses=True)
    written(tmp_path, {"walk.conllu": "# newdoc_id = other\n" + sentence("Hi", [0]) + CONLLU})
    assert read_relations(tmp_path, parses=True) == alone


@pytest.mark.parametrize("hidden", ["\t_\t_", "\t\t", ""])
def test_prediction_reads_no_label_or_connective(tmp_path, hidden):
    shown = read_relations(written(tmp_path, DISRPT), labelled=False, parses=True)
    assert [(relation.labels, relation.connective) for relation in shown] == [((), None)] * 2
    header, *rows = RELS.splitlines()
    written(tmp_path, {"walk.rels": "\n".join([header, *(row.rsplit("\t", 2)[0] + hidden for row in rows)])})
    assert read_relations(tmp_path, labelled=False, parses=True) == shown


@pytest.mark.parametrize("files", PDTB.values(), ids=PDTB)
def test_pdtb(tmp_path, files):
    [implicit] = read_relations(written(tmp_path, files), "test")
    assert core([implicit]) == [IMPLICIT]
    assert implicit.connective == "so"
    assert read_relations(tmp_path / next(iter(files))) == [implicit]
    with pytest.raises(ValueError, match="train sections, 2 to 20: its sections are 21"):
        read_relations(tmp_path, "train")

    trees = sentence(IMPLICIT[0], [2, 0, 2]) + sentence(IMPLICIT[1], [0, 1, 1])
    written(tmp_path, {**files, str(Path(next(iter(files))).with_suffix(".conllu")): trees}, SENSES[0], "?")
    [hidden] = read_relations(tmp_path, labelled=False, parses=True)
    assert (hidden.id, hidden.labels, hidden.parses[1].heads) == (implicit.id, (), (-1, 0, 0))


def test_the_standard_sections(tmp_path):
    written(tmp_path, {f"{n:02}/a.pipe": pipes(48, PDTB2[1] | {1: str(n)}) for n in reversed(range(25))})
    found = {
        split: [int(r.id[4:6]) for r in read_relations(tmp_path, split)] for split in ("train", "dev", "test", None)
    }
    assert found == {"train": [*range(2, 21)], "dev": [0, 1], "test": [21, 22], None: [*range(25)]}


@pytest.mark.parametrize("gold", ["gold", "ann"])
@pytest.mark.parametrize("is_counted", [False, True])
def test_pdtb3_spans_may_count_a_byte_order_mark_and_files_may_end_in_txt(tmp_path, gold, is_counted):
    spans = re.sub(r"\d+(?=\.\.)|(?<=\.\.)\d+", lambda number: str(int(number[0]) + is_counted), PDTB3)
    written(tmp_path, {f"{gold}/01/talk.txt": spans, "raw/01/talk.txt": "\ufeff" + RAW})
    assert core(read_relations(tmp_path)) == [IMPLICIT]


@pytest.mark.parametrize("raw", [" " + RAW, RAW[1:] + " ", RAW.replace("we left", "we  left")])
def test_pdtb3_text_that_is_shifted_by_a_character_is_refused(tmp_path, raw):
    with pytest.raises(ValueError, match="shifted"):
        read_relations(written(tmp_path, PDTB["pdtb3"], RAW, raw))


def test_a_pdtb2_pipe_file_may_be_latin_1(tmp_path):
    (tmp_path / "a.pipe").write_bytes(pipes(48, *PDTB2).encode("latin-1"))
    assert core(read_relations(tmp_path)) == [IMPLICIT]


@pytest.mark.parametrize("files", PDTB.values(), ids=PDTB)
@pytest.mark.parametrize("sense", ["Hypophora", "Progression"])
def test_a_second_sense_outside_the_classes_is_passed_over(tmp_path, files, sense):
    assert read_relations(written(tmp_path, files, SENSES[1], sense))[0].labels == ("Contingency",)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("To eat ,\tZoë stopped .", "__ ___ _\t___ _______ _", "whose text is masked"),
        ("contingency.purpose", "joint", "with no sense in the four classes .'joint'"),
    ],
)
def test_unusable_relations_are_left_out_and_counted(tmp_path, old, new, reason):
    with pytest.warns(UserWarning, match=f"read 1 implicit relations, and left out 1 {reason}"):
        assert [one.arg1 for one in read_relations(written(tmp_path, DISRPT, old, new), parses=True)] == [
            "However we left"
        ]


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("end", [",", ""])
def test_an_unquoted_comma_never_makes_another_pair(tmp_path, end, labelled):
    written(tmp_path, {"mine.csv": f"arg1,arg2,label\nAt noon, it rained.,The match was off.{end}\n"})
    with pytest.raises(ValueError, match=r"line 2: .*put quotes around text that holds a comma"):
        read_relations(tmp_path, labelled=labelled)


def test_pdtb3_text_may_be_latin_1(tmp_path):
    (written(tmp_path, PDTB["pdtb3"]) / "raw/21/wsj_2105").write_bytes(RAW.encode("latin-1"))
    assert core(read_relations(tmp_path)) == [IMPLICIT]


@pytest.mark.parametrize(
    "text",
    [
        'arg1,arg2,label\n"""Go"", I said",It rained,Temporal',
        '\ufeffMy pairs;;\r\n\r\nArg 2;ARG_1;Label;\r\n It rained ; """Go"", I said";TEMPORAL;\r\n;;;\r\n',
        ',arg1,arg2,sense\n0,"""Go"", I said",It rained,temporal.synchronous,\n',
        'arg1\targ2\tlabel\n"Go", I said\tIt rained\tTemporal\n',
        'arg1\targ2\tlabel\n"""Go"", I said"\tIt rained\tTemporal\n',
        '[Draft] pairs\n\n| arg1 | arg2 | label |\n|---|---|---|\n| "Go", I said | It rained | Temporal;hypophora |',
        '\n{"Arg1": "\\"Go\\", I said", "arg2": "It rained", "label": ["Temporal", "temporal"]}\n',
    ],
)
def test_tables_as_they_get_saved(tmp_path, text):
    relations = read_relations(written(tmp_path, {"mine.txt": text}) / "mine.txt")
    assert core(relations) == [('"Go", I said', "It rained", ("Temporal",))]


def test_an_open_quote_in_tsv_swallows_no_line(tmp_path):
    written(tmp_path, {"mine.tsv": 'arg1\targ2\tlabel\n"Go\ta\t\nnow"\tb\t\n'})
    assert core(read_relations(tmp_path, labelled=False)) == [('"Go', "a", ()), ('now"', "b", ())]
    written(tmp_path, {"mine.tsv": 'arg1\targ2\tlabel\n"Go\ta\nnow"\tb\t\n'})
    with pytest.raises(ValueError, match="line 2: a quote runs over"):
        read_relations(tmp_path, labelled=False)


@pytest.mark.parametrize(
    "label",
    [
        "Contingency.Pragmatic cause;temporal",
        "contingency, Temporal",
        "Contingency.Cause Temporal",
        str(IMPLICIT[2])[1:-1],
    ],
)
def test_several_labels(tmp_path, label):
    written(tmp_path, {"mine.csv": delimited([("arg1", "arg2", "label"), ("a", "b", label)])})
    assert read_relations(tmp_path)[0].labels == ("Contingency", "Temporal")


def test_a_table_with_parses(tmp_path):
    [relation] = read_relations(written(tmp_path, TABLE), parses=True)
    assert (relation.id, relation.parses[0].heads) == ("007", (1, -1, 1, 4, -1, 4))
    assert relation.parses[1] == Parse(("Do", "not", "!"), (-1, 0, 0))


@pytest.mark.parametrize(
    ("files", "old", "new", "message"),
    [
        (DISRPT, "rel_type", "other", "no rel_type column"),
        (PDTB["pdtb3"], RAW, re.sub(r"\S", "_", RAW), "no usable .* 1 whose text is masked"),
        (DISRPT, "walk\t9-11", "walk\t8-10", r"line 3: unit 1 is not words 8-10 of .*walk\.conllu"),
        (DISRPT, "walk\t9-11", "walk\t9-999999999", "line 3: .* over the limit"),
        (TABLE, "temporal", "temporal;joint", "line 2: a label must be .* not 'joint'"),
        (DISRPT, "\timplicit", "\texplicit", "none whose relation is implicit"),
        (DISRPT, "2\trained", "3\trained", r"walk\.conllu, line 3: expected word 2"),
        (DISRPT, "stopped\t_\t_\t_\t_\t0", "stopped\t_\t_\t_\t_\t9", "a head lies past the end"),
        (DISRPT | {"mine.csv": ""}, "", "", "mixes formats"),
        ({"dev/walk.rels": RELS}, "", "", "name one of its folders"),
        (PDTB["pdtb2"], "EntRel|", "EntRel", "line 3: expected 48 columns, found 47"),
        (PDTB["pdtb3"], "32..40", "32..400", "line 2: .* do not lie within"),
        (PDTB["pdtb3"], "It rained", "It\r\n\r\nrained", "cut through the words"),
        (TABLE, "rained. We", "rained, we", "line 2: expected 4 columns, found 5: put quotes"),
        (TABLE, "007,", "", "line 2: there is no label"),
        (TABLE, "007,", '007,"', "line 2: unexpected end of data"),
        (TABLE, "id,", "arg1,", "two columns are called arg1"),
        (TABLE, "arg1", "first", "no column arg1"),
        (TABLE, "arg", "text", "needs a header with arg1"),
        (TABLE, ",label", ",class", "no column label"),
        (TABLE, ",temporal", ",3", "line 2: a label must be"),
        (TABLE, ",Don't!", ", ", "line 2: arg2 is empty"),
        (TABLE, "We left.", "We ran.", r"mine\.conllu, line 5: .* does not continue arg1 of .*mine\.csv, line 2"),
        (TABLE, ",Don't!", ",Don't! Go.", "ends before arg2"),
        (TABLE, " We left.,Don't!", ",We left.", "more sentences than"),
        (TABLE, "\t0\t", "\t_\t", "has no heads"),
        ({"a.jsonl": '{"arg1": "\\ud800", "arg2": "b", "label": "Temporal"}', "a.conllu": ""}, "", "", "surrogate"),
    ],
)
def test_a_mistake_is_named_and_located(tmp_path, files, old, new, message):
    with pytest.raises(ValueError, match=message):
        read_relations(written(tmp_path, files, old, new), parses=True)


cell = st.text(st.sampled_from("a é,;|\t\n\"'\\\u2028#{"), max_size=8).map(str.strip).filter(bool)


@settings(max_examples=100)
@given(st.lists(st.tuples(cell, cell, st.sampled_from(CLASSES)), min_size=1, max_size=3), st.sampled_from(",;\t|"))
def test_what_a_spreadsheet_writes_is_read_back(tmp_path, rows, delimiter):
    assume(delimiter != "\t" or not any("\t" in text for row in rows for text in row))
    written(tmp_path, {"mine.csv": delimited([("arg1", "arg2", "label"), *rows], delimiter=delimiter)})
    assert core(read_relations(tmp_path)) == [(arg1, arg2, (label,)) for arg1, arg2, label in rows]


@pytest.mark.parametrize("files", [DISRPT, TABLE, *PDTB.values()], ids=["disrpt", "table", *PDTB])
@settings(max_examples=40)
@given(st.integers(0, 1), edits)
def test_a_damaged_file_is_read_or_named(tmp_path, files, which, edits):
    name = list(files)[which % len(files)]
    text = damaged(files[name], edits)
    try:
        relations = read_relations(written(tmp_path, files | {name: text}), None, True, files in (DISRPT, TABLE))
    except ValueError as error:
        assert str(tmp_path) in str(error)
    else:
        assert all(relation.labels for relation in relations)


def test_reading_needs_no_extra_and_no_torch():
    script = (
        "import sys, pygraphnlp.discourse.data.readers; assert not {'torch', 'numpy', 'pydantic'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@needs_corpus
def test_the_corpus_has_its_published_counts():
    relations = read_relations(DATA / "gdtb/train", labelled=True)
    counts = Counter(label for relation in relations for label in relation.labels)
    assert [counts[name] for name in CLASSES] == [139, 898, 1690, 620]
    assert all(relation.connective for relation in relations)


@needs_corpus
def test_the_corpus_is_the_same_in_both_layouts():
    def read(name, **options):
        relations = read_relations(DATA / name, "dev", **options)
        return Counter((r.arg1, r.arg2, r.labels, r.connective) for r in relations)

    assert read("gdtb/dev", parses=True) == read("pdtb3-layout")
    assert read("gdtb/dev", labelled=False) == read("pdtb3-layout", labelled=False)
    assert read("pdtb3-layout", labelled=False).total() == 556
