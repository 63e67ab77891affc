import dataclasses
import itertools
import json
import random
import shutil
from pathlib import Path

import pytest
import torch

pytest.importorskip("pydantic")
pytest.importorskip("transformers")

import transformers

from pygraphnlp.cli import main
from pygraphnlp.discourse import Parse, Relation, RelationClassifier, inference, train
from pygraphnlp.discourse.blocks import Aggregation, DynamicConvolution, InteractionLayer, Standardise
from pygraphnlp.discourse.calibration import fit_temperature
from pygraphnlp.discourse.config import Config
from pygraphnlp.discourse.data.parsing import parse
from pygraphnlp.discourse.data.pmi import PMITable
from pygraphnlp.discourse.data.relations import CLASSES
from pygraphnlp.discourse.model import SemanticGAT
from pygraphnlp.discourse.prediction import Prediction
from pygraphnlp.tasks import model_folder, training

from ..support.models import SUBJECTS, save_encoder

SAMPLES = Path(__file__).parents[2] / "pygraphnlp" / "samples"
SMALL = {"hidden": 16, "filters": 8, "parser": "conllu", "precision": "fp32"}
QUICK = SMALL | {"epochs": 4, "batch_size": 8, "learning_rate": 0.01, "dropout": 0, "pmi_min_windows": 1}


def relation(first, second, *labels, **facts):
    chains = tuple(Parse(tuple(text.split()), tuple(range(-1, len(text.split()) - 1))) for text in (first, second))
    return Relation(first, second, labels, parses=chains, **facts)


def corpus(count, seed):
    """The second argument gives the class away."""
    generator = random.Random(seed)
    filler = lambda: " ".join(generator.choices(SUBJECTS[4:], k=generator.randint(1, 5)))  # noqa: E731
    return [
        relation(filler(), " ".join([SUBJECTS[index % 4]] * 3), CLASSES[index % 4], between_sentences=index < 6)
        for index in range(count)
    ]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return save_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="module")
def folder(encoder, tmp_path_factory):
    output = tmp_path_factory.mktemp("model")
    train(corpus(64, 0), corpus(16, 1), output, settings=QUICK | {"encoder": encoder, "tuned_layers": 1}, device="cpu")
    return output


def untrained(encoder, preset="default", is_open=True, **changes):
    torch.manual_seed(0)
    model = SemanticGAT(Config.of(preset, SMALL | {"encoder": encoder} | changes)).eval()
    for name, weight in model.named_parameters():
        if is_open and name.endswith(("gate", "probe.weight")):  # these start at 0, and would hide what they weigh
            torch.nn.init.normal_(weight, std=0.1)
    return RelationClassifier(model, PMITable.count([SUBJECTS[:5], SUBJECTS[5:]], 5, 0.4))


def probabilities(classifier, relations):
    return torch.tensor([list(one.probabilities.values()) for one in classifier.predict_relations(relations)])


def test_the_interaction_layer_is_equation_9():
    torch.manual_seed(0)
    layer, nodes = InteractionLayer(5, 3, 4, 0.0), torch.randn(6, 5)
    joined = torch.rand(6, 6) < 0.4
    joined.fill_diagonal_(False)
    h = (nodes @ layer.gat.lin.weight.T).view(6, 4, 3).double()
    z = (h * layer.gat.att_dst).sum(-1)[:, None] + (h * layer.gat.att_src).sum(-1)
    z = torch.nn.functional.leaky_relu(z, 0.2).masked_fill(~(joined | torch.eye(6).bool())[..., None], -torch.inf)
    expected = torch.einsum("ijk,jkc->ic", z.softmax(1), h).tanh()
    torch.testing.assert_close(layer(nodes, joined.nonzero().T.flip(0)), expected.float())


def test_the_convolutions_match_conv1d_and_pooling_ignores_padding():
    torch.manual_seed(0)
    convolution, aggregation, words = DynamicConvolution(4, 5, 3), Aggregation(5), torch.randn(1, 6, 4)
    features = convolution(words)
    for width, linear in enumerate(convolution.filters, start=1):
        padded = torch.nn.functional.pad(words.mT, (0, width - 1))
        expected = torch.conv1d(padded, linear.weight.view(5, 4, width), linear.bias).relu().mT
        torch.testing.assert_close(features[:, :, width - 1], expected)
    real = features[0, :4]
    expected = torch.cat([real.amax(0), (aggregation.score(real).softmax(0) * real).sum(0)]).flatten()
    torch.testing.assert_close(aggregation(features, torch.arange(6)[None] < 4)[0], expected)


