"""Random calls of every op and layer, and ways to spoil them. Each is a function of one `random.Random`."""

import math

import numpy
import torch

from pygraphnlp import nn
from pygraphnlp.reference._graph import zero_masked

from .graphs import TOLERANCE, is_float, random_edges, scrambled

FLOATS = [torch.float32, torch.float32, torch.float64, torch.bfloat16, torch.float16]
INTEGERS = [torch.int64, torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8]
ALL_DTYPES = [*FLOATS, *INTEGERS, torch.bool, torch.complex64, torch.uint16, torch.uint64, torch.float8_e4m3fn]
WILD_INTEGERS = [-1, -100, 0, 1, 2, 3, 127, 2**31 - 1, 2**31, 2**32, 2**40, 2**62, 2**63 - 1, -(2**63)]
WILD_FLOATS = [math.nan, math.inf, -math.inf]
WILD_SCALARS = [*WILD_INTEGERS, *WILD_FLOATS, 2**64, 0.5, -0.5, 2.0, True, False, None, "relu", "", (), 1j]
WILD_SCALARS += [numpy.int64(2), numpy.float32(0.5), torch.tensor(2), torch.tensor(0.5)]


class Draw:
    """Values are eighths, whose sums are exact in any order: ties are common, and the same in every dtype."""

    def __init__(self, random):
        self.random, self.choice = random, random.choice
        self.dtype, self.has_large_size = self.choice(FLOATS), False
        torch.manual_seed(random.getrandbits(32))

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def maybe(self, value):
        return value if self.chance() else None

    def size(self, most=70):
        """Mostly tiny, or beside a multiple of a vector's length. One size of a call may be far above `most`."""
        if not self.has_large_size and self.chance(0.03):
            self.has_large_size = True
            return self.random.randint(most, 5 * most)
        near_a_vector = self.choice([4, 8, 16, 32, 48, 64, 128]) + self.choice([-1, 0, 1])
        size = self.choice([self.random.randint(1, 5), self.random.randint(1, most), near_a_vector])
        return 0 if self.chance(0.04) else min(size, most)

    def floats(self, *shape, low=-16):
        return (torch.randint(low, self.choice([2, 17, 17]), shape) / 8).to(self.dtype)

    def keep(self, *shape):
        return torch.rand(shape) < self.choice([0, 0.05, 0.3, 0.7, 0.7, 0.95, 1])

    def mask(self, *shape):
        trailing = torch.arange(shape[-1]) < torch.randint(shape[-1] + 1, (*shape[:-1], 1))
        mask = self.choice([self.keep(*shape), trailing])
        return self.maybe(self.choice([mask, mask, mask.to(torch.uint8) * 2, -mask.long(), mask / 2]))

    def edges(self, sources, targets):
        count = self.size(300) if sources and targets else 0
        dtype = self.choice([dtype for dtype in INTEGERS if torch.iinfo(dtype).max >= max(sources, targets)])
        return random_edges(max(sources, 1), count, max(targets, 1)).to(dtype)

    def text(self):
        pieces = [
            *"abesy1 \n\n\0-'İßKé中😀\u0301\ud800",
            "ing",
            "ational",
            "ed ",
            "ies ",
            "ly ",
            "the ",
            "x" * self.size(),
        ]
        return "".join(self.random.choices(self.random.sample(pieces, 8), k=self.size(200)))

    def ids(self, *shape):
        words = torch.tensor([0, *self.random.sample(WILD_INTEGERS, 4), *range(self.choice([0, 3, 50]))])
        return words[torch.randint(len(words), shape)]

    def hide(self, tensor, mask):
        """Junk under the mask."""
        if mask is None:
            return tensor
        junk = self.choice(WILD_FLOATS if is_float(tensor) else WILD_INTEGERS)
        return tensor.where(mask.bool()[(..., *[None] * (tensor.dim() - mask.dim()))], junk)


def _points(draw):
    batch, width = draw.size(3), draw.size(130)
    x, y = draw.floats(batch, draw.size(), width), draw.floats(batch, draw.size(), width)
    return {"x": x, "y": draw.maybe(y), "p": draw.choice([1, 2])}


def cdist(draw):
    """Only here is there cosine, whose ties rounding breaks."""
    points = _points(draw)
    return points | {"cosine": points["p"] == 2 and draw.chance()}


