// out = aggregate(x @ weight.T) + bias, from the kernels of the two steps, which check the shapes.
#include "graph/layers.h"

#include "common/batch.h"
#include "common/rows.h"
#include "graph/aggregate.h"
#include "graph/huge_pages.h"

namespace pgn {
namespace {

int64_t count_elements(const Array& array) {
  int64_t count = 1;
  for (int axis = 0; axis < array.rank; ++axis) count *= array.shape[axis];
  return count;
}

int64_t count_bytes(const Array& array) { return count_elements(array) * (array.dtype == DType::float64 ? 8 : 4); }

Array reshaped(const Array& array, std::initializer_list<int64_t> sizes) {
  if (!array) return array;
  Array view{array.data, {}, int(sizes.size()), array.dtype};
  std::copy(sizes.begin(), sizes.end(), view.shape);
  require(count_elements(view) == count_elements(array), "of a layer");
  return view;
}

Array as_batch(const Array& rows) { return reshaped(rows, {1, rows.shape[0], rows.shape[1]}); }

Array fresh(const Array& array) {
  prefer_huge_pages(array.data, count_bytes(array));
  return array;
}

// A row for each of x's, as wide as the projection.
class Projected {
 public:
  Projected(const Array& x, const Array& weight) : array_(x) {
    require(x.rank > 1, "of a layer");
    array_.shape[x.rank - 1] = weight.shape[0];
    bytes_ = Buffer<char>(count_bytes(array_));
    array_.data = bytes_.data();
    fresh(array_);
  }
  operator const Array&() const { return array_; }

 private:
  Array array_;
  Buffer<char> bytes_;
};

void project_backward(const Array& grad_h, const Array& x, const Array& weight, const Array& mask, const Array& grad_x,
                      const Array& grad_weight) {
  project_rows_backward<kIsa>(grad_h, x, weight, mask, bool(grad_x), bool(grad_weight), fresh(grad_x), grad_weight);
}

// An absent edge_index means that the graph was sorted beforehand.
void sort_both_ways(const Array& edge_index, int64_t nodes, const Array& by_target, const Array& by_source) {
  if (edge_index.rank == 0) return;
  sort_edges<kIsa>(edge_index, nodes, nodes, false, fresh(by_target));
  if (by_source) sort_edges<kIsa>(edge_index, nodes, nodes, true, fresh(by_source));
}

// The shapes that GAT's kernels take, from h [B,N,H,C].
struct Heads {
  const Array& h;

