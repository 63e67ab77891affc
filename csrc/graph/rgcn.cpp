// out[i] = bias + x[i] @ root + sum over r of sums[r, i] @ weight[r], where sums[r, i] adds up or averages x[j] over
// the edges of type r from j into i. Only the pairs (r, i) that have an edge are formed. GCN's kernel does the adding.
#include "graph/rgcn.h"

#include <limits>
#include <numeric>
#include <string>
#include <vector>

#include "common/tiles.h"
#include "graph/aggregate.h"
#include "graph/huge_pages.h"

namespace pgn {
namespace {

void check_range(const int64_t* values, int64_t count, int64_t limit, const char* holder, const char* kind) {
  uint64_t highest = 0;
  for (int64_t at = 0; at < count; ++at) highest = std::max(highest, uint64_t(values[at]));
  if (count > 0 && highest >= uint64_t(limit))
    throw std::out_of_range(std::string(holder) + " holds the " + kind + " " + std::to_string(int64_t(highest)) +
                            ", but the number of " + kind + "s is " + std::to_string(limit));
}

// A stable counting sort. `list(visit)` calls visit(key, item...) on every item, and `put(place, item...)` stores one.
// offsets[0, keys] then says where each key's items begin.
template <class List, class Put>
void sort_by_key(int64_t keys, int32_t* offsets, List&& list, Put&& put) {
  std::fill_n(offsets, keys + 1, 0);
  list([&](int64_t key, auto...) { ++offsets[key + 1]; });
  std::exclusive_scan(offsets + 1, offsets + keys + 1, offsets + 1, 0);
  list([&](int64_t key, auto... item) { put(offsets[key + 1]++, item...); });
}

template <class T>
Buffer<T> make_rows(int64_t rows, int64_t width) {
  Buffer<T> buffer(rows * width);
  prefer_huge_pages(buffer.data(), rows * width * sizeof(T));
  return buffer;
}

// A sparse matrix in the compressed rows that gcn_prepared reads.
template <class T>
class SparseMatrix {
 public:
  // `list(visit)` calls visit(row, column, value) on each of the entries.
  template <class List>
  SparseMatrix(int64_t rows, int64_t columns, int64_t entries, List&& list)
      : rows_(rows), columns_(columns), entries_(entries), index_(rows + 1 + entries), values_(entries) {
    int32_t* const column_of = index_.data() + rows + 1;
    sort_by_key(rows, index_.data(), list,
                [&](int64_t place, int64_t column, T value) { column_of[place] = column, values_[place] = value; });
  }

  // out = this @ dense + bias
  void multiply(const T* dense, int64_t width, T* out, const Array& bias = {}) const {
    if (rows_ * width == 0) return;
    constexpr DType kType = dtype_of<T>();
    gcn_prepared<kIsa>({const_cast<T*>(dense), {1, columns_, width}, 3, kType}, bias,
                       {index_.data(), {rows_ + 1 + entries_}, 1, DType::int32}, {values_.data(), {entries_}, 1, kType},
                       {}, {}, rows_, {out, {1, rows_, width}, 3, kType});
  }

 private:
  int64_t rows_, columns_, entries_;
  Buffer<int32_t> index_;
  Buffer<T> values_;
};

// The pairs of a relation and a target that have an edge, ordered by relation. With a root, a row for each node follows
// theirs wherever rows are added up.
template <class T>
class Pairs {
 public:
  Pairs(const Array& edge_index, const Array& edge_type, int64_t sources, int64_t targets, int64_t relations, bool mean,
        bool has_root)
      : edges_(edge_type.shape[0]),
        sources_(sources),
        targets_(targets),
        root_rows_(has_root ? targets : 0),
        mean_(mean),
        source_(edges_),
        target_(edges_),
        first_edge_(edges_ + 1),
        first_pair_(relations + 1) {
    if (edges_ + std::max(sources, targets) > std::numeric_limits<int32_t>::max())
      throw std::length_error("edge_index and x must have fewer than 2**31 edges and nodes together");
    const int64_t *source = edge_index.as<int64_t>(), *target = source + edges_, *type = edge_type.as<int64_t>();
    check_range(source, edges_, sources, "edge_index", "source");
    check_range(target, edges_, targets, "edge_index", "target");
    check_range(type, edges_, relations, "edge_type", "relation");

    const Buffer<int32_t> by_target(edges_), target_offsets(targets + 1), relation_offsets(relations + 1);
    sort_by_key(
        targets, target_offsets.data(),
        [&](auto visit) {
          for (int64_t edge = 0; edge < edges_; ++edge) visit(target[edge], edge);
        },
        [&](int64_t place, int64_t edge) { by_target[place] = edge; });
    sort_by_key(
        relations, relation_offsets.data(),
        [&](auto visit) {
          for (int64_t at = 0; at < edges_; ++at) visit(type[by_target[at]], by_target[at]);
        },
        [&](int64_t place, int64_t edge) { source_[place] = source[edge], target_[place] = target[edge]; });

    // target_ shrinks in place from one for each edge to one for each pair.
    for (int64_t relation = 0; relation < relations; ++relation) {
      first_pair_[relation] = count_;
      for (int64_t edge = relation_offsets[relation]; edge < relation_offsets[relation + 1]; ++edge)
        if (count_ == first_pair_[relation] || target_[edge] != target_[count_ - 1])
          target_[count_] = target_[edge], first_edge_[count_++] = edge;
    }
    first_pair_[relations] = count_, first_edge_[count_] = edges_;
  }