def minmax_adjacency(draw):
    points = _points(draw)
    x, y = points["x"], points["y"]
    batch, rows, columns = *x.shape[:2], (x if y is None else y).shape[1]
    mask, y_mask = draw.mask(batch, rows), None if y is None else draw.mask(batch, columns)
    return points | {
        "x": draw.hide(x, mask),
        "y": y if y is None else draw.hide(y, y_mask),
        "mask": mask,
        "y_mask": y_mask,
        "edge_mask": draw.mask(batch, rows, columns),
        "top_k": draw.maybe(draw.size()),
        "diagonal": draw.maybe(0.5) if rows == columns else None,
    }


def minmax_edges(draw):
    arguments = minmax_adjacency(draw)
    return {name: value for name, value in arguments.items() if name != "top_k"} | {"k": draw.size()}


def knn_graph(draw):
    x = draw.floats(draw.size(), draw.size(130))
    batch = draw.maybe(torch.randint(draw.choice([1, 3, 20]), (len(x),)).to(draw.choice(INTEGERS)))
    return {"x": x, "k": draw.size(), "batch": batch, "loop": draw.chance(), "p": draw.choice([1, 2])}


def topk_sparsify(draw):
    batch, rows, columns = draw.size(3), draw.size(), draw.size(130)
    edge_mask, y_mask = draw.mask(batch, rows, columns), draw.mask(batch, columns)
    mask = None if y_mask is None else draw.mask(batch, rows)
    adj = draw.hide(draw.floats(batch, rows, columns), edge_mask)
    return {"adj": adj, "k": draw.size(), "mask": mask, "edge_mask": edge_mask, "y_mask": y_mask}


def _gcn(draw):
    batch, nodes, channels = draw.size(3), draw.size(), draw.size(140)
    mask = draw.mask(batch, nodes)
    # Not eighths: a sum that is 0 only before normalising would fall on either side of ReLU's corner.
    h = draw.hide(torch.randn(batch, nodes, channels).to(draw.dtype), mask)
    options = {"self_loop": draw.maybe(draw.choice([0.0, 1.0, 2.0])), "normalize": draw.chance()}
    options |= {"min_degree": draw.choice([0.0, 1.0]), "activation": draw.choice([None, "relu", "tanh", "sigmoid"])}
    return batch, nodes, {"h": h, "mask": mask, "bias": draw.maybe(draw.floats(channels)), **options}


def gcn_aggregate(draw):
    batch, nodes, arguments = _gcn(draw)
    is_plain = arguments["mask"] is None and arguments["self_loop"] is None and not arguments["normalize"]
    shape = draw.choice([batch, 1]), draw.size() if is_plain else nodes, nodes
    return arguments | {"adj": draw.floats(*shape, low=0) * draw.keep(*shape)}


def gcn_aggregate_edges(draw):
    _, nodes, arguments = _gcn(draw)
    edges = draw.edges(nodes, nodes)
    weight = draw.maybe(draw.floats(edges.shape[1], low=0))
    return arguments | {"edge_index": edges, "edge_weight": weight, "keep_loops": draw.chance()}


def _gat(draw):
    batch, nodes, heads, channels = draw.size(3), draw.size(), draw.size(draw.choice([4, 17])), draw.size(33)
    mask = draw.mask(batch, nodes)
    return {
        "h": draw.hide(draw.floats(batch, nodes, heads, channels), mask),
        "att_src": draw.floats(heads, channels) / 4,
        "att_dst": draw.floats(heads, channels) / 4,
        "mask": mask,
        "self_loops": draw.chance(),
        "negative_slope": draw.choice([0.0, 0.2, 1.5]),
        "dropout": draw.choice([0.0, 0.0, 0.5, 1.0]),
        "bias": draw.maybe(draw.floats(heads * channels)),
        "seed": torch.tensor([draw.choice(WILD_INTEGERS)]),
    }


def gat_aggregate(draw):
    arguments = _gat(draw)
    batch, nodes = arguments["h"].shape[:2]
    return arguments | {"adj": draw.keep(draw.choice([batch, 1]), nodes, nodes).to(draw.choice([*FLOATS, torch.bool]))}


