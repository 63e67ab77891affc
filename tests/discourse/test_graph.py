import collections
import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("pydantic")
pytest.importorskip("transformers")

import transformers

from pygraphnlp.discourse import Parse, Relation, metrics
from pygraphnlp.discourse.config import Config
from pygraphnlp.discourse.data.graph import EDGE_TYPES, edge_index, typed_edges, word_edges
from pygraphnlp.discourse.data.parsing import parse
from pygraphnlp.discourse.data.pieces import PairTokenizer
from pygraphnlp.discourse.data.pmi import PMITable

from ..support.models import save_encoder

seeded = settings(derandomize=True, deadline=None, max_examples=60)
texts = st.lists(st.sampled_from("a b c d e f A B".split()), min_size=1, max_size=12)  # noqa: SIM905


def flat(text):
    words = tuple(text.split() if isinstance(text, str) else text)
    return Parse(words, (-1,) * len(words))


@seeded
@given(st.lists(texts, min_size=1, max_size=6), st.integers(2, 6), st.sampled_from([-9, 0.05, 0.4]), st.integers(1, 3))
def test_pmi_matches_counting_by_hand(corpus, window, threshold, least):
    windows = [
        {word.lower() for word in text[start : start + window]}
        for text in corpus
        for start in range(max(1, len(text) - window + 1))
    ]
    counts = collections.Counter(pair for words in windows for pair in itertools.product(words, words))
    pmi = {(a, b): math.log(n * len(windows) / counts[a, a] / counts[b, b]) for (a, b), n in counts.items()}
    expected = {pair: value for pair, value in pmi.items() if value > threshold and counts[pair] >= least}

    table = PMITable.count(corpus, window, threshold, least)
    asked = [*"abcdefB", "unseen"]
    assert table.related(asked, asked).tolist() == [[(a.lower(), b.lower()) in expected for b in asked] for a in asked]
    assert table.words == sorted({word for pair in expected for word in pair})
    for key, value in zip(table.keys, table.values, strict=True):
        assert value == pytest.approx(expected[tuple(table.words[i] for i in divmod(key, len(table.words)))], abs=1e-6)


def test_the_graph_has_each_kind_of_edge():
    parses = Parse(("The", "ploy", "worked"), (1, 2, -1)), Parse(("Yes", "we", "won"), (-1, 2, -1))
    table = PMITable.count([["worked", "won"], ["ploy", "we"], ["other"]], 5, 0.4)
    edges = word_edges(parses, table, Config())
    assert {kind: ends.T.tolist() for kind, ends in edges.items()} == {
        "dependency": [[0, 1], [1, 2], [4, 5]],
        "pmi": [[1, 4], [2, 5]],
        "root": [[2, 3], [2, 5]],
    }
    # Nodes 0, 4, 5 and 9 are the markers, and the edge that is of two kinds counts once.
    one_way = [(1, 2), (2, 3), (7, 8), (2, 7), (3, 8), (3, 6)]
    assert sorted(map(tuple, edge_index(parses, edges).T)) == sorted(one_way + [edge[::-1] for edge in one_way])
    for kind, setting in {"dependency": "dependency_edges", "pmi": "pmi_edges", "root": "root_edges"}.items():
        assert word_edges(parses, table, Config(**{setting: False})).keys() == edges.keys() - {kind}
    assert edge_index(parses, {}).shape == (2, 0)


def test_typed_edges_tell_each_direction_apart():
    parses = Parse(("It", "rained"), (1, -1)), Parse(("We", "left"), (1, -1))
    edges = word_edges(parses, PMITable.count([["it", "we"], ["other"]], 5, 0.4), Config(neighbour_edges=True))
    found = collections.defaultdict(set)
    ends, types = typed_edges(parses, edges)
    for pair, index in zip(ends.T.tolist(), types, strict=True):
        found[EDGE_TYPES[index]].add(tuple(pair))
    forwards, backwards = {(1, 2), (5, 6)}, {(2, 1), (6, 5)}
    assert found == {
        "to head": forwards,
        "to dependent": backwards,
        "to next": forwards,
        "to previous": backwards,
        "pmi": {(1, 5), (5, 1)},
        "root": {(2, 6), (6, 2)},
        "from slot": {(3, 1), (3, 2), (3, 5), (3, 6)},
    }


def test_without_a_parser_plain_and_tokenised_text_give_the_same_words():
    plain, tokenised = (
        "She didn't pay Ann’s $3.50 (well-known)...",
        "She did n't pay Ann ’s $ 3.50 ( well - known ) ...",
    )
    ((first, second),) = parse([Relation(plain, tokenised)], "none")
    assert first == second == flat(tokenised)


@seeded
@given(st.text(min_size=1).filter(str.strip))
def test_splitting_into_words_loses_only_spaces(text):
    ((first, _),) = parse([Relation(text, "b")], "none")
    assert "".join(first.words) == "".join(text.split())


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return transformers.AutoTokenizer.from_pretrained(save_encoder(tmp_path_factory.mktemp("encoder")))


def node_texts(tokenizer, pieces):
    ids = np.concatenate(pieces.rows)[pieces.node_pieces]
    nodes = np.split(ids, np.cumsum(pieces.node_sizes)[:-1])
    return ["".join(tokenizer.convert_ids_to_tokens(node.tolist())).replace("##", "") for node in nodes]


