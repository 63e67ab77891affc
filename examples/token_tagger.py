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

import torch
from torch import Tensor
from transformers import AutoTokenizer, BertConfig, BertModel, BertPreTrainedModel, BertTokenizer
from transformers.modeling_outputs import TokenClassifierOutput

from pygraphnlp.nn import CRF, forbidden_transitions

LABELS = ["O", "B-DAY", "I-DAY", "B-CITY", "I-CITY"]
DAYS = ["today", "next monday", "last friday", "tomorrow"]
CITIES = ["oslo", "new delhi", "rio de janeiro", "cape town", "lima"]
FRAMES = ["we fly to CITY DAY", "DAY the train leaves CITY", "is it warm in CITY"]


class BertCrfTagger(BertPreTrainedModel):
    def __init__(self, config: Any) -> None:
        super().__init__(config)
        labels = [config.id2label[tag] for tag in range(config.num_labels)]
        self.bert = BertModel(config, add_pooling_layer=False)
        self.classifier = torch.nn.Linear(config.hidden_size, len(labels))
        self.crf = CRF(len(labels), batch_first=True, forbidden=forbidden_transitions(labels, "BIO"))
        self.post_init()

    def forward(self, labels: Tensor | None = None, **inputs: Tensor) -> TokenClassifierOutput:
        emissions = self.classifier(self.bert(**inputs).last_hidden_state)
        # The CRF skips labels of -100, so it needs no mask here.
        loss: Any = None if labels is None else -self.crf(emissions, labels, reduction="token_mean")
        return TokenClassifierOutput(loss=loss, logits=emissions)


def encode(tokenizer: Any, sentences: list[list[str]]) -> tuple[Any, Tensor]:
    """The model's inputs, and a mask of each word's first piece: the positions that carry tags."""
    inputs = tokenizer(sentences, is_split_into_words=True, padding=True, return_tensors="pt")
    words = [itertools.pairwise([None, *inputs.word_ids(row)]) for row in range(len(sentences))]
    return inputs, torch.tensor([[word not in (None, before) for before, word in row] for row in words])


def train(model: BertCrfTagger, tokenizer: Any, examples: list[list[tuple[str, str]]], rate: float) -> None:
    inputs, first_pieces = encode(tokenizer, [[word for word, _ in example] for example in examples])
    labels = torch.full(first_pieces.shape, -100)
    labels[first_pieces] = torch.tensor([LABELS.index(label) for example in examples for _, label in example])
    optimizer = torch.optim.AdamW(model.parameters(), lr=rate)
    model.train()
    for step in range(1, 61):
        loss = model(**inputs, labels=labels).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 20 == 0:
            print(f"step {step}: loss {loss.item():.3f}")


@torch.no_grad()
def tag(model: BertCrfTagger, tokenizer: Any, words: list[str]) -> list[str]:
    inputs, first_pieces = encode(tokenizer, [words])
    # Decode over the positions that training used. The attention mask would add [CLS] and the later pieces.
    [tags] = model.crf.decode(model(**inputs).logits, first_pieces)
    return [LABELS[index] for index in tags]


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
    parser = argparse.ArgumentParser(description="Train, save, reload and run a BERT tagger with a CRF.")
    parser.add_argument("--encoder", help="a BERT's name or folder")
    parser.add_argument("--output", type=Path, help="where to keep the tagger")
    options = parser.parse_args(arguments)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        encoder, output = options.encoder or Path(scratch, "bert"), options.output or Path(scratch, "tagger")
        if not options.encoder:
            save_tiny_bert(encoder)
        tokenizer = AutoTokenizer.from_pretrained(encoder)
        model = BertCrfTagger.from_pretrained(encoder, id2label=dict(enumerate(LABELS)))
        examples = [labelled(frame, DAY=day, CITY=city) for frame in FRAMES for day in DAYS for city in CITIES]
        train(model, tokenizer, examples, rate=1e-4 if options.encoder else 1e-2)
        model.save_pretrained(output)
        tokenizer.save_pretrained(output)

        words = ["we", "fly", "to", "rio", "de", "janeiro", "next", "monday"]
        labels = tag(BertCrfTagger.from_pretrained(output), AutoTokenizer.from_pretrained(output), words)
        print(*(f"{word}/{label}" for word, label in zip(words, labels, strict=True)))


if __name__ == "__main__":
    main()