def gat_aggregate_edges(draw):
    arguments = _gat(draw)
    batch, sources, heads, _ = arguments["h"].shape
    targets, target_scores = sources, draw.maybe(draw.floats(batch, sources, heads))
    if arguments["mask"] is None and draw.chance():
        targets, arguments["att_dst"] = draw.size(), None
        target_scores = draw.floats(batch, targets, heads)
    edges = draw.edges(sources, targets)
    edge_scores = draw.maybe(draw.floats(edges.shape[1] + min(sources, targets) * arguments["self_loops"], heads))
    return arguments | {"edge_index": edges, "edge_scores": edge_scores, "target_scores": target_scores}


def crf_marginals(draw):
    batch, length, count = draw.size(9), draw.size(10), max(draw.size(), 1)
    mask = draw.mask(batch, length)
    transitions = draw.floats(count, count) * draw.choice([1, 1, 64])
    return {
        "emissions": draw.hide(draw.floats(batch, length, count), mask),
        "transitions": transitions.where(draw.keep(count, count), -math.inf) if draw.chance(0.3) else transitions,
        "start": draw.maybe(draw.floats(count)),
        "end": draw.maybe(draw.floats(count)),
        "mask": mask,
    }


def crf_nbest(draw):
    return crf_marginals(draw) | {"n": draw.size(6)}


def crf_log_likelihood(draw):
    arguments = crf_marginals(draw)
    batch, length, count = arguments["emissions"].shape
    tags = draw.hide(torch.randint(count, (batch, length)), arguments["mask"])
    return arguments | {"tags": tags, "reduction": draw.choice(["none", "sum", "mean", "token_mean"])}


def rouge_l(draw, names=("targets", "predictions"), sets=False):
    batch = draw.size(4)
    ids = {name: draw.ids(batch, *[draw.size(6)] * sets, draw.size(130)) for name in names}
    return ids | {"pad_id": draw.maybe(draw.choice(WILD_INTEGERS) if draw.chance() else 0)}


OPS = {
    "cdist": cdist,
    "minmax_adjacency": minmax_adjacency,
    "minmax_edges": minmax_edges,
    "knn_graph": knn_graph,
    "topk_sparsify": topk_sparsify,
    "gcn_aggregate": gcn_aggregate,
    "gcn_aggregate_edges": gcn_aggregate_edges,
    "gat_aggregate": gat_aggregate,
    "gat_aggregate_edges": gat_aggregate_edges,
    "crf_viterbi": crf_marginals,
    "crf_nbest": crf_nbest,
    "crf_log_likelihood": crf_log_likelihood,
    "crf_marginals": crf_marginals,
    "rouge_l": rouge_l,
    "rouge_n": lambda draw: rouge_l(draw) | {"n": draw.random.randint(1, 5)},
    "pairwise_rouge_n": lambda draw: rouge_l(draw, sets=True) | {"n": draw.random.randint(1, 5)},
    "shared_token_count": lambda draw: rouge_l(draw, ("a", "b"), sets=True),
}


def _graph_layer(draw, layer, **options):
    batch, nodes, width = draw.size(3), draw.size(), max(draw.size(130), 1)
    module = layer(width, max(draw.size(), 1), **options).double()
    x = torch.randn(batch, nodes, width, dtype=torch.float64)
    if layer in (nn.GCNConv, nn.GATConv):
        return module, {"x": x, "edge_index": draw.edges(nodes, nodes)}
    mask = draw.mask(batch, nodes)
    return module, {"x": draw.hide(x, mask), "adj": draw.keep(batch, nodes, nodes).double(), "mask": mask}


def _attention_layer(draw, layer, **options):
    return _graph_layer(draw, layer, heads=draw.random.randint(1, 3), concat=draw.chance(), **options)


def _edge_attention_layer(draw):
    module, arguments = _attention_layer(draw, nn.GATConv, edge_dim=2, residual=draw.chance())
    return module, arguments | {"edge_attr": draw.maybe(torch.randn(arguments["edge_index"].shape[1], 2).double())}


def _crf_layer(draw, method):
    draw.dtype = torch.float64
    arguments = crf_log_likelihood(draw)
    module = nn.CRF(arguments["emissions"].shape[2], batch_first=draw.chance()).double()
    names = ["emissions", "mask"] + ["tags"] * (method == "forward")
    arguments = {name: arguments[name] for name in names if arguments[name] is not None}
    if not module.batch_first:
        arguments = {name: tensor.transpose(0, 1) for name, tensor in arguments.items()}
    return getattr(module, method), arguments


