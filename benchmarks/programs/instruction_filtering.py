"""Filters generated instructions: each is kept unless its ROUGE-L F1 with one kept before is above a threshold.

All go from text to the same indices. The usual loop over rouge-score is too slow to include.
"""

from functools import partial

from pygraphnlp import rouge

from ..case import Call
from ..rouge_peers import FILTERS, assert_same_indices
from ..rouge_texts import with_rewordings
from ._text_programs import compare, make_parser, read_sentences


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__, 50_000)
    parser.add_argument("--threshold", type=float, default=0.7, help="default: %(default)s")
    options = parser.parse_args(argv)
    texts = with_rewordings(read_sentences(options.rr, options.count), options.count)
    ours = partial(rouge.keep_novel, texts, options.threshold, tokenizer="rouge-score")
    peers: dict[str, Call] = {name: partial(peer, texts, options.threshold) for name, peer in FILTERS.items()}
    compare({"ours": ours}, peers, assert_same_indices, options.seconds)
    print(f"{len(ours()):,} of {len(texts):,} texts are kept.")


if __name__ == "__main__":
    main()
