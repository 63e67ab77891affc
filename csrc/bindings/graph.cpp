#include "graph/graph.h"

#include "bindings/core.h"
#include "graph/aggregate.h"
#include "graph/layers.h"
#include "graph/rgcn.h"

void pgn::bind_graph(py::module_& module) {
  PGN_BIND_KERNEL(module, distances);
  PGN_BIND_KERNEL(module, distances_backward);
  PGN_BIND_KERNEL(module, minmax);
  PGN_BIND_KERNEL(module, minmax_backward);
  PGN_BIND_KERNEL(module, keep_largest);
  PGN_BIND_KERNEL(module, keep_marked);
  PGN_BIND_KERNEL(module, sort_edges);
  PGN_BIND_KERNEL(module, gcn_dense);
  PGN_BIND_KERNEL(module, gcn_dense_backward);
  PGN_BIND_KERNEL(module, gcn_edges);
  PGN_BIND_KERNEL(module, gcn_edges_backward);
  PGN_BIND_KERNEL(module, gat_dense);
  PGN_BIND_KERNEL(module, gat_dense_backward);
  PGN_BIND_KERNEL(module, gat_edges);
  PGN_BIND_KERNEL(module, gat_edges_backward);
  PGN_BIND_KERNEL(module, project_rows);
  PGN_BIND_KERNEL(module, project_rows_backward);
  PGN_BIND_KERNEL(module, gcn_prepared);
  PGN_BIND_KERNEL(module, dense_gcn_layer);
  PGN_BIND_KERNEL(module, dense_gcn_layer_backward);
  PGN_BIND_KERNEL(module, edge_gcn_layer);
  PGN_BIND_KERNEL(module, edge_gcn_layer_backward);
  PGN_BIND_KERNEL(module, prepared_gcn_layer);
  PGN_BIND_KERNEL(module, prepared_gcn_layer_backward);
  PGN_BIND_KERNEL(module, dense_gat_layer);
  PGN_BIND_KERNEL(module, dense_gat_layer_backward);
  PGN_BIND_KERNEL(module, edge_gat_layer);
  PGN_BIND_KERNEL(module, edge_gat_layer_backward);
  PGN_BIND_KERNEL(module, rgcn_edges);
  PGN_BIND_KERNEL(module, rgcn_edges_backward);
}
