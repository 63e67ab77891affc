"""SADGCN, its commands and its report, on tiny encoders."""

import itertools
import json
import shutil

import pytest
import torch

pytest.importorskip("transformers")
pytest.importorskip("ftfy")

from benchmarks import pair_extraction, pair_quality
from pygraphnlp import pairs
from pygraphnlp.cli import main
from pygraphnlp.ops import _backends
from pygraphnlp.pairs import Document, PairExtractor, blocks, read_rr, tags
from pygraphnlp.pairs.config import Config
from pygraphnlp.pairs.data.corrections import read_labelled
from pygraphnlp.pairs.data.queries import Sides
from pygraphnlp.pairs.data.words import Vocabulary
from pygraphnlp.pairs.decoding import Decoder, with_overlooked
from pygraphnlp.pairs.encoding import QueryEncoder, SentenceEncoder
from pygraphnlp.pairs.ensemble import Ensemble
from pygraphnlp.pairs.evidence import Evidence, PartnerScore, choose_jointly
from pygraphnlp.pairs.prediction import Prediction
from pygraphnlp.pairs.report import render
from pygraphnlp.pairs.rot import FirstLayer, RougePretraining, sample_pairs
from pygraphnlp.tasks import model_folder

from ..support.models import save_encoder, write_corpus

