"""Tiny encoders and a made-up corpus, so that the models' tests download nothing."""

import random
import string

import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

SUBJECTS = "baselines dropout datasets proofs figures notation memory latency sampling tuning".split()  # noqa: SIM905
_FRAME = "the paper is about graphs are unclear please explain thank you we have now explained them in appendix"
_KINDS = {
    "bart": {"decoder_layers": 1, "decoder_attention_heads": 2},
    "longformer": {"attention_window": 8},
    "modernbert": dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 2),
}


def save_encoder(folder, kind="bert", positions=66):
    letters = string.ascii_lowercase + string.digits
    pieces = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", *SUBJECTS, *_FRAME.split(), *string.punctuation, *letters]
    pieces += [f"##{letter}" for letter in letters] + ["[MASK]"]
    backend = Tokenizer(models.WordPiece({piece: index for index, piece in enumerate(pieces)}, unk_token="[UNK]"))
    backend.normalizer = normalizers.BertNormalizer()
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        cls_token="[CLS]",
        pad_token="[PAD]",
        sep_token="[SEP]",
        unk_token="[UNK]",
        mask_token="[MASK]",
    ).save_pretrained(folder)
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=len(pieces),
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=positions,
        pad_token_id=1,
        **_KINDS.get(kind, {}),
    )
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    return str(folder)


def write_corpus(path, count, seed=0):
    """In the Review-Rebuttal format. Each review has three points, and two are answered, in any order."""
    generator, documents = random.Random(seed), []
    for submission in range(count):
        subjects = generator.sample(SUBJECTS, 3)
        rows = [("The paper is about graphs.", "O", 0, "Review")]
        for number, subject in enumerate(subjects, start=1):
            rows.append((f"<sep> - The {subject} are unclear.", "B", number, "Review"))
            rows += [(f"Please explain the {subject}.", "I", number, "Review")] * generator.randrange(2)
        rows.append(("Thank you.", "O", 0, "Reply"))
        for number in generator.sample([1, 2, 3], 2):
            rows.append((f"<sep> <sep> We have now explained {subjects[number - 1]}.", "B", number, "Reply"))
            rows += [("We have them in the appendix.", "I", number, "Reply")] * generator.randrange(2)
        documents.append(
            "".join(
                "\t".join([text, *(["O", "O"] if tag == "O" else [f"{tag}-{side}", f"{tag}-{number}"]), side])
                + f"\t{submission}\n"
                for text, tag, number, side in rows
            )
        )
    path.write_text("\n".join(documents), encoding="utf-8")
    return path