  Array split(const Array& rows) const { return reshaped(rows, {h.shape[0], h.shape[1], h.shape[2], h.shape[3]}); }
  Array vectors(const Array& attention) const { return reshaped(attention, {h.shape[2], h.shape[3]}); }
  Array parameters(const Array& gradients) const { return reshaped(gradients, {3, h.shape[2], h.shape[3]}); }
};

}  // namespace

template <>
void dense_gcn_layer<kIsa>(Array x, Array weight, Array bias, Array adj, Array mask, std::optional<double> self_loop,
                           double min_degree, Array h, Array out, Array degree) {
  project_rows<kIsa>(x, weight, mask, fresh(h));
  gcn_dense<kIsa>(h, adj, bias, mask, self_loop, 1, min_degree, 0, fresh(out), degree);
}

template <>
void dense_gcn_layer_backward<kIsa>(Array grad, Array x, Array weight, Array adj, Array mask, Array h, Array degree,
                                    std::optional<double> self_loop, double min_degree, Array grad_x, Array grad_weight,
                                    Array grad_bias, Array grad_adj) {
  const Projected grad_h(x, weight);
  require(grad.is({x.shape[0], x.shape[1], weight.shape[0]}));
  // Only the gradient of adj reads the values of h.
  gcn_dense_backward<kIsa>(grad, h ? h : grad, adj, mask, {}, degree, self_loop, 1, min_degree, 0, bool(grad_adj),
                           bool(grad_bias), grad_h, grad_adj, grad_bias);
  project_backward(grad_h, x, weight, mask, grad_x, grad_weight);
}

template <>
void edge_gcn_layer<kIsa>(Array x, Array weight, Array bias, Array edge_index, Array edge_weight,
                          std::optional<double> self_loop, int normalize, Array by_target, Array by_source, Array h,
                          Array out, Array degree) {
  sort_both_ways(edge_index, x.shape[0], by_target, by_source);
  project_rows<kIsa>(x, weight, {}, reshaped(fresh(h), {h.shape[1], h.shape[2]}));
  gcn_edges<kIsa>(h, edge_weight, bias, {}, {}, by_target, {}, self_loop, true, normalize, 0, 0, as_batch(fresh(out)),
                  degree);
}

template <>
void edge_gcn_layer_backward<kIsa>(Array grad, Array x, Array weight, Array edge_weight, Array by_source, Array degree,
                                   Array, std::optional<double> self_loop, int normalize, Array grad_x,
                                   Array grad_weight, Array grad_bias) {
  const Projected grad_h(x, weight);
  require(grad.is({x.shape[0], weight.shape[0]}));
  // With no gradient for the edges' weights, neither h nor the list by target is read.
  gcn_edges_backward<kIsa>(as_batch(grad), as_batch(grad), edge_weight, {}, by_source, by_source, {}, degree, self_loop,
                           true, normalize, 0, 0, false, bool(grad_bias), as_batch(grad_h), {}, grad_bias);
  project_backward(grad_h, x, weight, {}, grad_x, grad_weight);
}

template <>
void prepared_gcn_layer<kIsa>(Array x, Array weight, Array bias, Array index, Array weights, Array out) {
  const Projected h(x, weight);
  project_rows<kIsa>(x, weight, {}, h);
  gcn_prepared<kIsa>(as_batch(h), bias, index, weights, {}, {}, out.shape[0], as_batch(out));
}

template <>
void prepared_gcn_layer_backward<kIsa>(Array grad, Array x, Array weight, Array index, Array weights, Array grad_x,
                                       Array grad_weight, Array grad_bias) {
  const Projected grad_h(x, weight);
  gcn_prepared<kIsa>(as_batch(grad), {}, index, weights, {}, {}, x.shape[0], as_batch(grad_h));
  project_backward(grad_h, x, weight, {}, grad_x, grad_weight);
  if (!grad_bias) return;
  const int64_t channels = grad.shape[1];
  require(grad_bias.is({channels}));
  with_float_type(grad, [&]<class T>(T) {
    const T* const rows = grad.as<T>();
    sum_over_rows(grad.shape[0], channels, grad_bias.as<T>(),
                  [&](int64_t row, T* sums) { add_scaled(sums, T{1}, rows + row * channels, channels); });
  });
}

template <>
void dense_gat_layer<kIsa>(Array x, Array weight, Array att_src, Array att_dst, Array bias, Array adj, Array mask,
                           Array seed, bool self_loops, double negative_slope, double dropout, Array h, Array out,
                           Array softmax) {
  const Heads heads{h};
  project_rows<kIsa>(x, weight, mask, reshaped(fresh(h), {h.shape[0], h.shape[1], weight.shape[0]}));
  gat_dense<kIsa>(h, heads.vectors(att_src), heads.vectors(att_dst), bias, mask, seed, adj, self_loops, negative_slope,
                  dropout, heads.split(fresh(out)), softmax);
}

template <>
void dense_gat_layer_backward<kIsa>(Array grad, Array x, Array weight, Array att_src, Array att_dst, Array adj,
                                    Array mask, Array seed, Array h, Array softmax, bool self_loops,
                                    double negative_slope, double dropout, Array grad_x, Array grad_weight,
                                    Array grad_parameters) {
  const Heads heads{h};
  const Projected grad_h(x, weight);
  gat_dense_backward<kIsa>(heads.split(grad), softmax, h, heads.vectors(att_src), heads.vectors(att_dst), mask, seed,
                           adj, self_loops, negative_slope, dropout, heads.split(grad_h),
                           heads.parameters(grad_parameters));
  project_backward(grad_h, x, weight, mask, grad_x, grad_weight);
}

template <>
void edge_gat_layer<kIsa>(Array x, Array weight, Array att_src, Array att_dst, Array bias, Array edge_index, Array seed,
                          bool self_loops, double negative_slope, double dropout, Array by_target, Array by_source,
                          Array h, Array out, Array softmax) {
  const Heads heads{h};
  sort_both_ways(edge_index, x.shape[0], by_target, by_source);
  project_rows<kIsa>(x, weight, {}, reshaped(fresh(h), {h.shape[1], weight.shape[0]}));
  gat_edges<kIsa>(h, heads.vectors(att_src), heads.vectors(att_dst), bias, {}, seed, {}, {}, {}, by_target, {},
                  self_loops, negative_slope, dropout, heads.split(fresh(out)), softmax);
}

template <>
void edge_gat_layer_backward<kIsa>(Array grad, Array x, Array weight, Array att_src, Array att_dst, Array seed,
                                   Array by_target, Array by_source, Array h, Array softmax, Array, bool self_loops,
                                   double negative_slope, double dropout, Array grad_x, Array grad_weight,
                                   Array grad_parameters) {
  const Heads heads{h};
  const Projected grad_h(x, weight);
  gat_edges_backward<kIsa>(heads.split(grad), softmax, h, heads.vectors(att_src), heads.vectors(att_dst), {}, seed, {},
                           {}, by_source, by_target, self_loops, negative_slope, dropout, heads.split(grad_h),
                           heads.parameters(grad_parameters), {}, {});
  project_backward(grad_h, x, weight, {}, grad_x, grad_weight);
}

}  // namespace pgn