@pytest.mark.parametrize("preset", ["default", "paper", "frozen"])
@pytest.mark.parametrize("kind", ["bert", "roberta", "modernbert", "distilbert", "electra", "deberta-v2"])
def test_a_result_does_not_depend_on_its_batch(tmp_path, kind, preset):
    classifier = untrained(save_encoder(tmp_path, kind), preset)
    relations = [*corpus(4, 2), relation("proofs " * 90, "figures memory " * 50), relation("a", "b")]
    alone = torch.cat([probabilities(classifier, [one]) for one in relations])
    torch.testing.assert_close(probabilities(classifier, relations), alone)


@pytest.mark.parametrize("preset", ["default", "frozen"])
def test_a_new_graph_changes_nothing_until_training_opens_its_gate(encoder, preset):
    gated, plain = untrained(encoder, preset, is_open=False), untrained(encoder, preset, gat_layers=0)
    assert not plain.model.load_state_dict(gated.model.state_dict(), strict=False).missing_keys
    relations = corpus(4, 0)
    assert torch.equal(probabilities(gated, relations), probabilities(plain, relations))
    gated.model(gated.prepare(relations)).backward()
    assert all(layer.gate.grad != 0 for layer in gated.model.interaction)


def test_the_probe_reads_the_slot_in_the_top_layers_that_are_kept(encoder):
    classifier = untrained(encoder, "frozen", encoder_layers=1)
    _, slots = classifier.model.encode(classifier.model.batch(classifier.prepare([relation("the paper", "We have")])))
    ids = transformers.AutoTokenizer.from_pretrained(encoder).encode("the paper. [MASK], we have")
    whole = transformers.AutoModel.from_pretrained(encoder)(torch.tensor([ids]), output_hidden_states=True)
    torch.testing.assert_close(slots, whole.hidden_states[1][:, 4])


def test_a_frozen_encoder_reads_each_pair_once_in_training(encoder, tmp_path, monkeypatch):
    pairs, run = [], SemanticGAT._run_encoder
    monkeypatch.setattr(SemanticGAT, "_run_encoder", lambda *args: pairs.append(len(args[-1])) or run(*args))
    train(corpus(24, 0), corpus(8, 1), tmp_path, "frozen", QUICK | {"encoder": encoder}, device="cpu")
    assert sum(pairs) == 32


@pytest.mark.parametrize("excess", [0.5, 1, 3])
def test_calibration_finds_by_how_much_scores_are_too_sure(excess):
    torch.manual_seed(0)
    true_logits = 2 * torch.randn(2000, 4)
    gold = true_logits.softmax(-1).multinomial(1).tolist()
    assert fit_temperature(excess * true_logits, gold) == pytest.approx(excess, rel=0.08)


def test_a_few_right_answers_do_not_make_a_model_certain():
    logits = torch.eye(4)
    assert 0.4 < (logits / fit_temperature(logits, [[0], [1], [2], [3, 0]])).softmax(-1).max() < 0.8


def test_training_calibrates_on_the_held_out_pairs(encoder, tmp_path):
    """A third of them have another label than the text suggests, which the model has no way to know."""
    dev = [
        dataclasses.replace(one, labels=(CLASSES[(index + (index % 3 == 0)) % 4],))
        for index, one in enumerate(corpus(96, 1))
    ]
    train(corpus(128, 0), dev, tmp_path, settings=QUICK | {"encoder": encoder}, device="cpu")
    classifier = RelationClassifier.load(tmp_path, "cpu")
    calibrated = classifier.evaluate(dev)
    classifier.temperature = 1
    raw = classifier.evaluate(dev)
    assert raw["confusion"] == calibrated["confusion"]
    assert abs(calibrated["confidence"] - calibrated["accuracy"]) < 5 < raw["confidence"] - raw["accuracy"]


def test_results_come_before_the_input_ends_and_keep_its_order(encoder):
    classifier = untrained(encoder, "frozen", parser="none")
    endless = (Relation("proofs " * (1 + index % 5), "memory", id=index) for index in itertools.count())
    parts = itertools.islice(classifier.predict_in_parts(endless), 2)
    assert [one.relation.id for part in parts for one in part] == list(range(256))