  int64_t count() const { return count_; }
  int64_t first_of(int64_t relation) const { return first_pair_[relation]; }

  SparseMatrix<T> from_sources() const {
    return {count_, sources_, edges_, [&](auto visit) { for_each_edge(visit); }};
  }
  SparseMatrix<T> from_targets() const {
    return {count_, targets_, count_, [&](auto visit) {
              for (int64_t pair = 0; pair < count_; ++pair) visit(pair, target_[pair], T{1});
            }};
  }
  SparseMatrix<T> into_sources() const {
    return {sources_, count_ + root_rows_, edges_ + root_rows_, [&](auto visit) {
              for_each_edge([&](int64_t pair, int64_t source, T share) { visit(source, pair, share); });
              for (int64_t node = 0; node < root_rows_; ++node) visit(node, count_ + node, T{1});
            }};
  }
  SparseMatrix<T> into_targets() const {
    return {targets_, count_ + root_rows_, count_ + root_rows_, [&](auto visit) {
              for (int64_t pair = 0; pair < count_; ++pair) visit(target_[pair], pair, T{1});
              for (int64_t node = 0; node < root_rows_; ++node) visit(node, count_ + node, T{1});
            }};
  }

 private:
  template <class Visit>
  void for_each_edge(Visit&& visit) const {
    for (int64_t pair = 0; pair < count_; ++pair) {
      const int64_t begin = first_edge_[pair], end = first_edge_[pair + 1];
      const T share = mean_ ? T{1} / T(end - begin) : T{1};
      for (int64_t edge = begin; edge < end; ++edge) visit(pair, source_[edge], share);
    }
  }

  int64_t edges_, sources_, targets_, root_rows_, count_ = 0;
  bool mean_;
  Buffer<int32_t> source_, target_, first_edge_, first_pair_;
};

// The sizes of weight [R, K, I/K, O/K], or of weight [R, I, O] as a single block.
struct Blocks {
  int64_t relations, count, rows, columns, inputs, outputs;

  explicit Blocks(const Array& weight) {
    require(weight.rank >= 3, "rgcn_edges");
    relations = weight.shape[0], count = weight.rank == 4 ? weight.shape[1] : 1;
    rows = weight.shape[weight.rank - 2], columns = weight.shape[weight.rank - 1];
    inputs = count * rows, outputs = count * columns;
  }