def test_the_pair_is_joined_by_two_separators_or_a_slot(tokenizer):
    pair = flat("the paper"), flat("thank you")
    for with_slot, middle in ((False, "[SEP] [SEP]"), (True, "[MASK]")):
        (pieces,) = PairTokenizer(tokenizer, 64, with_slot)([pair])
        (row,) = pieces.rows
        assert " ".join(tokenizer.convert_ids_to_tokens(row.tolist())) == f"[CLS] the paper {middle} thank you [SEP]"


@pytest.mark.parametrize(
    ("first", "second", "written"),
    [
        ("the paper .", "We have", "the paper . [MASK] , we have"),
        ("the paper", "We have", "the paper . [MASK] , we have"),
        ('the paper ! " )', "we have", 'the paper ! " ) [MASK] , we have'),
        ("the paper ,", "we have", "the paper , [MASK] we have"),
        ("the . paper", "in proofs", "the . paper [MASK] in proofs"),
    ],
)
def test_the_slot_is_punctuated_where_a_sentence_opens(tokenizer, first, second, written):
    (pieces,) = PairTokenizer(tokenizer, 64, with_slot=True, punctuate=True)([(flat(first), flat(second))])
    tokens = tokenizer.convert_ids_to_tokens(pieces.rows[0].tolist())
    assert " ".join(tokens[1:-1]) == written
    assert tokens[pieces.slot] == node_texts(tokenizer, pieces)[len(first.split()) + 1] == "[MASK]"


words = st.lists(st.sampled_from(["the", "graphs", "xyz", "q1", ",", "(", '"', "'s", "-"]), min_size=1, max_size=30)


@seeded
@given(words, words, st.integers(6, 64), st.booleans())
def test_each_word_finds_its_pieces_however_long_the_pair(tokenizer, first, second, longest, with_slot):
    (pieces,) = PairTokenizer(tokenizer, longest, with_slot)([(flat(first), flat(second))])
    marker = "[MASK]" if with_slot else "[SEP]"
    assert node_texts(tokenizer, pieces) == ["[CLS]", *first, marker, marker, *second, "[SEP]"]
    assert all(len(row) <= longest for row in pieces.rows)
    ends = np.cumsum([len(row) for row in pieces.rows])
    ids = np.concatenate(pieces.rows)
    assert tokenizer.convert_ids_to_tokens(int(ids[pieces.slot])) == marker
    beside = pieces.node_pieces[np.cumsum(pieces.node_sizes)[len(first)] - 1], pieces.slot
    assert len(set(ends.searchsorted(beside, "right"))) == 1, "the junction is cut"


def test_special_tokens_in_the_text_stay_text(tokenizer):
    (pieces,) = PairTokenizer(tokenizer, 64, True)([(flat("[MASK] [SEP]"), flat("you"))])
    assert node_texts(tokenizer, pieces)[1:3] == ["[mask]", "[sep]"]


def test_a_word_with_no_piece_is_still_a_node(tokenizer):
    (pieces,) = PairTokenizer(tokenizer, 64, True)([(flat(["\u200b"]), flat(["the", "\u200b", "you"]))])
    assert node_texts(tokenizer, pieces) == ["[CLS]", "", "[MASK]", "[MASK]", "the", "", "you", "[SEP]"]


def test_spacy_gives_words_and_trees():
    pytest.importorskip("en_core_web_sm")
    ((first, second),) = parse([Relation("The ploy  worked.\n", "We didn't lose. They did.")], "en_core_web_sm")
    assert first == Parse(("The", "ploy", "worked", "."), (1, 2, -1, 2))
    assert [word for word, head in zip(second.words, second.heads, strict=True) if head < 0] == ["lose", "did"]


@pytest.mark.parametrize("name", ["en_core_web_absent", "antigravity"])
def test_a_missing_parser_says_how_to_get_it(name):
    pytest.importorskip("spacy")
    with pytest.raises(ValueError, match=f"python -m spacy download {name}"):
        parse([Relation("a", "b")], name)


@seeded
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=40))
def test_scores_match_scikit_learn(items):
    oracle = pytest.importorskip("sklearn.metrics")
    gold, predicted = zip(*items, strict=True)
    scores = metrics.score([[label] for label in gold], predicted, "abcd")
    close = lambda expected: pytest.approx(100 * expected, abs=0.0051)  # noqa: E731
    assert scores["accuracy"] == close(oracle.accuracy_score(gold, predicted))
    assert scores["macro_f1"] == close(oracle.f1_score(gold, predicted, average="macro"))
    by_class = oracle.precision_recall_fscore_support(gold, predicted, labels=range(4), zero_division=0)
    for name, expected in zip(("precision", "recall", "f1"), by_class, strict=False):
        assert [row[name] for row in scores["classes"].values()] == close(expected)
    confusion = oracle.confusion_matrix(gold, predicted, labels=range(4)).tolist()
    assert [list(row.values()) for row in scores["confusion"].values()] == confusion


def test_any_of_several_senses_is_right():
    scores = metrics.score([[0, 1], [0, 1], [2]], [1, 2, 2], "abc")
    assert scores["accuracy"] == 66.67
    assert [scores["confusion"]["b"]["b"], scores["confusion"]["a"]["c"]] == [1, 1]