@pytest.mark.parametrize("failure", [KeyboardInterrupt, MemoryError])
def test_an_interrupted_prediction_keeps_what_it_finished(encoder, tmp_path, monkeypatch, capsys, failure):
    model_folder.save(tmp_path / "model", untrained(encoder, "frozen", parser="none").export())
    (tmp_path / "in.tsv").write_text("id\targ1\targ2\n" + "".join(f"{index}\ta\tb\n" for index in range(70)))
    logits = inference.logits

    def fail_late(model, examples, advance):
        if len(examples) < 64:
            raise failure
        return logits(model, examples, advance)

    monkeypatch.setattr(inference, "logits", fail_late)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit) as stopped:
        main(["discourse", "predict", "--model", "model", "--input", "in.tsv", "--output", "out.jsonl"])
    assert "64 results are in out.jsonl.partial" in f"{capsys.readouterr().err} {stopped.value}"
    kept = [json.loads(line)["id"] for line in Path("out.jsonl.partial").read_text().splitlines()]
    assert list(map(int, kept)) == list(range(64))


def test_no_word_of_a_long_pair_is_dropped(encoder):
    classifier = untrained(encoder)
    long = "proofs " * 100
    pairs = [(long, long), ("memory " + long[7:], long), (long, long[7:] + "memory")]
    plain, *changed = probabilities(classifier, [relation(*pair) for pair in pairs])
    assert not any(torch.allclose(plain, other, atol=1e-6, rtol=0) for other in changed)


def test_the_slot_starts_as_the_language_models_own_guess(encoder, tmp_path):
    language_model = transformers.AutoModelForMaskedLM.from_pretrained(encoder).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoder)
    for part in (language_model, tokenizer):
        part.save_pretrained(tmp_path)
    cues = SUBJECTS[:4]
    classifier = untrained(str(tmp_path), connectives={name: (cue,) for name, cue in zip(CLASSES, cues, strict=True)})
    _, guesses = classifier.model.encode(classifier.model.batch(classifier.prepare([relation("the paper", "you")])))
    logits = language_model(torch.tensor([tokenizer.encode("the paper [MASK] you")])).logits
    torch.testing.assert_close(guesses[0], logits[0, 3, tokenizer.convert_tokens_to_ids(cues)])


def test_a_connective_competes_only_within_its_class(encoder):
    groups = dict.fromkeys(CLASSES, ("x",)) | {"Contingency": ("because|since", "so")}
    connectives = untrained(encoder, connectives=groups).model.connectives
    guesses = torch.randn(3, 5)
    known = [("Contingency", "since"), ("Contingency", "unlisted"), ("Temporal", None)]
    torch.testing.assert_close(connectives.loss(guesses, known), -guesses[0, 1:3].log_softmax(0)[0] / 3)
    torch.testing.assert_close(connectives.label_scores(guesses)[:, 1], guesses[:, 1:3].logsumexp(1))


def test_a_relation_of_two_classes_is_an_example_of_each(encoder, tmp_path):
    both = [relation("a", "b", "Temporal", "Expansion")]
    train(both, both, tmp_path, settings=SMALL | {"encoder": encoder, "epochs": 1}, device="cpu")
    prior = RelationClassifier.load(tmp_path, "cpu").model.log_prior.exp()
    torch.testing.assert_close(prior, torch.tensor([1, 1, 2, 2]) / 6)


def test_a_pair_of_two_classes_is_not_among_the_rest(encoder):
    both = relation("a", "b", "Expansion", "Temporal")
    predictions = [Prediction(both, label, {label: 1.0}) for label in ("Temporal", "Other")]
    assert untrained(encoder, against_rest="Temporal").score(predictions)["accuracy"] == 50


def test_standardising_holds_after_a_single_step():
    layer, nodes = Standardise(3), torch.randn(2000, 3) / 10 + 30
    torch.testing.assert_close(layer(nodes), layer.eval()(nodes), atol=2e-3, rtol=1e-3)


def test_prediction_reads_neither_label_nor_connective(folder):
    classifier, relations = RelationClassifier.load(folder, "cpu"), corpus(4, 3)
    told = [dataclasses.replace(one, labels=("Temporal",), connective="then") for one in relations]
    assert torch.equal(probabilities(classifier, relations), probabilities(classifier, told))


@pytest.mark.parametrize(
    "changes",
    [{"preset": "paper"}, {}, {"preset": "frozen", "parser": "none"}, {"against_rest": "Temporal"}, {"gat_layers": 0}],
    ids=str,
)
def test_it_learns_and_its_folder_gives_the_same_scores(encoder, tmp_path, device, changes):
    settings = QUICK | {"encoder": encoder} | changes
    preset = settings.pop("preset", "default")
    train(corpus(128, 0), corpus(16, 1), tmp_path, preset, settings, device=device)
    scores = RelationClassifier.load(tmp_path, device).evaluate(corpus(16, 1))
    assert scores == json.loads((tmp_path / "config.json").read_text())["scores"]["dev"]
    assert scores["macro_f1"] > 90
    assert scores["between_sentences"]["count"] == 6
    assert list(scores["classes"]) == (["Temporal", "Other"] if "against_rest" in changes else list(CLASSES))


