"""The edge-list layers as subclasses of PyTorch Geometric's, so that its tools know them.

A plain call runs the stand-alone layer's code, on our kernels. One whose messages someone wants to see or change runs
PyTorch Geometric's.
"""

import copy
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch_geometric import nn as pyg
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.typing import SparseTensor

from ..ops._torch import has_hooks, is_tracing, submodule
from ..ops.edges import SYMMETRIC, UNNORMALIZED, Graph, left_to_do
from . import gat, gcn, rgcn
from ._graph import MESSAGE_STEPS, is_matrix
from ._linear import Linear, make_linear

_KERNEL_AGGREGATIONS = {"add": pyg.SumAggregation, "sum": pyg.SumAggregation, "mean": pyg.MeanAggregation}
# Only global hooks reach this module. Those serve profilers, which should not change the path that they measure.
_BYSTANDER = torch.nn.Module()


class _WithMessagePassing:
    """Comes first among the bases, before the stand-alone layer and the peer."""

    _peer: ClassVar[type[pyg.MessagePassing]]
    _usual_node_dim: ClassVar[int]
    _own_steps: ClassVar[tuple[Any, ...]]
    _has_replaced_step = False
    node_dim: int

    # Once the peer has an instance, it holds generated versions of these, which leave an explainer's masks out.
    propagate = pyg.MessagePassing.propagate
    edge_updater = pyg.MessagePassing.edge_updater

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "_peer" in vars(cls):
            cls._own_steps = _steps(cls)

    def _init_message_passing(self: Any, aggr: Any = "add", flow: str = "source_to_target", **options: Any) -> None:
        options.setdefault("node_dim", self._usual_node_dim)
        if options["node_dim"] == -2:  # with features [N,F], the same dimension
            options["node_dim"] = self._usual_node_dim
        pyg.MessagePassing.__init__(self, aggr, flow=flow, **options)

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """The peer generates `propagate` for TorchScript here, from a class's source. We keep the general one."""
        cls: Any = type(self)
        cls._orig_propagate = cls._jinja_propagate = cls.propagate
        cls._orig_edge_updater = cls._jinja_edge_updater = cls.edge_updater

    def _collect(self: Any, args: Any, edge_index: Any, size: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
        """The generated `propagate` reads a pair as (senders, receivers) under either flow. The general one must."""
        if self.flow != "source_to_target":
            kwargs = {
                name: value[::-1] if isinstance(value, (tuple, list)) else value for name, value in kwargs.items()
            }
        return pyg.MessagePassing._collect(self, args, edge_index, size, kwargs)

    def _check_supported(self, name: str, value: Any) -> None:
        """Everything is. A step that is set on the instance is noted here, so that no call has to look for it."""
        if name in MESSAGE_STEPS and getattr(value, "__func__", None) is not getattr(type(self), name):
            self._has_replaced_step = True

    def reset_parameters(self: Any) -> None:
        pyg.MessagePassing.reset_parameters(self)
        super().reset_parameters()  # type: ignore[misc]

    def __prepare_scriptable__(self: Any) -> torch.nn.Module:
        """`torch.jit.script` compiles this in the layer's place: the peer's layer, on the same parameters."""
        if "_peer" not in vars(type(self)) or self._has_replaced_step:
            return self
        twin = self._peer.__new__(self._peer)
        state = {name: value for name, value in vars(self).items() if name not in MESSAGE_STEPS}
        state |= {name: None for name in state if name.startswith("_cached")}
        state["inspector"] = copy.copy(self.inspector)
        state["inspector"]._cls = self._peer
        twin.__setstate__(state)
        return twin

    def _needs_messages(self: Any, edge_index: Any) -> bool:
        """Whether a hook, an explainer, an override or an option needs what the kernels never form."""
        state, cls = self.__dict__, type(self)
        aggr, aggregation = state["aggr"], submodule(self, "aggr_module")
        return bool(
            state["_explain"]
            or state["_propagate_forward_pre_hooks"]
            or state["_propagate_forward_hooks"]
            or state["_message_forward_pre_hooks"]
            or state["_message_forward_hooks"]
            or state["_aggregate_forward_pre_hooks"]
            or state["_aggregate_forward_hooks"]
            or state["_message_and_aggregate_forward_pre_hooks"]
            or state["_message_and_aggregate_forward_hooks"]
            or state["_edge_update_forward_pre_hooks"]
            or state["_edge_update_forward_hooks"]
            or state["_decomposed_layers"] != 1
            or state["node_dim"] != cls._usual_node_dim
            or type(aggr) is not str
            or type(aggregation) is not _KERNEL_AGGREGATIONS.get(aggr)
            or (has_hooks(aggregation) and not has_hooks(_BYSTANDER))
            or self._has_replaced_step
            or _steps(cls) != cls._own_steps
            or isinstance(edge_index, SparseTensor)
            or ((is_compiling() or is_tracing()) and torch.onnx.is_in_onnx_export())
        )


def _steps(cls: Any) -> tuple[Any, ...]:
    """`MESSAGE_STEPS`, spelt out for speed."""
    return (
        cls.propagate,
        cls.message,
        cls.aggregate,
        cls.message_and_aggregate,
        cls.update,
        cls.edge_updater,
        cls.edge_update,
    )


class GCNConv(_WithMessagePassing, gcn.GCNConv, pyg.GCNConv):
    __doc__ = gcn.GCNConv.__doc__
    _peer, _usual_node_dim = pyg.GCNConv, -2

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._cached_adj_t = None

    def __prepare_scriptable__(self) -> torch.nn.Module:
        if self._self_loop(None) == 2:
            raise NotImplementedError("TorchScript runs PyTorch Geometric's GCNConv, which may ignore improved=True")
        return super().__prepare_scriptable__()

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        if not self._needs_messages(edge_index):
            return gcn.GCNConv.forward(self, x, edge_index, edge_weight)
        if isinstance(edge_index, Graph):
            wanted = self._self_loop(edge_index.edge_weight), SYMMETRIC if self.normalize else UNNORMALIZED
            if left_to_do(edge_index, *wanted) == (None, UNNORMALIZED):
                edge_weight = edge_index.edge_weight if edge_weight is None else edge_weight
                return self._pass_messages(x, self._listed(edge_index), edge_weight)
        if not self.normalize or isinstance(x, (tuple, list)) or isinstance(edge_index, SparseTensor):
            return self._peer.forward(self, x, edge_index, edge_weight)

        # The peer's own forward would keep another cache, and drop `improved` if there are no weights.
        nodes = x.size(self.node_dim)
        edges, weights = self._graph(edge_index, edge_weight, nodes)
        improved = self._self_loop(weights) == 2
        if not is_matrix(edge_index):
            edge_index = self._directed(edges)  # the caller's way round again
            edge_weight = torch.ones(edges.shape[1], dtype=x.dtype, device=x.device) if weights is None else weights
        edge_index, edge_weight = gcn_norm(
            edge_index, edge_weight, nodes, improved, self.add_self_loops, self.flow, x.dtype
        )
        return self._pass_messages(x, edge_index, edge_weight)

    forward.__doc__ = gcn.GCNConv.forward.__doc__

    def _pass_messages(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None) -> Tensor:
        out = self.propagate(edge_index, x=self.lin(x), edge_weight=edge_weight)
        return out if self.bias is None else out + self.bias


class GATConv(_WithMessagePassing, gat.GATConv, pyg.GATConv):
    __doc__ = gat.GATConv.__doc__
    _peer, _usual_node_dim = pyg.GATConv, 0

    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor | None],
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        size: tuple[int | None, int | None] | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        if self._needs_messages(edge_index) or (self.flow != "source_to_target" and not isinstance(x, Tensor)):
            if isinstance(edge_index, Graph):
                size = size or (edge_index.sources, edge_index.targets)
                edge_index = self._listed(edge_index)
            return self._peer.forward(self, x, edge_index, edge_attr, size, return_attention_weights or None)
        return gat.GATConv.forward(self, x, edge_index, edge_attr, size, return_attention_weights)

    forward.__doc__ = gat.GATConv.forward.__doc__