  // Calls visit(the relation's pairs, and the block's offsets in weight, in [pairs, I] and in [pairs, O]).
  template <class T, class Visit>
  void for_each(const Pairs<T>& pairs, Visit&& visit) const {
    for (int64_t relation = 0; relation < relations; ++relation)
      for (int64_t block = 0, first = pairs.first_of(relation); block < count; ++block)
        visit(pairs.first_of(relation + 1) - first, (relation * count + block) * rows * columns,
              first * inputs + block * rows, first * outputs + block * columns);
  }
};

// Relations are very uneven. All the threads share each large product, and the small ones go to a thread each.
template <class T>
void compute_all(std::vector<TiledSum<T>>& products) {
  constexpr int64_t kOverhead = 8;  // packing and storing cost about as much as this many more rows and steps
  const auto cycles = [](const TiledSum<T>& product) {
    return product.rows ? (product.rows + kOverhead) * (product.depth + kOverhead) * ceil_div(product.columns, 16) : 0;
  };
  int64_t total = 0;
  for (const TiledSum<T>& product : products) total += cycles(product);
  std::erase_if(products, [&, share = total / (4 * thread_budget())](const TiledSum<T>& product) {
    if (cycles(product) <= share) return product.rows == 0;
    sum_tiles(product);
    total -= cycles(product);
    return true;
  });
  const int64_t count = products.size();
  parallel_for(count, total / std::max<int64_t>(count, 1), [&](int64_t begin, int64_t end) {
    for (int64_t at = begin; at < end; ++at) sum_tiles(products[at]);
  });
}

// `result` is the output or its gradient.
bool shapes_fit(const Array& x, const Blocks& blocks, const Array& root, const Array& edge_index,
                const Array& edge_type, const Array& result) {
  return x.is({x.shape[0], blocks.inputs}) && result.is({result.shape[0], blocks.outputs}) && edge_type.rank == 1 &&
         edge_index.is({2, edge_type.shape[0]}) &&
         (!root || (root.is({blocks.inputs, blocks.outputs}) && result.shape[0] == x.shape[0]));
}

}  // namespace

template <>
void rgcn_edges<kIsa>(Array x, Array weight, Array root, Array bias, Array edge_index, Array edge_type, int64_t targets,
                      bool mean, Array out) {
  const Blocks blocks(weight);
  require(shapes_fit(x, blocks, root, edge_index, edge_type, out) && out.shape[0] == targets);
  with_float_type(x, [&]<class T>(T) {
    const int64_t inputs = blocks.inputs, outputs = blocks.outputs, root_rows = root ? targets : 0;
    const Pairs<T> pairs(edge_index, edge_type, x.shape[0], targets, blocks.relations, mean, bool(root));
    const Buffer<T> sums = make_rows<T>(pairs.count(), inputs);
    const Buffer<T> messages = make_rows<T>(pairs.count() + root_rows, outputs);
    pairs.from_sources().multiply(x.as<T>(), inputs, sums.data());

    std::vector<TiledSum<T>> products;
    blocks.for_each(pairs, [&](int64_t rows, int64_t in_weight, int64_t in_sums, int64_t in_messages) {
      products.push_back({{sums.data() + in_sums, inputs},
                          {weight.as<T>() + in_weight, blocks.columns},
                          rows,
                          blocks.rows,
                          blocks.columns,
                          messages.data() + in_messages,
                          outputs});
    });
    T* const own = messages.data() + pairs.count() * outputs;
    products.push_back({{x.as<T>(), inputs}, {root.as<T>(), outputs}, root_rows, inputs, outputs, own, outputs});
    compute_all(products);
    pairs.into_targets().multiply(messages.data(), outputs, out.as<T>(), bias);
  });
}

template <>
void rgcn_edges_backward<kIsa>(Array grad, Array x, Array weight, Array root, Array edge_index, Array edge_type,
                               bool mean, bool, bool, bool, bool, Array grad_x, Array grad_weight, Array grad_root,
                               Array grad_bias) {
  const Blocks blocks(weight);
  require(shapes_fit(x, blocks, root, edge_index, edge_type, grad) && (root || !grad_root));
  with_float_type(x, [&]<class T>(T) {
    const int64_t inputs = blocks.inputs, outputs = blocks.outputs, targets = grad.shape[0];
    const int64_t root_rows = root ? targets : 0;
    // Sorting and summing again costs less than keeping the sums would.
    const Pairs<T> pairs(edge_index, edge_type, x.shape[0], targets, blocks.relations, mean, bool(root));
    const Buffer<T> grad_messages = make_rows<T>(pairs.count(), outputs);
    pairs.from_targets().multiply(grad.as<T>(), outputs, grad_messages.data());
    // The sums, and afterwards their gradients.
    const Buffer<T> sums = make_rows<T>(pairs.count() + root_rows, inputs);

    std::vector<TiledSum<T>> products;
    if (grad_weight) {
      prefer_huge_pages(grad_weight.data, blocks.relations * inputs * blocks.columns * sizeof(T));
      pairs.from_sources().multiply(x.as<T>(), inputs, sums.data());
      blocks.for_each(pairs, [&](int64_t rows, int64_t in_weight, int64_t in_sums, int64_t in_messages) {
        if (rows == 0) return void(std::fill_n(grad_weight.as<T>() + in_weight, blocks.rows * blocks.columns, T{0}));
        products.push_back({Matrix<T>{sums.data() + in_sums, inputs}.transposed(),
                            {grad_messages.data() + in_messages, outputs},
                            blocks.rows,
                            rows,
                            blocks.columns,
                            grad_weight.as<T>() + in_weight,
                            blocks.columns});
      });
    }
    if (grad_root) {
      const Matrix<T> by_channel = Matrix<T>{x.as<T>(), inputs}.transposed();
      products.push_back({by_channel, {grad.as<T>(), outputs}, inputs, targets, outputs, grad_root.as<T>(), outputs});
    }
    compute_all(products);

    if (grad_x) {
      products.clear();
      blocks.for_each(pairs, [&](int64_t rows, int64_t in_weight, int64_t in_sums, int64_t in_messages) {
        products.push_back({{grad_messages.data() + in_messages, outputs},
                            Matrix<T>{weight.as<T>() + in_weight, blocks.columns}.transposed(),
                            rows,
                            blocks.columns,
                            blocks.rows,
                            sums.data() + in_sums,
                            inputs});
      });
      const Matrix<T> root_transposed = Matrix<T>{root.as<T>(), outputs}.transposed();
      T* const own = sums.data() + pairs.count() * inputs;
      products.push_back({{grad.as<T>(), outputs}, root_transposed, root_rows, outputs, inputs, own, inputs});
      compute_all(products);
      pairs.into_sources().multiply(sums.data(), inputs, grad_x.as<T>());
    }
    if (grad_bias)
      sum_over_rows(targets, outputs, grad_bias.as<T>(),
                    [&](int64_t row, T* total) { add_scaled(total, T{1}, grad.as<T>() + row * outputs, outputs); });
  });
}

}  // namespace pgn