@pytest.mark.parametrize("preset", ["default", "frozen"])
def test_a_loaded_bfloat16_model_answers_as_the_one_that_was_saved(encoder, tmp_path, preset):
    saved = untrained(encoder, preset, precision="bf16")
    model_folder.save(tmp_path, saved.export())
    loaded = RelationClassifier.load(tmp_path, "cpu")
    assert torch.bfloat16 in {parameter.dtype for parameter in loaded.model.parameters()}
    assert torch.equal(probabilities(loaded, corpus(8, 0)), probabilities(saved, corpus(8, 0)))


@pytest.mark.parametrize(
    ("preset", "begun_with"), [("default", {}), ("frozen", {}), ("default", {"gated_graph": False})]
)
def test_a_resumed_run_ends_where_an_unbroken_one_does(encoder, tmp_path, monkeypatch, preset, begun_with):
    """Without the gate, the run is one that an earlier release began by the same command."""

    def run(name, resume=False):
        settings = QUICK | {"encoder": encoder, "epochs": 2, "dropout": 0.2} | ({} if resume else begun_with)
        train(corpus(24, 0), corpus(8, 1), tmp_path / name, preset, settings, resume, device="cpu")
        return json.loads((tmp_path / name / "config.json").read_text())["files"]

    step = training._Run._step
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(training._Run, "_step", lambda *args: step(*args) if args[-1] < 4 else 1 / 0)
        run("broken")
    assert run("broken", resume=True) == run("whole")


def test_the_folder_keeps_the_pmi_table_and_only_the_tuned_layers(folder):
    saved = model_folder.load(folder, "discourse")
    texts = [one.arg1.split() + one.arg2.split() for one in dict.fromkeys(corpus(64, 0))]
    table, counted = RelationClassifier.load(folder).table, PMITable.count(texts, 20, 0.4)
    assert counted.related(SUBJECTS, SUBJECTS).any()
    assert (table.related(SUBJECTS, SUBJECTS) == counted.related(SUBJECTS, SUBJECTS)).all()
    assert saved.config["parser"] == "conllu"
    assert {name.split(".")[4] for name in saved.parts["weights"] if ".layer." in name} == {"1"}


def test_a_stored_folder_answers_as_when_it_was_saved(tmp_path, monkeypatch):
    """It holds all of its encoder's weights, so the new encoder lends only its shape and tokenizer."""
    monkeypatch.chdir(tmp_path)
    save_encoder("encoder")
    classifier = RelationClassifier.load(Path(__file__).parents[1] / "stored" / "discourse", "cpu")
    then = [[0.420268, 0.304978, 0.105484, 0.16927], [0.422696, 0.279727, 0.118109, 0.179468]]
    torch.testing.assert_close(probabilities(classifier, corpus(2, 5)), torch.tensor(then))


def test_attention_lies_on_the_edges(folder):
    (graph,) = RelationClassifier.load(folder).graphs([relation("the memory latency", "proofs tuning")])
    joined = torch.eye(5).bool()
    for first, second in (edge for edges in graph.edges.values() for edge in edges):
        joined[first, second] = joined[second, first] = True
    attention = torch.tensor([[[row.get(word, 0) for word in range(5)] for row in layer] for layer in graph.attention])
    assert torch.equal(attention > 0, joined.expand(2, 5, 5))
    torch.testing.assert_close(attention.sum(-1), torch.ones(2, 5))


@pytest.mark.parametrize("preset", ["default", "frozen"])
def test_a_long_pair_is_encoded_a_few_rows_at_a_time(encoder, monkeypatch, preset):
    classifier, long = untrained(encoder, preset), [relation("proofs " * 200, "figures memory " * 50)]
    expected, rows = probabilities(classifier, long), []
    monkeypatch.setattr("pygraphnlp.discourse.embedding._PIECES_ENCODED_TOGETHER", 128)
    classifier.model.encoder.register_forward_hook(lambda _, __, output: rows.append(len(output[0])))
    torch.testing.assert_close(probabilities(classifier, long), expected)
    assert max(rows) == 2 < len(rows)


def test_a_pair_with_too_many_edges_is_refused_by_its_place(encoder):
    with pytest.raises(ValueError, match=r"a\.csv, line 2: .* 4,000,001 edges"):
        untrained(encoder).predict_relations([relation("proofs " * 2000, "proofs " * 2000, source="a.csv, line 2")])


def test_an_unspaced_run_is_parsed_in_parts_and_loses_nothing():
    pytest.importorskip("en_core_web_sm")
    [(first, _)] = parse([Relation("a" * 1100, "b")], "en_core_web_sm")
    assert list(map(len, first.words)) == [500, 500, 100]


