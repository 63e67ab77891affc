"""The tagger under Hugging Face's tools, on tiny encoders."""

import copy
import itertools
import runpy
from pathlib import Path

import pytest
import torch

pytest.importorskip("transformers", minversion="5")

import transformers
from tokenizers import ByteLevelBPETokenizer, SentencePieceBPETokenizer

from pygraphnlp.hf import CrfConfig, CrfForTokenClassification
from pygraphnlp.hf.words import WordStarts

from ..support.models import save_encoder
from ..support.peers import import_peer

LABELS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
TEXTS = ["the abc paper is xy", "graphs", "we zz have proofs", "qq rr"]

pytestmark = pytest.mark.filterwarnings("ignore:.*pin_memory")


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return save_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="module")
def tokenizer(encoder):
    return transformers.AutoTokenizer.from_pretrained(encoder)


def tagger(encoder, **options):
    """Its transitions outweigh its emissions, so that losing them shows."""
    model = CrfForTokenClassification.from_pretrained(encoder, id2label=dict(enumerate(LABELS)), **options)
    for parameter in model.crf.parameters():
        torch.nn.init.normal_(parameter)
    return model


def first_pieces(inputs):
    return [word not in (None, before) for before, word in itertools.pairwise([None, *inputs.word_ids()])]


def examples(tokenizer):
    """Each opens a span with I-."""
    rows = []
    for inputs in map(tokenizer, TEXTS * 2):
        tags = itertools.cycle([2, 0, 3, 4])
        rows.append({**inputs, "labels": [next(tags) if first else -100 for first in first_pieces(inputs)]})
    return rows


def trainer(model, tokenizer, folder, **settings):
    arguments = transformers.TrainingArguments(folder, disable_tqdm=True, **settings)
    collator = transformers.DataCollatorForTokenClassification(tokenizer)
    return transformers.Trainer(model, arguments, collator, examples(tokenizer), processing_class=tokenizer)


def brute_force(model, tokenizer, text):
    """Of each word, the tag on the best well-formed path, and that tag's share of all such paths."""
    inputs, crf = tokenizer(text, return_tensors="pt"), model.crf
    emissions = model(**inputs).emissions[0, first_pieces(inputs)].double()
    paths = torch.tensor(list(itertools.product(range(5), repeat=len(emissions))))
    before = torch.nn.functional.pad(paths[:, :-1], (1, 0))
    paths = paths[((paths % 2 == 1) | (paths == 0) | (before == paths) | (before == paths - 1)).all(1)]
    scores = emissions[range(len(emissions)), paths].sum(1) + crf.transitions[paths[:, :-1], paths[:, 1:]].sum(1)
    weights = (scores + crf.start_transitions[paths[:, 0]] + crf.end_transitions[paths[:, -1]]).softmax(0)
    best = paths[weights.argmax()]
    return best.tolist(), (weights @ (paths == best).double()).tolist()


def test_the_loss_is_pytorch_crfs_over_words_even_when_a_span_opens_with_inside(encoder, tokenizer):
    model, peer = tagger(encoder), import_peer("torchcrf").CRF(5)
    peer.load_state_dict(model.crf.state_dict())
    batch = transformers.DataCollatorForTokenClassification(tokenizer)(examples(tokenizer))
    output, kept = model(**batch), batch["labels"] != -100
    rows = zip(output.emissions, batch["labels"], kept, strict=True)
    total = sum(peer(emissions[on, None], tags[on, None]) for emissions, tags, on in rows)
    torch.testing.assert_close(output.loss, -total / kept.sum())
    assert model(**{**batch, "labels": torch.full_like(batch["labels"], -100)}).loss == 0


