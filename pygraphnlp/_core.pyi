# Written by docs/generate.py. A kernel fills its outputs, whose shapes its namesake in pygraphnlp.ops gives.
from typing import Any, ClassVar

from torch import Tensor

isa: str
max_lcs_cells: int
max_rouge_tokens: int
supported_isas: list[str]

def crf_backward(
    emissions: Tensor | None,
    transitions: Tensor | None,
    start: Tensor | None,
    end: Tensor | None,
    mask: Tensor | None,
    tags: Tensor | None,
    ignore_index: int | None,
    reduction: int,
    batch_first: bool,
    trellis: Tensor | None,
    grad: Tensor | None,
    output0: Tensor | None,
    output1: Tensor | None,
    output2: Tensor | None,
    output3: Tensor | None,
    /,
) -> None: ...
def crf_best_paths(
    emissions: Tensor | None,
    transitions: Tensor | None,
    start: Tensor | None,
    end: Tensor | None,
    mask: Tensor | None,
    validate: bool,
    n: int | None,
    output0: Tensor | None,
    output1: Tensor | None,
    /,
) -> None: ...
def crf_decode(
    arg0: Tensor | None,
    arg1: Tensor | None,
    arg2: Tensor | None,
    arg3: Tensor | None,
    arg4: Tensor | None,
    arg5: bool,
    /,
) -> list: ...
def crf_forward(
    emissions: Tensor | None,
    transitions: Tensor | None,
    start: Tensor | None,
    end: Tensor | None,
    mask: Tensor | None,
    tags: Tensor | None,
    ignore_index: int | None,
    reduction: int,
    batch_first: bool,
    validate: bool,
    for_gradient: bool,
    output0: Tensor | None,
    output1: Tensor | None,
    /,
) -> None: ...
def crf_posteriors(
    emissions: Tensor | None,
    transitions: Tensor | None,
    start: Tensor | None,
    end: Tensor | None,
    mask: Tensor | None,
    validate: bool,
    output0: Tensor | None,
    /,
) -> None: ...
def crf_tag_lists(arg0: Tensor | None, /) -> list: ...
def distances(x: Tensor | None, y: Tensor | None, p: int, output0: Tensor | None, /) -> None: ...
def distances_backward(
    grad: Tensor | None,
    x: Tensor | None,
    y: Tensor | None,
    p: int,
    dist: Tensor | None,
    for_x: bool,
    for_y: bool,
    output0: Tensor | None,
    output1: Tensor | None,
    /,
) -> None: ...
def forked() -> bool: ...
def gat_dense(
    h: Tensor | None,
    att_src: Tensor | None,
    att_dst: Tensor | None,
    bias: Tensor | None,
    mask: Tensor | None,
    seed: Tensor | None,
    adj: Tensor | None,
    self_loops: bool,
    negative_slope: float,
    dropout: float,
    output0: Tensor | None,
    output1: Tensor | None,
    /,
) -> None: ...
def gat_dense_backward(
    grad: Tensor | None,
    softmax: Tensor | None,
    h: Tensor | None,
    att_src: Tensor | None,
    att_dst: Tensor | None,
    mask: Tensor | None,
    seed: Tensor | None,
    adj: Tensor | None,
    self_loops: bool,
    negative_slope: float,
    dropout: float,
    output0: Tensor | None,
    output1: Tensor | None,
    /,
) -> None: ...
def gat_edges(
    h: Tensor | None,
    att_src: Tensor | None,
    att_dst: Tensor | None,
    bias: Tensor | None,
    mask: Tensor | None,
    seed: Tensor | None,
    edge_scores: Tensor | None,
    target_scores: Tensor | None,
    edge_index: Tensor | None,
    by_target: Tensor | None,
    self_loops: bool,
    negative_slope: float,
    dropout: float,
    output0: Tensor | None,
    output1: Tensor | None,
    /,
) -> None: ...
def gat_edges_backward(
    grad: Tensor | None,
    softmax: Tensor | None,
    h: Tensor | None,
    att_src: Tensor | None,
    att_dst: Tensor | None,
    mask: Tensor | None,
    seed: Tensor | None,
    edge_scores: Tensor | None,
    target_scores: Tensor | None,
    by_source: Tensor | None,
    by_target: Tensor | None,
    self_loops: bool,
    negative_slope: float,
    dropout: float,
    output0: Tensor | None,
    output1: Tensor | None,
    output2: Tensor | None,
    output3: Tensor | None,
    /,
) -> None: ...
def gcn_dense(
    h: Tensor | None,
    adj: Tensor | None,
    bias: Tensor | None,
    mask: Tensor | None,
    self_loop: float | None,
    normalize: bool,
    min_degree: float,
    activation: int,
    output0: Tensor | None,
    output1: Tensor | None,
    /,
) -> None: ...
def gcn_dense_backward(
    grad: Tensor | None,
    h: Tensor | None,
    adj: Tensor | None,
    mask: Tensor | None,
    out: Tensor | None,
    degree: Tensor | None,
    self_loop: float | None,
    normalize: bool,
    min_degree: float,
    activation: int,
    for_adj: bool,
    for_bias: bool,
    output0: Tensor | None,
    output1: Tensor | None,
    output2: Tensor | None,
    /,
) -> None: ...
def gcn_edges(
    h: Tensor | None,
    edge_weight: Tensor | None,
    bias: Tensor | None,
    mask: Tensor | None,
    edge_index: Tensor | None,
    by_target: Tensor | None,
    self_loop: float | None,
    keep_loops: bool,
    normalize: bool,
    min_degree: float,
    activation: int,
    output0: Tensor | None,
    output1: Tensor | None,
    /,
) -> None: ...
def gcn_edges_backward(
    grad: Tensor | None,
    h: Tensor | None,
    edge_weight: Tensor | None,
    mask: Tensor | None,
    by_target: Tensor | None,
    by_source: Tensor | None,
    out: Tensor | None,
    degree: Tensor | None,
    self_loop: float | None,
    keep_loops: bool,
    normalize: bool,
    min_degree: float,
    activation: int,
    for_weight: bool,
    for_bias: bool,
    output0: Tensor | None,
    output1: Tensor | None,
    output2: Tensor | None,
    /,
) -> None: ...
def keep_largest(
    adj: Tensor | None,
    k: int,
    row_mask: Tensor | None,
    column_mask: Tensor | None,
    edge_mask: Tensor | None,
    for_gradient: bool,
    output0: Tensor | None,
    output1: Tensor | None,
    /,
) -> None: ...
def keep_marked(values: Tensor | None, kept: Tensor | None, output0: Tensor | None, /) -> None: ...
def minmax(
    x: Tensor | None,
    y: Tensor | None,
    p: int,
    mask: Tensor | None,
    y_mask: Tensor | None,
    edge_mask: Tensor | None,
    top_k: int | None,
    diagonal: float | None,
    for_gradient: bool,
    output0: Tensor | None,
    output1: Tensor | None,
    output2: Tensor | None,
    output3: Tensor | None,
    /,
) -> None: ...
def minmax_backward(
    grad: Tensor | None,
    x: Tensor | None,
    y: Tensor | None,
    p: int,
    dist: Tensor | None,
    roles: Tensor | None,
    extremes: Tensor | None,
    for_x: bool,
    for_y: bool,
    output0: Tensor | None,
    output1: Tensor | None,
    /,
) -> None: ...
def project_rows(x: Tensor | None, weight: Tensor | None, mask: Tensor | None, output0: Tensor | None, /) -> None: ...
def project_rows_backward(
    grad: Tensor | None,
    x: Tensor | None,
    weight: Tensor | None,
    mask: Tensor | None,
    for_x: bool,
    for_weight: bool,
    output0: Tensor | None,
    output1: Tensor | None,
    /,
) -> None: ...
def rouge_lcs(
    targets: Tensor | None,
    predictions: Tensor | None,
    pad_id: int | None,
    output0: Tensor | None,
    /,
) -> None: ...
def rouge_ngrams(
    targets: Tensor | None,
    predictions: Tensor | None,
    pad_id: int | None,
    n: int,
    output0: Tensor | None,
    /,
) -> None: ...
def rouge_shared(a: Tensor | None, b: Tensor | None, pad_id: int | None, output0: Tensor | None, /) -> None: ...
def sort_edges(
    edge_index: Tensor | None,
    sources: int,
    targets: int,
    by_source: bool,
    output0: Tensor | None,
    /,
) -> None: ...
def threads() -> int: ...

class CharacterRole:
    separator: ClassVar[CharacterRole]
    letter: ClassVar[CharacterRole]
    mark: ClassVar[CharacterRole]
    word: ClassVar[CharacterRole]

class TextScorer:
    def __init__(self, arg0: type, arg1: Any, arg2: bool, /) -> None: ...
    def score(self, arg0: Any, arg1: Any, arg2: Any, /) -> dict: ...
    def score_multi(self, arg0: Any, arg1: Any, arg2: Any, /) -> dict: ...
    def score_batch(self, arg0: Any, arg1: Any, arg2: Any, arg3: bool, /) -> dict: ...
    def score_matrix(self, arg0: Any, arg1: Any, arg2: Any, arg3: bool, /) -> dict: ...
    def encode(self, arg0: Any, /) -> tuple: ...