class RGCNConv(_WithMessagePassing, rgcn.RGCNConv, pyg.RGCNConv):
    __doc__ = rgcn.RGCNConv.__doc__
    _peer, _usual_node_dim = pyg.RGCNConv, 0

    def forward(
        self, x: Tensor | tuple[Tensor | None, Tensor] | None, edge_index: Tensor, edge_type: Tensor | None = None
    ) -> Tensor:
        if self._needs_messages(edge_index) or (self.flow != "source_to_target" and isinstance(x, tuple)):
            return self._peer.forward(self, x, edge_index, edge_type)
        return rgcn.RGCNConv.forward(self, x, edge_index, edge_type)

    forward.__doc__ = rgcn.RGCNConv.forward.__doc__

    def __prepare_scriptable__(self) -> torch.nn.Module:
        twin = super().__prepare_scriptable__()
        vars(twin).setdefault("_use_segment_matmul_heuristic_output", False)  # the peer's first call would set it
        return twin


class FastRGCNConv(RGCNConv, rgcn.FastRGCNConv, pyg.FastRGCNConv):
    __doc__ = rgcn.FastRGCNConv.__doc__
    _peer = pyg.FastRGCNConv


_OURS: dict[type, type] = {
    pyg.DenseGCNConv: gcn.DenseGCNConv,
    pyg.DenseGATConv: gat.DenseGATConv,
    **{layer._peer: layer for layer in (GCNConv, GATConv, RGCNConv, FastRGCNConv)},
}


def adopt(layer: Any) -> None:
    """Makes a module ours, in place, if its class is one of the peer's that we have."""
    peer: Any = type(layer)
    fill = getattr(layer, "fill_value", None)
    if peer not in _OURS or (isinstance(fill, str) and fill not in gat._LOOP_REDUCTIONS):
        return
    layer.__class__ = _OURS[peer]
    for name, child in list(layer.named_children()):
        if type(child) is pyg.Linear and child.weight_initializer == "glorot" and child.bias is None:
            setattr(layer, name, _adopt_linear(child))
    if isinstance(layer, _WithMessagePassing):
        layer._set_jittable_templates()
        state = vars(layer)
        # Explaining leaves one of the peer's own versions on the instance.
        if getattr(state.get("propagate"), "__func__", None) in (peer.propagate, pyg.MessagePassing.propagate):
            del state["propagate"]
        layer._has_replaced_step = not state.keys().isdisjoint(MESSAGE_STEPS)
    if isinstance(layer, GCNConv):
        layer._improves_unweighted = False
        layer._cached_edge_index = None  # the peer's is already normalised


def _adopt_linear(linear: Any) -> Linear:
    if isinstance(linear.weight, torch.nn.UninitializedParameter):
        lazy = make_linear(-1, linear.out_channels)
        lazy.weight = linear.weight
        return lazy
    linear.__class__ = Linear
    return linear
