// Lets bound functions take torch tensors as Array. It goes through DLPack, so nothing links torch.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>

#include "common/array.h"
#include "bindings/dlpack.h"

namespace pgn {

namespace py = pybind11;

class TensorReader {
 public:
  // Each module calls this while it loads, so that no two threads race to build the reader.
  static const TensorReader& get() {
    static const TensorReader reader;
    return reader;
  }

  void read(py::handle tensor, Array& array) const {
    if (tensor.is_none()) return;
    const int64_t* strides = describe(tensor, array);
    int64_t expected = 1;
    for (int axis = array.rank - 1; array && axis >= 0; expected *= array.shape[axis--])
      if (array.shape[axis] > 1 && strides[axis] != expected)
        throw std::logic_error("a kernel was given a tensor that is not contiguous");
  }

  void read(py::handle tensor, StridedArray& array) const {
    if (tensor.is_none()) return;
    const int64_t* strides = describe(tensor, array);
    std::copy_n(strides, array.rank, array.stride);
  }

 private:
  TensorReader() {
    const py::capsule capsule = py::module_::import("torch").attr("Tensor").attr("__dlpack_c_exchange_api__");
    exchange_ = capsule.get_pointer<const dlpack::Exchange>();
    while (exchange_ && exchange_->major_version != 1) exchange_ = exchange_->older;
    if (!exchange_ || !exchange_->describe) throw py::import_error("this torch does not offer version 1 of DLPack");
  }

  static DType dtype_of(const dlpack::Tensor& tensor) {
    using namespace dlpack;
    struct Entry {
      Kind kind;
      int bits;
    };
    // In DType's order.
    constexpr Entry kTypes[] = {{kBoolean, 8}, {kUnsigned, 8},    {kInt, 32},   {kInt, 64},
                                {kFloat, 16},  {kBrainFloat, 16}, {kFloat, 32}, {kFloat, 64}};
    for (const Entry& entry : kTypes)
      if (entry.kind == tensor.kind && entry.bits == tensor.bits) return DType(&entry - kTypes);
    throw std::logic_error("a kernel was given a tensor of an unknown dtype");
  }

  // Returns the strides.
  const int64_t* describe(py::handle object, Array& array) const {
    dlpack::Tensor tensor;
    if (exchange_->describe(object.ptr(), &tensor)) {
      PyErr_Clear();
      reject_absent_values();
    }
    if (tensor.rank > Array::kMaxRank) throw std::logic_error("a kernel was given too many dimensions");
    array.rank = tensor.rank;
    array.dtype = dtype_of(tensor);
    double elements = 1, extent = 1;
    for (int axis = 0; axis < array.rank; ++axis) {
      array.shape[axis] = tensor.shape[axis];
      elements *= array.shape[axis], extent *= std::max<int64_t>(array.shape[axis], 1);
    }
    // An expanded or empty tensor can claim sizes that would overflow a kernel's arithmetic.
    if (extent > 0x1p40) throw std::invalid_argument("a tensor's sizes, leaving out any 0, may multiply to 2^40");
    if (elements == 0) return tensor.strides;
    // torch negates `z.conj().imag` lazily, and only with one element is that contiguous and so never copied.
    if (!tensor.data || (elements == 1 && is_negated(object))) reject_absent_values();
    array.data = tensor.data + tensor.byte_offset;
    return tensor.strides;
  }

  bool is_negated(py::handle tensor) const {
    const auto answer = py::reinterpret_steal<py::object>(PyObject_CallMethodNoArgs(tensor.ptr(), is_neg_));
    if (!answer) throw py::error_already_set();
    return answer.is(py::handle(Py_True));
  }

  [[noreturn]] static void reject_absent_values() {
    throw std::runtime_error("a tensor's values are not in its memory: it is a meta or fake one, or has been freed");
  }

  const dlpack::Exchange* exchange_;
  PyObject* is_neg_ = PyUnicode_InternFromString("is_neg");
};

}  // namespace pgn

namespace pybind11::detail {

template <class View>
struct type_caster<View, std::enable_if_t<std::is_base_of_v<pgn::Array, View>>> {
  PYBIND11_TYPE_CASTER(View, const_name("torch.Tensor | None"));
  bool load(handle tensor, bool) {
    pgn::TensorReader::get().read(tensor, value);
    return true;
  }
};

}  // namespace pybind11::detail
