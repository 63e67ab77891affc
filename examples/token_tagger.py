"""A Hugging Face token tagger with a CRF: train it, save it, load it again and tag a sentence.

    python examples/token_tagger.py [--encoder bert-base-cased] [--output DIR]

With no encoder named it makes a tiny BERT, and needs no network.
"""

import argparse
import itertools
import string
import tempfile
from pathlib import Path
from typing import Any

import transformers
from transformers import BertConfig, BertModel, BertTokenizer

from pygraphnlp.hf import CrfForTokenClassification

LABELS = ["O", "B-DAY", "I-DAY", "B-CITY", "I-CITY"]
DAYS = ["today", "next monday", "last friday", "tomorrow"]
CITIES = ["oslo", "new delhi", "rio de janeiro", "cape town", "lima"]
FRAMES = ["we fly to CITY DAY", "DAY the train leaves CITY", "is it warm in CITY"]


def encode(tokenizer: Any, tagged: list[tuple[str, str]]) -> dict[str, list[int]]:
    """As for any token classifier, a word's first piece has its label, and every other piece has -100."""
    inputs = tokenizer([word for word, _ in tagged], is_split_into_words=True)
    pieces = itertools.pairwise([None, *inputs.word_ids()])
    labels = [-100 if word in (None, before) else LABELS.index(tagged[word][1]) for before, word in pieces]
    return {**inputs, "labels": labels}


def labelled(frame: str, **spans: str) -> list[tuple[str, str]]:
    return [
        (word, f"{'I' if index else 'B'}-{slot}" if slot in spans else "O")
        for slot in frame.split()
        for index, word in enumerate(spans.get(slot, slot).split())
    ]


def save_tiny_bert(folder: Path) -> None:
    """Its word pieces are letters."""
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    pieces += [prefix + letter for prefix in ("", "##") for letter in string.ascii_lowercase]
    BertTokenizer(vocab={piece: index for index, piece in enumerate(pieces)}).save_pretrained(folder)
    sizes: Any = {
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    BertModel(BertConfig(vocab_size=len(pieces), **sizes), add_pooling_layer=False).save_pretrained(folder)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Train, save, reload and run a tagger with a CRF.")
    parser.add_argument("--encoder", help="an encoder's name or folder")
    parser.add_argument("--output", type=Path, help="where to keep the tagger")
    options = parser.parse_args(arguments)
    transformers.set_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        encoder, output = options.encoder or Path(scratch, "bert"), str(options.output or Path(scratch, "tagger"))
        if not options.encoder:
            save_tiny_bert(encoder)
        tokenizer = transformers.AutoTokenizer.from_pretrained(encoder)
        sentences = [labelled(frame, DAY=day, CITY=city) for frame in FRAMES for day in DAYS for city in CITIES]
        rate = 1e-4 if options.encoder else 1e-2
        trainer = transformers.Trainer(
            CrfForTokenClassification.from_pretrained(encoder, id2label=dict(enumerate(LABELS))),
            transformers.TrainingArguments(output, learning_rate=rate, num_train_epochs=12, save_strategy="no"),
            data_collator=transformers.DataCollatorForTokenClassification(tokenizer),
            train_dataset=[encode(tokenizer, sentence) for sentence in sentences],
            processing_class=tokenizer,
        )
        trainer.train()
        trainer.save_model()

        tagger = transformers.pipeline("token-classification", output, aggregation_strategy="simple")
        for span in tagger("we fly to rio de janeiro next monday"):
            print(f"{span['entity_group']}: {span['word']} ({span['score']:.2f})")


if __name__ == "__main__":
    main()
