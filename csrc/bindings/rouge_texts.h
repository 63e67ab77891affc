// Turns Python's texts and lists of tokens into what csrc/rouge reads. Everything here needs the GIL.
#pragma once

#include <forward_list>

#include "bindings/core.h"
#include "rouge/alphabet.h"
#include "rouge/scorer.h"

namespace pgn {

// An argument that is one text, or a list of them.
class TextArgument {
 public:
  static TextArgument one(py::handle text, const char* name) {
    return {py::reinterpret_borrow<py::object>(text), name, /*is_list=*/false};
  }

  // Held as a tuple, so that no other thread can free a text while it is being read.
  static TextArgument list(py::handle texts, const char* name) {
    if (PyUnicode_Check(texts.ptr()) || PyBytes_Check(texts.ptr()))
      throw py::type_error(std::string(name) + " must be a list of texts, not one text");
    return {py::tuple(py::reinterpret_borrow<py::object>(texts)), name, /*is_list=*/true};
  }

  int64_t size() const { return is_list_ ? PyTuple_GET_SIZE(held_.ptr()) : 1; }
  PyObject* operator[](int64_t index) const { return is_list_ ? PyTuple_GET_ITEM(held_.ptr(), index) : held_.ptr(); }
  std::string name_of(int64_t index) const { return is_list_ ? name_ + ("[" + std::to_string(index) + "]") : name_; }

 private:
  TextArgument(py::object held, const char* name, bool is_list)
      : held_(std::move(held)), name_(name), is_list_(is_list) {}

  py::object held_;
  const char* name_;
  bool is_list_;
};

using TextArguments = std::initializer_list<const TextArgument*>;

// ASCII is read in place, so the arguments must outlive this.
class PythonTexts : public RawTexts {
 public:
  PythonTexts(TextArguments arguments, Alphabet& alphabet) {
    size_t count = 0;
    for (const TextArgument* argument : arguments) count += argument->size();
    views.reserve(count);
    for (const TextArgument* argument : arguments) {
      for (int64_t index = 0; index < argument->size(); ++index) {
        views.push_back(view(*argument, index, alphabet));
        bytes += views.back().size();
      }
    }
  }

 private:
  std::string_view view(const TextArgument& argument, int64_t index, Alphabet& alphabet) {
    PyObject* text = argument[index];
    if (PyBytes_Check(text)) {
      const auto decoded = py::reinterpret_steal<py::object>(PyUnicode_FromEncodedObject(text, "utf-8", "strict"));
      if (decoded) return rewrite(decoded.ptr(), alphabet);
      py::raise_from(PyExc_ValueError, (argument.name_of(index) + " is bytes that are not UTF-8").c_str());
      throw py::error_already_set();
    }
    if (!PyUnicode_Check(text))
      throw py::type_error(argument.name_of(index) + " must be text, got " + Py_TYPE(text)->tp_name);
    const size_t length = PyUnicode_GetLength(text);  // which also readies a legacy string for the macros
    if (!PyUnicode_IS_ASCII(text)) return rewrite(text, alphabet);
    return {static_cast<const char*>(PyUnicode_DATA(text)), length};
  }

  std::string_view rewrite(PyObject* text, Alphabet& alphabet) {
    const size_t length = PyUnicode_GET_LENGTH(text);
    switch (PyUnicode_KIND(text)) {
      case PyUnicode_1BYTE_KIND:
        return rewritten_.emplace_front(alphabet.rewrite(PyUnicode_1BYTE_DATA(text), length));
      case PyUnicode_2BYTE_KIND:
        return rewritten_.emplace_front(alphabet.rewrite(PyUnicode_2BYTE_DATA(text), length));
      default:
        return rewritten_.emplace_front(alphabet.rewrite(PyUnicode_4BYTE_DATA(text), length));
    }
  }

  std::forward_list<std::string> rewritten_;
};

// Each text is a list of sentences, and each sentence a list of hashable tokens.
inline Corpus read_token_lists(TextArguments arguments) {
  Corpus corpus;
  const py::dict seen;
  for (const TextArgument* argument : arguments) {
    for (int64_t index = 0; index < argument->size(); ++index) {
      for (const py::handle sentence : py::handle((*argument)[index])) {
        for (const py::handle token : sentence) {
          // The first of equal tokens stays alive in the dict, so its address can stand for them all.
          const PyObject* first = PyDict_SetDefault(seen.ptr(), token.ptr(), token.ptr());
          if (!first) throw py::error_already_set();
          corpus.tokens.push_back(reinterpret_cast<intptr_t>(first));
        }
        corpus.end_sentence();
      }
      corpus.end_text();
    }
  }
  return corpus;
}

}  // namespace pgn
