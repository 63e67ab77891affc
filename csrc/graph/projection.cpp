// x @ weight.T on the real rows of x alone.
#include "graph/aggregate.h"
#include "common/tiles.h"

namespace pgn {
namespace {

// out = left @ right, where left's rows are contiguous. A few rows would not repay the packing of right into panels.
template <class T>
void multiply_rows(Matrix<T> left, Matrix<T> right, int64_t rows, int64_t depth, int64_t width, T* out) {
  constexpr int64_t kFewRows = 3, kStrip = 256;
  if (rows > kFewRows) return sum_tiles(TiledSum<T>{left, right, rows, depth, width, out, width});
  parallel_for(ceil_div(width, kStrip), rows * depth * kStrip / 16, [&](int64_t begin, int64_t end) {
    const int64_t first = begin * kStrip, count = std::min(width, end * kStrip) - first;
    for (int64_t row = 0; row < rows; ++row) {
      const T* factors = left.data + row * left.row_stride;
      T* to = out + row * width + first;
      if (right.row_stride == 1) {
        for (int64_t j = 0; j < count; ++j) to[j] = dot(factors, right.data + (first + j) * right.column_stride, depth);
      } else {
        std::fill_n(to, count, T{0});
        for (int64_t k = 0; k < depth; ++k)
          add_scaled(to, factors[k], right.data + k * right.row_stride + first, count);
      }
    }
  });
}

// Moves the real rows of matrices into and out of compact copies. Without a mask it copies nothing.
template <class T>
class RealRows {
 public:
  RealRows(const uint8_t* mask, int64_t rows) : mask_(mask), rows_(rows), count_(mask ? 0 : rows) {
    if (!mask) return;
    places_ = Buffer<int64_t>(rows);
    for (int64_t row = 0; row < rows; ++row) places_[row] = count_, count_ += mask[row] != 0;
    if (count_ == rows) mask_ = nullptr;
  }

  int64_t count() const { return count_; }

  const T* read(const T* matrix, int64_t width, Buffer<T>& copy) const {
    if (!mask_) return matrix;
    copy = Buffer<T>(count_ * width);
    parallel_for(rows_, width / 4, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row)
        if (mask_[row]) std::copy_n(matrix + row * width, width, &copy[places_[row] * width]);
    });
    return copy.data();
  }

  // out = left @ right, where left holds the real rows only. The other rows of out are 0.
  void multiply(Matrix<T> left, Matrix<T> right, int64_t depth, int64_t width, T* out) const {
    if (!mask_) return multiply_rows(left, right, count_, depth, width, out);
    const Buffer<T> product(count_ * width);
    multiply_rows(left, right, count_, depth, width, product.data());
    parallel_for(rows_, width / 4, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        if (mask_[row]) std::copy_n(&product[places_[row] * width], width, out + row * width);
        else std::fill_n(out + row * width, width, T{0});
      }
    });
  }

 private:
  const uint8_t* mask_;
  int64_t rows_, count_;
  Buffer<int64_t> places_;
};

// out = a.T @ b. When out is small and the rows are many, each thread takes rows, so that they are read only once.
template <class T>
void sum_outer_products(const T* a, const T* b, int64_t rows, int64_t a_width, int64_t b_width, T* out) {
  const auto sum = [&](int64_t first, int64_t count, T* to) {
    sum_tiles(TiledSum<T>{Matrix<T>{a + first * a_width, a_width}.transposed(),
                          {b + first * b_width, b_width},
                          a_width,
                          count,
                          b_width,
                          to,
                          b_width});
  };
  constexpr int64_t kRun = 512;
  const int64_t size = a_width * b_width, runs = ceil_div(rows, kRun);
  if (runs < 8 || size > 128 * 128) return sum(0, rows, out);
  const Buffer<T> parts(runs * size);
  parallel_for(runs, kRun * size / 32, [&](int64_t begin, int64_t end) {
    for (int64_t run = begin; run < end; ++run) sum(run * kRun, std::min(kRun, rows - run * kRun), &parts[run * size]);
  });
  sum_over_rows(runs, size, out, [&](int64_t run, T* sums) { add_scaled(sums, T{1}, &parts[run * size], size); });
}

int64_t count_rows(const Array& x) {
  int64_t rows = 1;
  for (int axis = 0; axis + 1 < x.rank; ++axis) rows *= x.shape[axis];
  return rows;
}

// `result` is the output or its gradient.
bool rows_fit(const Array& x, const Array& weight, const Array& mask, const Array& result) {
  const auto has_rows = [&](const Array& array) { return std::equal(x.shape, x.shape + x.rank - 1, array.shape); };
  return x.rank > 0 && result.rank == x.rank && has_rows(result) &&
         weight.is({result.shape[x.rank - 1], x.shape[x.rank - 1]}) &&
         (!mask || (mask.rank == x.rank - 1 && has_rows(mask)));
}

}  // namespace

template <>
void project_rows<kIsa>(Array x, Array weight, Array mask, Array out) {
  require(rows_fit(x, weight, mask, out));
  with_float_type(x, [&]<class T>(T) {
    const int64_t outputs = weight.shape[0], inputs = weight.shape[1];
    const RealRows<T> real(mask.as<uint8_t>(), count_rows(x));
    Buffer<T> copy;
    real.multiply({real.read(x.as<T>(), inputs, copy), inputs}, Matrix<T>{weight.as<T>(), inputs}.transposed(), inputs,
                  outputs, out.as<T>());
  });
}

template <>
void project_rows_backward<kIsa>(Array grad, Array x, Array weight, Array mask, bool, bool, Array grad_x,
                                 Array grad_weight) {
  require(rows_fit(x, weight, mask, grad));
  with_float_type(x, [&]<class T>(T) {
    const int64_t outputs = weight.shape[0], inputs = weight.shape[1];
    const RealRows<T> real(mask.as<uint8_t>(), count_rows(x));
    Buffer<T> grad_copy, x_copy;
    const Matrix<T> g{real.read(grad.as<T>(), outputs, grad_copy), outputs};
    if (grad_x) real.multiply(g, {weight.as<T>(), inputs}, outputs, inputs, grad_x.as<T>());
    if (!grad_weight) return;
    sum_outer_products(g.data, real.read(x.as<T>(), inputs, x_copy), real.count(), outputs, inputs,
                       grad_weight.as<T>());
  });
}

}  // namespace pgn