def _projection(draw):
    def project(x, weight, mask, bias):
        return zero_masked(torch.ops.pygraphnlp.project(x, weight, mask, bias), mask)

    draw.dtype, rows, inputs, outputs = torch.float64, (draw.size(3), draw.size()), draw.size(130), draw.size(130)
    mask = draw.mask(*rows)
    arguments = {"x": draw.hide(draw.floats(*rows, inputs), mask), "weight": draw.floats(outputs, inputs)}
    return project, arguments | {"mask": mask, "bias": draw.maybe(draw.floats(outputs))}


def _fusion(draw):
    first, second = torch.randn(2, draw.size(), max(draw.size(), 1), dtype=torch.float64)
    return nn.GatedFusion(first.shape[1]).double(), {"first": first, "second": second}


LAYERS = {
    "project": _projection,
    "GatedFusion": _fusion,
    "DenseGCNConv": lambda draw: _graph_layer(draw, nn.DenseGCNConv),
    "GCNConv": lambda draw: _graph_layer(draw, nn.GCNConv, normalize=draw.chance()),
    "DenseGATConv": lambda draw: _attention_layer(draw, nn.DenseGATConv),
    "GATConv": _edge_attention_layer,
    "CRF": lambda draw: _crf_layer(draw, "forward"),
    "CRF.decode": lambda draw: _crf_layer(draw, "decode"),
}


def relaid(draw, value):
    """The same values, perhaps with other strides or at an odd address."""
    if not isinstance(value, torch.Tensor) or draw.chance(0.6):
        return value
    shifted = value.new_empty(value.numel() + 1)[1:].view(value.shape).copy_(value)
    return draw.choice([shifted, scrambled(value)])


def with_wild_values(draw, tensor):
    junk = WILD_FLOATS if is_float(tensor) else WILD_INTEGERS
    tensor = tensor.clone(memory_format=torch.contiguous_format)
    for _ in range(draw.random.randint(1, 3) if tensor.numel() else 0):
        tensor.view(-1)[draw.random.randrange(tensor.numel())] = torch.tensor(draw.choice(junk)).to(tensor.dtype)
    return tensor


def resized(draw, tensor):
    """With one size changed, or one dimension more, fewer or expanded."""
    if tensor.dim() == 0:
        return tensor[None]
    axis = draw.random.randrange(tensor.dim())
    size = tensor.shape[axis]
    first = tensor.narrow(axis, 0, min(size, 1))
    shapes = [tensor.narrow(axis, 0, length) for length in (0, size // 2, max(size - 1, 0))]
    shapes += [first, first.expand_as(tensor), torch.cat([tensor, first], axis), tensor.unsqueeze(axis)]
    shapes += [tensor.repeat_interleave(4, axis), tensor.transpose(0, axis), tensor.flatten()]
    return draw.choice([*shapes, tensor.select(axis, 0) if size else tensor.new_zeros(())])


def spoiled(draw, value):
    """Something that a caller might pass by mistake in place of `value`."""
    if not isinstance(value, torch.Tensor):
        return draw.choice(WILD_SCALARS if isinstance(value, bool) else [*WILD_SCALARS, torch.tensor([1, 2])])
    kinds = [
        lambda: value.double().nan_to_num().clamp(0, 100).to(draw.choice(ALL_DTYPES)),
        lambda: draw.choice([value.to("meta"), value.to_sparse(), value.tolist(), value.double().numpy(), None, 1]),
        *[lambda: with_wild_values(draw, value), lambda: resized(draw, value)] * 2,
    ]
    return draw.choice(kinds)()


def results(function, arguments, differentiate=True):
    """The outputs and the gradients, by name."""
    leaves = {
        name: value.detach().requires_grad_()
        for name, value in arguments.items()
        if differentiate and is_float(value) and value.dtype in TOLERANCE and value.dim() and "mask" not in name
    }
    out = function(**arguments | leaves)
    if isinstance(out, list):
        return {"out": torch.tensor([tag for row in out for tag in (*row, -2)])}
    if isinstance(out, tuple):
        return {"tags": out[0], "out": out[1]}
    if not out.requires_grad or not leaves:
        return {"out": out.detach()}
    upstream = torch.randint(-16, 17, out.shape, generator=torch.Generator().manual_seed(1)) / 8
    gradients = torch.autograd.grad(out, list(leaves.values()), upstream.to(out), materialize_grads=True)
    return {"out": out.detach(), **dict(zip(leaves, gradients, strict=True))}
