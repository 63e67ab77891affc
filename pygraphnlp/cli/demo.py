"""Takes a review and a rebuttal through all five kernel families, with nothing trained."""

import textwrap
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from .. import nn, ops
from ..rouge import PAD_ID, RougeScorer
from ..tasks.files import read_text
from ..tasks.sentences import check_sentences, split_sentences

SAMPLES = Path(__file__).parents[1] / "samples"
WIDTH, HEADS, NEIGHBOURS = 512, 4, 2


def read_passage(path: Path) -> list[str]:
    """A file's sentences, each on one line."""
    sentences = split_sentences(unicodedata.normalize("NFC", read_text(path)))
    check_sentences(str(path), sentences)
    if not sentences:
        raise ValueError(f"{path} holds no text")
    return [" ".join(sentence.text.split()) for sentence in sentences]


def _word_vectors(scorer: RougeScorer, sentences: list[str]) -> Tensor:
    """Unit-length TF-IDF vectors. A vocabulary wider than WIDTH shares columns."""
    present = torch.zeros(len(sentences), WIDTH)
    (ids,) = scorer.encode(sentences)
    present.scatter_add_(1, ids % WIDTH, (ids != PAD_ID).float())
    rarity = (len(sentences) / (present > 0).sum(0).clamp(min=1)).log()
    return torch.nn.functional.normalize(present * rarity)


@torch.no_grad()
def describe(review: list[str], rebuttal: list[str]) -> Iterator[str]:
    """The lines of `pygraphnlp demo`. Sentences R0, R1... of the review and A0, A1... of the rebuttal are the nodes."""
    count = len(review)
    names = [f"R{i}" for i in range(count)] + [f"A{i}" for i in range(len(rebuttal))]
    yield "Sentences"
    for name, sentence in zip(names, review + rebuttal, strict=True):
        shown = "".join(character if character.isprintable() else " " for character in sentence)
        yield textwrap.fill(shown, 110, initial_indent=f"  {name:<5} ", subsequent_indent=" " * 8)

    def strongest(weights: Tensor, most: int) -> Iterator[str]:
        """Each review sentence's heaviest links into the rebuttal, from `[review, rebuttal]` weights."""
        values, columns = (part[:, :most].tolist() for part in weights.sort(descending=True, stable=True))
        for row in range(count):
            links = [f"A{j} {value:.2f}" for value, j in zip(values[row], columns[row], strict=True) if value > 0]
            yield f"  {names[row]:<5} {'   '.join(links) or '-'}"

    scorer = RougeScorer(["rouge2"])
    rouge = scorer.score_matrix(review, rebuttal)["rouge2"]
    yield f"\n1. ROUGE-2 of every pair, {list(rouge.shape)}. The best F1 for each review sentence:"
    yield from strongest(rouge[..., 2], 1)

    x = _word_vectors(scorer, review + rebuttal)
    in_review = torch.arange(len(names)) < count
    across = in_review[:, None] != in_review
    l1 = ops.minmax_adjacency(x, p=1, edge_mask=across)
    l2 = ops.minmax_adjacency(x, p=2, edge_mask=across)
    yield f"\n2. Min-max adjacency of word vectors, across the two sides, {list(l2.shape)}."
    yield f"   The mean weights are {l1[across].mean():.2f} (L1) and {l2[across].mean():.2f} (L2). The heaviest in L2:"
    yield from strongest(l2[:count, count:], 3)

    graph = ops.topk_sparsify(l2, NEIGHBOURS, edge_mask=across)
    yield f"\n3. Top-{NEIGHBOURS} of each row: {graph.count_nonzero()} of {l2.count_nonzero()} edges are left."
    yield from strongest(graph[:count, count:], NEIGHBOURS)

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        gcn, gat = nn.DenseGCNConv(WIDTH, 256), nn.DenseGATConv(WIDTH, 256 // HEADS, heads=HEADS)
    smoothed, attended = gcn(x, graph), gat(x, graph)
    features = torch.nn.functional.normalize(torch.cat([smoothed[0], attended[0]], dim=-1))
    similarity = features[:count] @ features[count:].T
    yield f"\n4. Untrained layers over that graph: GCN {list(smoothed.shape)}, GAT {list(attended.shape)}."
    yield "   The nearest rebuttal sentence by the cosine of their outputs:"
    yield from strongest(similarity, 1)

    # A tag is the review sentence being answered, and the last tag is none. Answers tend to keep the review's order.
    emissions = torch.nn.functional.pad(8 * (rouge[..., 2] + l2[:count, count:] * similarity).T, (0, 1), value=2)[None]
    transitions = -torch.ones(count + 1, count + 1).tril(-1)
    transitions[-1] = 0
    tags, _ = ops.crf_viterbi(emissions, transitions)
    chances = ops.crf_marginals(emissions, transitions).gather(2, tags[..., None]).flatten()
    yield "\n5. CRF over the rebuttal, with fixed scores. What each sentence answers, and its marginal:"
    for name, tag, chance in zip(names[count:], tags[0].tolist(), chances.tolist(), strict=True):
        yield f"  {name:<5} {names[tag] if tag < count else '-':<5} {chance:.2f}"