SMALL = {
    "hidden": 16,
    "pairing_hidden": 16,
    "topics": 4,
    "members": 1,
    "rot_pairs": 64,
    "dropout": 0,
    "view_dropout": 0,
    "encoder_precision": "fp32",
}
POINTS = "\n- The proofs are unclear.\n- The figures are unclear.\n- The memory are unclear."
REVIEW = "The paper is about graphs." + POINTS
REBUTTAL = ["Thank you.\n\nWe have now explained memory.", "We have now explained proofs."]


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """These tensors are tiny, and threads that spin make them slow on a busy machine."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs")
    for kind in ("bert", "longformer"):
        save_encoder(folder / kind, kind)
    write_corpus(folder / "train.txt", 64)
    write_corpus(folder / "dev.txt", 8, seed=1)
    return folder


def settings_for(home, preset, **changes):
    encoder = home / ("longformer" if preset == "paper" else "bert")
    return {**SMALL, "encoder": str(encoder), "rot_encoder": str(home / "bert"), **changes}


def untrained(home, preset="default", **changes):
    documents = read_rr(home / "dev.txt")[:3]
    vocabulary = Vocabulary.count([passage.text for item in documents for passage in item.passages], 100)
    model = Ensemble(Config.of(preset, settings_for(home, preset, **changes)), vocabulary)
    return model, [model.example(document) for document in documents]


@pytest.fixture(scope="module")
def trained(home):
    settings = SMALL | {
        "members": 2,
        "copies": 1,
        "epochs": 6,
        "batch_size": 8,
        "learning_rate": 0.02,
        "keep_best": False,
    }
    files = ["--train", home / "train.txt", "--dev", home / "dev.txt", "--output", home / "model"]
    changes = [f"{name}={value}" for name, value in settings.items()]
    main(["pairs", "train", *map(str, files), "--encoder", str(home / "bert"), "--set", *changes])
    return home / "model"


@pytest.fixture(scope="module")
def extractor(trained):
    return PairExtractor.load(trained)


@pytest.fixture
def kernels_called(monkeypatch):
    called = set()

    class Recorder:
        def __getattr__(self, name):
            called.add(name)
            return getattr(_backends.core, name)

    monkeypatch.setattr(_backends, "loaded", {})
    monkeypatch.setattr(_backends, "load", lambda *_: _backends.Backend("recorded", Recorder(), False))
    return called


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_each_preset_calls_our_kernels_and_every_block_learns(home, preset, kernels_called):
    model, examples = untrained(home, preset)
    loss = model(examples)
    if preset == "paper":
        assert model.encoder.model.config.model_type == "longformer"
        loss = loss + RougePretraining(model.rot, 0.05)(sample_pairs(examples, model.rot, 16, 0))
    loss.backward()
    idle = [
        name
        for name, parameter in model.named_parameters()
        if parameter.requires_grad and (parameter.grad is None or not parameter.grad.any())
    ]
    assert not idle
    assert model.encoder.frozen == (preset == "default")
    for family in ("rouge_ngrams", "rouge_shared", "minmax", "keep_largest", "gcn", "crf_backward"):
        assert any(family in name for name in kernels_called), (family, kernels_called)


def test_lora_trains_and_saves_only_its_adapters(home):
    pytest.importorskip("peft")
    model, examples = untrained(home, encoder_tuning="lora")
    model(examples).backward()
    saved = [name for name in model_folder.own_weights(model) if name.startswith("encoder.")]
    assert saved and all("lora_" in name for name in saved)
    assert all(model.get_parameter(name).grad.any() for name in saved if "lora_B" in name)


@pytest.mark.parametrize(
    "off",
    [
        "rot_weights",
        "word_graph",
        "topic_graph",
        "word_graph topic_graph",
        "review_to_rebuttal",
        "rebuttal_to_review",
        "layout_cues",
        "cross_evidence",
        "mine_alone",
        "content_graphs",
    ],
)
def test_each_ablation_changes_the_loss_and_still_predicts(home, off):
    full, examples = untrained(home)
    ablated, _ = untrained(home, **dict.fromkeys(off.split(), False))
    shapes = {name: value.shape for name, value in ablated.state_dict().items()}
    shared = {name: value for name, value in full.state_dict().items() if shapes.get(name) == value.shape}
    ablated.load_state_dict(shared, strict=False)
    assert ablated.eval()(examples) != full.eval()(examples)
    assert PairExtractor(ablated).score(examples)["pairs"]["gold"] == 6


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_document_does_not_depend_on_its_batch(home, preset):
    model, examples = untrained(home, preset, gcn_layers=2)
    model.eval()
    torch.testing.assert_close(model(examples), torch.stack([model([example]) for example in examples]).mean())


def test_graph_convolution_is_the_papers_formula():
    query, passage = torch.randn(1, 3, 4), torch.randn(1, 5, 4)
    masks = Sides(torch.ones(1, 3, dtype=torch.bool), torch.ones(1, 5, dtype=torch.bool))
    share = torch.rand(1, 3, 5) < 0.6
    nodes = torch.cat([query, passage], 1)[0]
    crosses = torch.block_diag(torch.ones(3, 3), torch.ones(5, 5)) == 0
    shares = torch.zeros(8, 8, dtype=torch.bool)
    shares[:3, 3:], shares[3:, :3] = share[0], share[0].T
    convolution = blocks.GraphConvolution(4, layers=2)
    for graph, p, allowed, k in [
        (blocks.word_graph(Sides(query, passage), masks, share), 1, shares, 8),
        (blocks.topic_graph(Sides(query, passage), masks, 2), 2, crosses, 2),
    ]:
        distances = torch.cdist(nodes, nodes, p)
        low, high = distances[allowed].aminmax()
        weights = (1 - (distances - low) / (high - low)) * allowed
        adjacency = weights * (weights >= weights.topk(k).values[:, -1:]) + torch.eye(8)
        expected = nodes
        for layer in convolution.layers:
            expected = (adjacency @ expected @ layer.lin.weight.T + layer.bias).relu()
        ids = Sides(torch.arange(3)[None], torch.arange(3, 8)[None])
        torch.testing.assert_close(convolution(nodes, ids, graph), expected)


def test_span_probabilities_match_a_sum_over_all_paths():
    crf, emissions = tags.make_crf().requires_grad_(False), torch.randn(1, 4, 5)
    crf.transitions.normal_()[tags.INSIDE] = crf.transitions[tags.BEGIN]
    paths = torch.tensor(list(itertools.product(range(5), repeat=4)))
    expected = torch.zeros(4, 4)
    for path, chance in zip(paths, crf(emissions.expand(625, 4, 5), paths, reduction="none").exp(), strict=True):
        if chance:
            expected[tags.to_spans(path[None])[1:]] += chance
    steps = torch.arange(4)
    found = tags.span_probabilities(crf.marginals(emissions), torch.tensor(0), steps[:, None], steps)
    torch.testing.assert_close(found, expected)


def test_a_likely_pair_decides_between_overlapping_spans():
    candidates = ({(0, 1): 0.5, (0, 0): 0.45, (3, 3): 0.6, (4, 4): 0.2}, {(2, 2): 0.9})
    partners = {((0, 0), (2, 2)): PartnerScore(0.9, 0.9), ((0, 1), (2, 2)): PartnerScore(0.1, 0.1)}
    found = choose_jointly(Evidence(candidates, (partners, partners)), Config.of())
    assert (found.spans, found.pairs) == (([(0, 0), (3, 3)], [(2, 2)]), [((0, 0), (2, 2))])
    partners[(3, 3), (2, 2)] = PartnerScore(exact=0.1, covered=0.9)  # surely answered, though the ends are in doubt
    assert choose_jointly(Evidence(candidates, (partners, partners)), Config.of()).unanswered == []


def test_rot_learns_rouge_and_pays_for_drift(home):
    rot = FirstLayer(Config.of("paper", settings_for(home, "paper"))).eval()
    pretraining = RougePretraining(rot, drift=0.05)
    torch.nn.init.zeros_(pretraining.head[2].weight)
    torch.nn.init.zeros_(pretraining.head[2].bias)
    pair = [("the proofs are unclear in appendix", "the proofs")]  # precision 1, recall 1/5; it estimates 1/2
    assert pretraining(pair).item() == pytest.approx(0.5**2 + 0.3**2)
    rot.model.embeddings.LayerNorm.bias.data += 2
    assert pretraining(pair).item() == pytest.approx(0.34 + 0.05 * 16 * 2**2)
    assert len(rot.model.encoder.layer) == 1


def test_nothing_past_an_encoders_window_is_dropped(home):
    long, other = "the paper " * 100 + "proofs", "the paper " * 100 + "memory"
    vectors = SentenceEncoder(str(home / "bert"), "frozen", 4096).eval()([long, other, ""])
    assert vectors.isfinite().all() and not torch.allclose(vectors[0], vectors[1])
    encoder = QueryEncoder(Config.of("paper", settings_for(home, "paper"))).eval()
    base, *changed = encoder([([long], ["we", long]), ([other], ["we", long]), ([long], ["we", other])])
    assert base.shape == (3, 16) and base.any(1).all()
    assert not any(torch.allclose(base, vectors) for vectors in changed)
    assert not torch.allclose(*encoder([(None, ["we", " have"]), (None, ["we", "\nhave"])]))


def test_the_paper_preset_trains_saves_and_predicts(home, tmp_path):
    documents = read_rr(home / "dev.txt")[:2]
    pairs.train(documents, documents, tmp_path, "paper", settings_for(home, "paper", epochs=1))
    weights = model_folder.load(tmp_path, "pairs").parts["weights"]
    assert {name.partition(".")[0] for name in weights} >= {"encoder", "rot", "members"}
    extractor = PairExtractor.load(tmp_path)
    prediction = extractor.predict(REVIEW, REBUTTAL)
    assert "The whole review and rebuttal" in render([(prediction, extractor.graphs(prediction))])
    assert extractor.predict(REVIEW, "").pairs == []


def test_the_papers_decoding_is_the_union_of_both_directions(home, extractor, monkeypatch):
    model = extractor.model
    [examples] = extractor.prepare(read_rr(home / "dev.txt"))
    found = {}
    for directions in [(True, False), (False, True), (True, True)]:
        switches = dict(zip(("review_to_rebuttal", "rebuttal_to_review"), directions, strict=True))
        monkeypatch.setattr(
            model, "config", model.config.changed(joint_decoding=False, members=1, unsure_below=0, **switches)
        )
        with torch.no_grad():
            decoded = Decoder(model, examples).extract()
        found[directions] = {(index, pair) for index, item in enumerate(decoded) for pair in item.pairs}
    assert found[True, True] == found[True, False] | found[False, True]
    assert all(found.values())


def test_resuming_gives_the_same_model(home, tmp_path, monkeypatch):
    documents, settings = read_rr(home / "dev.txt"), settings_for(home, "default", epochs=2, dropout=0.3)
    settings |= {"rot": "pretrained", "batch_size": 4, "keep_best": False, "precision": "bf16"}
    pairs.train(documents, documents, tmp_path / "whole", settings=settings)
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        scores = iter([{"pairs": {"f1": 0}}])
        patch.setattr(PairExtractor, "score", lambda *_: next(scores))
        pairs.train(documents, documents, tmp_path / "broken", settings=settings)
    pairs.train(documents, documents, tmp_path / "broken", settings=settings, resume=True)
    assert (tmp_path / "broken/config.json").read_text() == (tmp_path / "whole/config.json").read_text()


def test_evaluate_shows_that_training_learns(home, trained, capsys):
    command = ["pairs", "evaluate", "--input", str(home / "dev.txt"), "--model", str(trained)]
    main([*command, "--json"])
    scores = json.loads(capsys.readouterr().out)
    assert all(row["f1"] > 90 for row in scores.values()) and scores["unanswered"]["gold"] == 8
    main(command)
    assert "pairing from gold arguments" in capsys.readouterr().out


def test_predict_from_text_files(trained, tmp_path, capsys):
    paths = [tmp_path / name for name in ("review.md", "first.md", "second.md")]
    for path, text in zip(paths, [REVIEW, *REBUTTAL], strict=True):
        path.write_text(text)
    command = ["pairs", "predict", *map(str, paths), "--model", str(trained)]
    main([*command, "--output", str(tmp_path / "out.jsonl"), "--html", str(tmp_path / "out.html")])
    result = json.loads((tmp_path / "out.jsonl").read_text())
    assert [(pair["review"], pair["rebuttal"]) for pair in result["pairs"]] == [
        ([1, 1], [2, 2]),
        ([3, 3], [1, 1]),
    ]
    assert result["unanswered"] == [[2, 2]]
    for side, text in {"review": REVIEW, "rebuttal": "\n\n".join(REBUTTAL)}.items():
        assert [argument["span"] for argument in result["arguments"][side]] == result[side]
        for argument in result["arguments"][side]:
            assert text[argument["start"] : argument["end"]] == argument["text"] and 0.5 < argument["score"] <= 1

    page = (tmp_path / "out.html").read_text()
    assert page.count("<figure>") == 2 and "<line" in page
    assert "src=" not in page and "http" not in page
    main(command)
    assert "2 of 3 review points answered" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="named twice"):
        main([*command, "--html", str(paths[0])])
    with pytest.raises(SystemExit, match="either a review and its rebuttal, or --input"):
        main(command[:2])


def test_predict_keeps_order_and_ids_and_escapes_text(trained, tmp_path, capsys):
    items = [
        {
            "id": "<b>long</b>",
            "review": REVIEW + "\n\n<script>x</script> [/red] \x1b[2J\ud800",
            "rebuttal": REBUTTAL,
        },
        {"id": 0, "review": REVIEW, "rebuttal": ""},
        {"id": "marks", "review": "?!", "rebuttal": "..."},
    ]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, items)))
    command = ["pairs", "predict", "--input", str(tmp_path / "in.jsonl"), "--model", str(trained)]
    main([*command, "--output", str(tmp_path / "out.jsonl")])
    results = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [result["id"] for result in results] == [item["id"] for item in items]
    assert results[1]["unanswered"] == results[1]["review"] != [] == results[1]["pairs"]
    main([*command, "--html", str(tmp_path / "out.html")])
    page = (tmp_path / "out.html").read_text()
    assert "&lt;script&gt;x" in page and "<b>long" not in page and "\x1b" not in capsys.readouterr().out


def test_a_thousand_sentences_are_read_to_the_end(extractor):
    review = "The paper is about graphs. " * 997 + POINTS
    document = Document.from_texts(review, ["Thank you. " * 997, *REBUTTAL])
    assert [len(passage) for passage in document.passages] == [1000, 1000]
    [prediction] = extractor.predict_documents([document])
    assert prediction.review[-1].span[1] == prediction.rebuttal[-1].span[1] == 999


def test_the_benchmark_compares_with_the_references(home, extractor, kernels_called, monkeypatch, capsys):
    used = {}

    def times(calls, *_, **__):
        for name, call in calls.items():
            kernels_called.clear()
            call()
            used[name] = bool(kernels_called)
        return dict.fromkeys(calls, 1.0)

    monkeypatch.setattr(pair_extraction, "interleaved_times", times)
    pair_extraction.time_prediction(extractor, read_rr(home / "dev.txt"))
    assert list(used.values()) == [False, True, False] and "8.00 documents/s" in capsys.readouterr().out


def test_a_missing_encoder_is_explained(home, tmp_path):
    with pytest.raises(OSError, match=r"cannot load the encoder .*must be a folder"):
        untrained(home, encoder=str(tmp_path / "absent"))


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("config.json", '"num_hidden_layers": 2', '"num_hidden_layers": 3', r"no encoder\.layer\.2"),
        ("config.json", '"intermediate_size": 32', '"intermediate_size": 8', "intermediate.* of the shape"),
        ("config.json", '"bert"', '"mine", "auto_map": {"AutoConfig": "a.B", "AutoModel": "a.C"}', "custom code"),
        ("tokenizer*", None, None, "no tokenizer files"),
    ],
)
def test_a_damaged_encoder_is_refused_and_not_filled_in(home, tmp_path, name, old, new, message):
    for path in shutil.copytree(home / "bert", tmp_path / "copy").glob(name):
        path.write_text(path.read_text().replace(old, new)) if old else path.unlink()
    with pytest.raises(OSError, match=message):
        untrained(home, encoder=str(tmp_path / "copy"))


def test_a_config_far_larger_than_its_weights_is_refused_unbuilt(trained, tmp_path):
    saved = model_folder.load(trained, "pairs")
    saved.config |= {"hidden": 2048, "members": 32}
    model_folder.save(tmp_path, saved)
    with pytest.raises(ValueError, match=r"describes [\d,]+ weights or more"):
        PairExtractor.load(tmp_path)


def corrected_line(extractor):
    """The user holds that the point about figures is the one that the first answer is for."""
    line = extractor.predict(REVIEW, REBUTTAL).to_json()
    line["pairs"] = [{"review": [2, 2], "rebuttal": [1, 1]}, {"review": [1, 1], "rebuttal": [2, 2]}]
    return line


def test_training_continues_from_a_folder_on_corrected_predictions(home, trained, extractor, tmp_path):
    (tmp_path / "lines.jsonl").write_text(json.dumps(corrected_line(extractor)))
    documents = read_labelled(tmp_path / "lines.jsonl")
    assert documents[0].passages[1].pieces() == Document.from_texts(REVIEW, REBUTTAL).passages[1].pieces()
    pairs.train(documents, [], tmp_path / "barely", settings={"epochs": 1, "learning_rate": 1e-6}, start_from=trained)
    assert PairExtractor.load(tmp_path / "barely").evaluate(read_rr(home / "dev.txt"))["pairs"]["f1"] > 90
    settings = {"epochs": 25, "copies": 0, "learning_rate": 0.02}
    pairs.train(documents, [], tmp_path / "more", settings=settings, start_from=trained)
    assert extractor.evaluate(documents)["pairs"]["f1"] == 50
    assert PairExtractor.load(tmp_path / "more").evaluate(documents)["pairs"]["f1"] == 100
    with pytest.raises(ValueError, match="keeps its hidden=16"):
        pairs.train(documents, [], tmp_path / "wider", settings={"hidden": 32}, start_from=trained)
    assert not (tmp_path / "wider").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"review": [[1, 2]]}, r"spans \[1, 1\] and \[1, 2\] overlap"),
        ({"rebuttal": [[2, 9]]}, "not a span of the rebuttal's 3 sentences"),
        ({"texts": {"review": "Short.", "rebuttal": ""}}, "sentences do not fit its text"),
        ({"pairs": [{"review": [1, 1]}]}, r"pairs\.0\.rebuttal"),
    ],
)
def test_a_wrong_correction_is_named_by_its_line(extractor, tmp_path, change, message):
    line = corrected_line(extractor)
    (tmp_path / "lines.jsonl").write_text(f"{json.dumps(line)}\n{json.dumps(line | change)}")
    with pytest.raises(ValueError, match=f"line 2.*{message}"):
        read_labelled(tmp_path / "lines.jsonl")


def test_documents_are_read_only_as_predictions_are_taken(extractor):
    endless = itertools.repeat(Document.from_texts(REVIEW, REBUTTAL))
    assert next(extractor.predict_documents(endless)).summary == "2 of 3 review points answered"


def test_a_point_that_only_the_review_shows_is_added():
    rows = [tags.OUTSIDE, tags.BEGIN, tags.END, tags.BEGIN, tags.INSIDE, tags.END, tags.SINGLE, tags.OUTSIDE]
    marginals = torch.eye(5)[rows] * 0.75 + 0.05
    assert with_overlooked([(2, 3)], marginals, 0.5) == [(2, 3), (4, 5), (6, 6)]


def test_the_quality_benchmark_counts_right_and_wrong(home, extractor):
    documents = read_rr(home / "dev.txt")
    figures = pair_quality.from_raw_text(extractor.predict_documents, documents)
    assert figures["pair F1, from raw text"] > 90 and figures["listed as unanswered, with no answers"] > 90
    silent = pair_quality.from_raw_text(lambda items: [Prediction(item, [], [], [], []) for item in items], documents)
    assert not any(silent.values())
