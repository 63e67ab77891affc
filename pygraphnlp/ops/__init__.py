"""The ops. Each is also registered under the same name in `torch.ops.pygraphnlp`."""

from .crf import crf_log_likelihood, crf_marginals, crf_nbest, crf_viterbi
from .distance import cdist, minmax_adjacency
from .edges import Graph, prepare_graph
from .gat import gat_aggregate, gat_aggregate_edges
from .gcn import gcn_aggregate, gcn_aggregate_edges
from .knn import knn_graph, minmax_edges
from .rouge import pairwise_rouge_n, rouge_l, rouge_n, shared_token_count
from .topk import topk_sparsify

__all__ = [
    "Graph",
    "cdist",
    "crf_log_likelihood",
    "crf_marginals",
    "crf_nbest",
    "crf_viterbi",
    "gat_aggregate",
    "gat_aggregate_edges",
    "gcn_aggregate",
    "gcn_aggregate_edges",
    "knn_graph",
    "minmax_adjacency",
    "minmax_edges",
    "pairwise_rouge_n",
    "prepare_graph",
    "rouge_l",
    "rouge_n",
    "shared_token_count",
    "topk_sparsify",
]