def test_accumulated_batches_train_as_one_does(encoder, tokenizer, tmp_path):
    still = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0, "classifier_dropout": 0}
    whole = tagger(encoder, **still)
    split, losses = copy.deepcopy(whole), []
    for model, size in ((whole, 8), (split, 2)):
        settings = {"per_device_train_batch_size": size, "gradient_accumulation_steps": 8 // size}
        settings |= {"optim": "sgd", "learning_rate": 0.5, "max_grad_norm": 0, "max_steps": 2}
        losses.append(trainer(model, tokenizer, tmp_path, **settings).train().training_loss)
    assert losses[0] == pytest.approx(losses[1], rel=1e-5) and losses[0] > 0
    torch.testing.assert_close(split.state_dict(), whole.state_dict())


@pytest.mark.parametrize("settings", [{}, {"bf16": True, "use_cpu": True, "gradient_checkpointing": True}])
def test_trainer_trains_the_crf_and_predicts_viterbis_tags(encoder, tokenizer, tmp_path, settings):
    model = tagger(encoder)
    before, run = model.crf.transitions.clone(), trainer(model, tokenizer, tmp_path, **settings)
    run.train()
    assert not torch.equal(model.crf.transitions.cpu(), before)
    unlabelled = [{**row, "labels": [-100] * len(row["labels"])} for row in examples(tokenizer)]
    for rows in (examples(tokenizer), unlabelled):
        predicted = run.predict(rows).predictions.argmax(-1)
        loaded = CrfForTokenClassification.from_pretrained(tmp_path / "checkpoint-3")
        for text, tags in zip(TEXTS, predicted, strict=False):
            words = itertools.compress(tags, first_pieces(tokenizer(text)))
            assert list(words) == brute_force(loaded, tokenizer, text)[0]


@pytest.mark.parametrize("seed", range(3))
def test_the_pipeline_gives_viterbis_tags_and_their_marginals(encoder, tokenizer, tmp_path, seed):
    torch.manual_seed(seed)
    model = tagger(encoder)
    model.save_pretrained(tmp_path), tokenizer.save_pretrained(tmp_path)
    pipeline = transformers.pipeline("token-classification", str(tmp_path), ignore_labels=[], device="cpu")
    split = pipeline([text.split() for text in TEXTS], is_split_into_words=True)
    for text, *results in zip(TEXTS, pipeline(TEXTS, batch_size=3), split, strict=True):
        tags, marginals = brute_force(model, tokenizer, text)
        for pieces in results:
            words = [piece for piece in pieces if not piece["word"].startswith("##")]
            assert [word["entity"] for word in words] == [LABELS[tag] for tag in tags]
            assert [word["score"] for word in words] == pytest.approx(marginals, abs=1e-5)
        spans = sum(tag in (1, 3) for tag in tags)
        for strategy in ("simple", "first", "average", "max"):
            assert len(pipeline(text, aggregation_strategy=strategy, ignore_labels=["O"])) == spans


def test_other_models_pipelines_are_unchanged(encoder, tokenizer):
    model = transformers.AutoModelForTokenClassification.from_pretrained(encoder)
    plain = transformers.TokenClassificationPipeline(model=model, tokenizer=tokenizer)
    assert transformers.pipeline("ner", model, tokenizer=tokenizer)(TEXTS) == plain(TEXTS)


def test_a_program_that_does_not_know_the_tagger_refuses_its_folder(encoder, tmp_path):
    tagger(encoder).save_pretrained(tmp_path)
    config = tmp_path / "config.json"
    config.write_text(config.read_text().replace(CrfConfig.model_type, "not-registered"))
    with pytest.raises(ValueError, match="not-registered"):
        transformers.AutoModelForTokenClassification.from_pretrained(tmp_path)


@pytest.mark.parametrize("kind", ["bert", "roberta", "distilbert", "deberta-v2", "modernbert", "mpnet", "t5"])
def test_any_encoder_keeps_its_weights_through_saving(tmp_path, kind):
    name = save_encoder(tmp_path / "encoder", kind)
    model, plain = tagger(name), transformers.AutoModel.from_pretrained(name)
    model.save_pretrained(tmp_path / "tagger")
    loaded = transformers.AutoModelForTokenClassification.from_pretrained(tmp_path / "tagger")
    inputs = transformers.AutoTokenizer.from_pretrained(name)(TEXTS, padding=True, return_tensors="pt")
    expected = (plain.encoder if kind == "t5" else plain)(inputs["input_ids"], inputs["attention_mask"])
    torch.testing.assert_close(loaded(**inputs, output_hidden_states=True).hidden_states[-1], expected[0])
    torch.testing.assert_close(loaded(**inputs).logits, model(**inputs).logits)


def test_an_encoder_in_half_precision_has_a_float32_head(encoder, tokenizer, tmp_path):
    model, inputs = tagger(encoder, dtype=torch.bfloat16), tokenizer(TEXTS[0], return_tensors="pt")
    model.save_pretrained(tmp_path)
    loaded = CrfForTokenClassification.from_pretrained(tmp_path)
    assert (loaded.encoder.dtype, loaded.crf.transitions.dtype) == (torch.bfloat16, torch.float32)
    assert torch.equal(loaded(**inputs).logits, model(**inputs).logits)


def test_a_saved_tagger_takes_other_labels(encoder, tmp_path):
    tagger(encoder).save_pretrained(tmp_path)
    labels = dict(enumerate(["O", "B-DAY", "I-DAY"]))
    model = CrfForTokenClassification.from_pretrained(tmp_path, id2label=labels, ignore_mismatched_sizes=True)
    assert model.crf.forbidden == ((None, 2), (0, 2))
    assert all(parameter.abs().max() < 0.2 for parameter in model.classifier.parameters())


@pytest.mark.parametrize("targets", [None, "all-linear"])
def test_peft_trains_and_saves_the_crf(encoder, tokenizer, tmp_path, targets):
    peft = pytest.importorskip("peft")
    model = peft.get_peft_model(tagger(encoder), peft.LoraConfig(task_type="TOKEN_CLS", target_modules=targets))
    before = model.crf.transitions.clone()
    trainer(model, tokenizer, tmp_path, learning_rate=0.01).train()
    model, inputs = model.cpu().eval(), tokenizer(TEXTS[0], return_tensors="pt")
    assert not torch.equal(model.crf.transitions, before)
    loaded = peft.PeftModel.from_pretrained(tagger(encoder), tmp_path / "checkpoint-3")
    loaded.merge_and_unload().save_pretrained(tmp_path / "merged")
    merged = CrfForTokenClassification.from_pretrained(tmp_path / "merged")
    torch.testing.assert_close(merged(**inputs).logits, model(**inputs).logits)


def test_an_encoder_without_its_tokenizer_learns_words_later(encoder, tokenizer, tmp_path):
    transformers.AutoModel.from_pretrained(encoder).save_pretrained(tmp_path)
    model, inputs = tagger(tmp_path), tokenizer(TEXTS[0], return_tensors="pt")
    with pytest.warns(UserWarning, match="cannot tell where words start"):
        model(**inputs)
    transformers.pipeline("ner", model, tokenizer=tokenizer, device="cpu")
    assert model.word_starts(inputs["input_ids"])[0].tolist() == first_pieces(inputs)


@pytest.mark.parametrize("kind", [ByteLevelBPETokenizer, SentencePieceBPETokenizer])
def test_words_start_at_spaces_and_punctuation(kind):
    text, backend = "Zoë left Oslo, (twice).", kind()
    backend.train_from_iterator([text, "le lef Os tw"] * 2, min_frequency=4, show_progress=False)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend)
    (table := WordStarts(len(tokenizer))).read(tokenizer)
    ids = tokenizer(text, return_tensors="pt")["input_ids"]
    words = ids[0].tensor_split(table(ids)[0].nonzero()[1:, 0])
    assert [tokenizer.decode(word).strip() for word in words] == ["Zoë", "left", "Oslo", ",", "(", "twice", ")", "."]


def test_the_example_learns_to_tag(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "token_tagger.py"))["main"]([])
    spans = [line.partition(" (")[0] for line in capsys.readouterr().out.splitlines()[-2:]]
    assert spans == ["CITY: rio de janeiro", "DAY: next monday"]