def test_mistakes_are_named(folder, tmp_path):
    with pytest.raises(ValueError, match="takes its parses from CoNLL-U"):
        RelationClassifier.load(folder).predict("It rained.", "We left.")
    with pytest.raises(ValueError, match="each with a label"):
        RelationClassifier.load(folder).evaluate([relation("a", "b")])
    with pytest.raises(ValueError, match="each with a label"):
        train([relation("a", "b")], corpus(4, 0), tmp_path)
    with pytest.raises(SystemExit, match="either two arguments"):
        main(["discourse", "predict", "only one", "--model", str(folder)])
    saved = model_folder.load(shutil.copytree(folder, tmp_path / "copy"), "discourse")
    model_folder.save(tmp_path / "copy", dataclasses.replace(saved, parts=saved.parts | {"pmi": [1]}))
    with pytest.raises(ValueError, match=r"damaged.*PMI"):
        RelationClassifier.load(tmp_path / "copy")
    parts = saved.parts | {"calibration": {"temperature": 0.0}}
    model_folder.save(tmp_path / "copy", dataclasses.replace(saved, parts=parts))
    with pytest.raises(ValueError, match=r"damaged.*temperature"):
        RelationClassifier.load(tmp_path / "copy")
    with pytest.raises(ValueError, match="need trees"):
        RelationClassifier.load(folder, parser="none")
    with pytest.raises(ValueError, match="reads a frozen encoder"):
        Config.of("frozen", {"tuned_layers": 2})


@pytest.mark.parametrize(
    ("kind", "cause"), [("bart", "has a decoder"), ("t5", "not a masked language model"), ("deberta", "precision=fp32")]
)
def test_an_encoder_that_cannot_work_is_refused(tmp_path, kind, cause):
    with pytest.raises(ValueError, match=cause):
        untrained(save_encoder(tmp_path, kind), precision="auto")


def test_training_tells_of_a_missing_class(encoder, tmp_path, capsys):
    three = [one for one in corpus(8, 0) if one.labels != ("Temporal",)]
    settings = SMALL | {"encoder": encoder, "epochs": 1}
    with pytest.raises(ValueError, match="every training pair is Other"):
        train(three, three, tmp_path, settings=settings | {"against_rest": "Temporal"})
    train(three, three, tmp_path, settings=settings, device="cpu")
    assert "no training pair is Temporal" in capsys.readouterr().err


def test_no_output_replaces_a_file_of_the_input_folder(folder, tmp_path):
    for name in ("pairs.jsonl", "pairs.conllu"):
        (tmp_path / name).touch()
        with pytest.raises(SystemExit, match="would lose what it holds"):
            main(f"discourse predict --model {folder} --input {tmp_path} --output {tmp_path / name}".split())
    with pytest.raises(SystemExit, match="must name another folder"):
        main(f"discourse train --train {tmp_path} --dev {tmp_path} --output {tmp_path}".split())


def test_the_commands_on_the_sample_with_the_real_parser(encoder, tmp_path, capsys):
    pytest.importorskip("en_core_web_sm")
    model, lines, page, dev = tmp_path / "model", tmp_path / "out.jsonl", tmp_path / "out.html", "relations-dev.tsv"

    def run(*arguments):
        main(["discourse", *map(str, arguments)])
        return capsys.readouterr().out

    data = ["--train", SAMPLES / "relations-train.tsv", "--dev", SAMPLES / dev, SAMPLES / dev]
    run("train", *data, "--output", model, "--encoder", encoder, "--set", "epochs=1")
    assert json.loads((model / "config.json").read_text())["scores"]["dev"]["count"] == 32
    scores = json.loads(run("evaluate", "--input", SAMPLES / dev, "--model", model, "--json"))
    assert f"accuracy {scores['accuracy']:.2f}" in run("evaluate", "--input", SAMPLES / dev, "--model", model)

    run("predict", "--input", SAMPLES / dev, "--model", model, "--output", lines, "--html", page)
    answers = [json.loads(line) for line in lines.read_text().splitlines()]
    gold = [line.split("\t")[2] for line in (SAMPLES / dev).read_text().splitlines()[1:]]
    right = sum(answer["label"] == label for answer, label in zip(answers, gold, strict=True))
    assert scores["accuracy"] == 100 * right / 16
    assert all(sum(answer["probabilities"].values()) == pytest.approx(1) for answer in answers)
    assert "potatoes" in page.read_text()
    assert "[red]rain" in run("predict", "[red]rain fell.", "We left.", "--model", model)
