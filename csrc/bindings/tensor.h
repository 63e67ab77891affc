// Lets bound functions take torch tensors as Array. It asks the Python object, so nothing links torch.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>

#include "array.h"

namespace pgn {

namespace py = pybind11;

class TensorReader {
 public:
  // Each module calls this while it loads, so that no two threads race to build the reader.
  static const TensorReader& get() {
    static const TensorReader* reader = new TensorReader;  // never freed: it must outlast the interpreter
    return *reader;
  }

  void read(py::handle tensor, Array& array) const {
    if (tensor.is_none()) return;
    if (!call(tensor, is_contiguous_).is(py::handle(Py_True)))
      throw std::logic_error("a kernel was given a tensor that is not contiguous");
    describe(tensor, array);
  }

  void read(py::handle tensor, StridedArray& array) const {
    if (tensor.is_none()) return;
    describe(tensor, array);
    read_sizes(call(tensor, stride_), array.stride);
  }

 private:
  static py::object checked(PyObject* result) {
    if (!result) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(result);
  }
  static py::object name(const char* text) { return checked(PyUnicode_InternFromString(text)); }
  static py::object call(py::handle self, py::handle method) {
    return checked(PyObject_CallMethodNoArgs(self.ptr(), method.ptr()));
  }

  static int read_sizes(py::handle tuple, int64_t* sizes) {
    const auto rank = PyTuple_Size(tuple.ptr());
    if (rank < 0 || rank > Array::kMaxRank) throw std::logic_error("a kernel was given too many dimensions");
    for (int axis = 0; axis < rank; ++axis) sizes[axis] = PyLong_AsLongLong(PyTuple_GET_ITEM(tuple.ptr(), axis));
    return int(rank);
  }

  void describe(py::handle tensor, Array& array) const {
    array.rank = read_sizes(py::getattr(tensor, shape_), array.shape);
    const py::object dtype = py::getattr(tensor, dtype_);
    size_t index = 0;
    while (index < dtypes_.size() && !dtype.is(dtypes_[index])) ++index;
    if (index == dtypes_.size()) throw std::logic_error("a kernel was given a tensor of an unknown dtype");
    array.dtype = DType(index);
    double elements = 1, extent = 1;
    for (int axis = 0; axis < array.rank; ++axis)
      elements *= array.shape[axis], extent *= std::max<int64_t>(array.shape[axis], 1);
    // An expanded or empty tensor can claim sizes that would overflow a kernel's arithmetic.
    if (extent > 0x1p40) throw std::invalid_argument("a tensor's sizes, leaving out any 0, may multiply to 2^40");
    if (elements == 0) return;
    array.data = PyLong_AsVoidPtr(call(tensor, data_ptr_).ptr());
    // torch negates `z.conj().imag` lazily, and only with one element is that contiguous and so never copied.
    if (!array.data || (elements == 1 && call(tensor, is_neg_).is(py::handle(Py_True))))
      throw std::runtime_error("a tensor's values are not in its memory: it is a meta or fake one, or has been freed");
  }

  py::object torch_ = py::module_::import("torch");
  // In DType's order.
  std::array<py::object, 8> dtypes_{torch_.attr("bool"),    torch_.attr("uint8"),   torch_.attr("int32"),
                                    torch_.attr("int64"),   torch_.attr("float16"), torch_.attr("bfloat16"),
                                    torch_.attr("float32"), torch_.attr("float64")};
  py::object shape_ = name("shape"), dtype_ = name("dtype"), stride_ = name("stride");
  py::object data_ptr_ = name("data_ptr"), is_contiguous_ = name("is_contiguous"), is_neg_ = name("is_neg");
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
