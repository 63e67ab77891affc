// The ROUGE ops' kernels, and the compiled half of RougeScorer.
#include "rouge/rouge.h"

#include <pybind11/numpy.h>

#include "bindings/core.h"
#include "rouge/reader.h"
#include "common/parallel.h"

namespace pgn {
namespace {

struct RougeTypes {
  // `types` is read on every call, because users of rouge-score may change a scorer's list.
  explicit RougeTypes(py::handle types) : names(py::reinterpret_borrow<py::object>(types)) {
    metrics.reserve(names.size());
    for (const py::handle name : names) {
      metrics.push_back(parse(name));
      by_line |= metrics.back().kind == Metric::summary_lcs;
    }
  }

  static Metric parse(py::handle object) {
    const auto name = PyUnicode_Check(object.ptr()) ? object.cast<std::string_view>() : "";
    if (name == "rougeL") return {Metric::lcs};
    if (name == "rougeLsum") return {Metric::summary_lcs};
    if (name == "rouge0") throw py::value_error("rougen requires positive n: rouge0");
    if (name.size() == 6 && name.starts_with("rouge") && name[5] >= '1' && name[5] <= '9')
      return {Metric::ngrams, name[5] - '0'};
    throw py::value_error("Invalid rouge type: " + std::string(py::str(object)));
  }

  py::tuple names;
  std::vector<Metric> metrics;
  bool by_line = false;
};

// Some texts of a call, and the argument that they came in.
struct Group {
  std::span<PyObject* const> texts;
  const char* name;

  Group(PyObject* const& text, const char* name) : texts(&text, 1), name(name) {}
  Group(const py::tuple& tuple, const char* name)
      : texts(PySequence_Fast_ITEMS(tuple.ptr()), tuple.size()), name(name) {}
};

// A tuple, so that no other thread can free a text while it is being read.
py::tuple hold(py::handle texts, const char* name) {
  if (PyUnicode_Check(texts.ptr()) || PyBytes_Check(texts.ptr()))
    throw py::type_error(std::string(name) + " must be a list of texts, not one text");
  return py::reinterpret_borrow<py::object>(texts);
}

void score_pair(const Text& target, const Text& prediction, const RougeTypes& types, RougeScratch& scratch,
                std::span<const Array> results, int64_t pair) {
  for (size_t type = 0; type < types.metrics.size(); ++type) {
    const Metric metric = types.metrics[type];
    const int hits = PGN_FOR_THIS_CPU(count_hits)(target, prediction, metric, scratch);
    with_float_type(results[type], [&]<class T>(T) {
      write_result(results[type].as<T>(), pair, hits, metric.units(target.length()), metric.units(prediction.length()));
    });
  }
}

struct Memory {
  Vocabulary vocabulary;
  Corpus corpus;
  RougeScratch scratch;
};

// Allocating would take longer than scoring, so each thread keeps its memory, unless the texts are huge.
template <class Body>
void with_memory(size_t text_bytes, Body&& body) {
  constexpr size_t kMostBytesKept = 1 << 21;
  thread_local Memory kept;
  const auto fresh = text_bytes > kMostBytesKept ? std::make_unique<Memory>() : nullptr;
  body(fresh ? *fresh : kept);
}

void split_and_score(std::string_view target, std::string_view prediction, const RougeTypes& types,
                     std::span<const Array> results, int64_t pair) {
  const size_t bytes = target.size() + prediction.size();
  with_memory(bytes, [&](Memory& memory) {
    auto& [vocabulary, corpus, scratch] = memory;
    vocabulary.reset(bytes / 32);
    corpus.clear();
    corpus.add(target, types.by_line, vocabulary);
    corpus.add(prediction, types.by_line, vocabulary);
    score_pair(corpus[0], corpus[1], types, scratch, results, pair);
  });
}

// Without an alphabet, a text is a list of sentences, and a sentence a list of hashable tokens.
class TextScorer {
 public:
  TextScorer(py::type score_type, py::object describe_character, bool stem)
      : score_type_(std::move(score_type)), stems_(stem ? std::make_unique<Stems>() : nullptr) {
    if (!describe_character.is_none()) alphabet_ = std::make_unique<Alphabet>(std::move(describe_character));
  }

  // For each type, the scores of the first target with the best F1.
  py::dict score_multi(py::handle rouge_types, py::handle target_list, py::handle prediction) {
    const py::tuple targets = hold(target_list, "targets");
    if (targets.empty()) throw py::value_error("targets must hold at least one text");
    return best_scores(rouge_types, {targets, "each of targets"}, prediction);
  }

  py::dict score(py::handle rouge_types, py::handle target, py::handle prediction) {
    return best_scores(rouge_types, {target.ptr(), "target"}, prediction);
  }

  py::dict score_batch(py::handle rouge_types, py::handle target_list, py::handle prediction_list, bool doubles) {
    const RougeTypes types(rouge_types);
    const py::tuple targets = hold(target_list, "targets"), predictions = hold(prediction_list, "predictions");
    if (targets.size() != predictions.size())
      throw py::value_error("targets has " + std::to_string(targets.size()) + " texts, but predictions has " +
                            std::to_string(predictions.size()));
    std::vector<Array> results;
    py::dict scores = allocate(types, {py::ssize_t(targets.size()), 3}, doubles, results);
    score_aligned(types, {targets, "each of targets"}, {predictions, "each of predictions"}, results);
    return scores;
  }

  py::dict score_matrix(py::handle rouge_types, py::handle target_list, py::handle prediction_list, bool doubles) {
    const RougeTypes types(rouge_types);
    const py::tuple targets = hold(target_list, "targets"), predictions = hold(prediction_list, "predictions");
    const Corpus corpus = read({{targets, "each of targets"}, {predictions, "each of predictions"}}, types.by_line);
    const size_t rows = targets.size(), columns = predictions.size();
    std::vector<Array> results;
    py::dict scores = allocate(types, {py::ssize_t(rows), py::ssize_t(columns), 3}, doubles, results);

    const KernelScope scope;
    std::vector<Text> texts(rows + columns);
    for (size_t index = 0; index < texts.size(); ++index) texts[index] = corpus[index];
    for (size_t type = 0; type < results.size(); ++type)
      PGN_FOR_THIS_CPU(score_all_pairs)(std::span(texts).first(rows), std::span(texts).last(columns),
                                        types.metrics[type], results[type]);
    return scores;
  }

  // All the texts' ids end to end, counting from 1, and each text's length.
  py::tuple encode(py::handle text_list) {
    const py::tuple texts = hold(text_list, "texts");
    const Corpus corpus = read({{texts, "each text"}}, false);
    py::array_t<int64_t> ids(corpus.tokens.size()), lengths(texts.size());
    PairTable table;
    std::ranges::transform(corpus.tokens, ids.mutable_data(), [&](int64_t token) { return table.add({token, 0}); });
    for (size_t index = 0; index < texts.size(); ++index) lengths.mutable_data()[index] = corpus[index].length();
    return py::make_tuple(from_numpy_(ids), from_numpy_(lengths));
  }

 private:
  static constexpr int kBytesPerToken = 5, kCyclesPerByte = 3;
  static constexpr size_t kBytesWorthTheGil = 2048;  // with less, releasing it would be a good part of the call

  py::dict best_scores(py::handle rouge_types, Group targets, py::handle prediction) {
    const RougeTypes types(rouge_types);
    const size_t count = targets.texts.size();
    std::vector<std::array<double, 3>> values(types.metrics.size() * count);
    std::vector<Array> results(types.metrics.size(), Array{.dtype = DType::float64});
    for (size_t type = 0; type < results.size(); ++type) results[type].data = &values[type * count];
    score_aligned(types, targets, {prediction.ptr(), "prediction"}, results);
    py::dict scores;
    for (size_t type = 0; type < results.size(); ++type) {
      const auto own = std::span(values).subspan(type * count, count);
      scores[types.names[type]] = make_score(*std::ranges::max_element(own, {}, [](auto& score) { return score[2]; }));
    }
    return scores;
  }

  // Skips the named tuple's constructor, which is Python and would take longer than the scoring.
  py::object make_score(const std::array<double, 3>& values) const {
    auto* type = reinterpret_cast<PyTypeObject*>(score_type_.ptr());
    auto score = py::reinterpret_steal<py::object>(type->tp_alloc(type, 3));
    if (!score) throw py::error_already_set();
    for (int field = 0; field < 3; ++field)
      PyTuple_SET_ITEM(score.ptr(), field, py::float_(values[field]).release().ptr());
    return score;
  }

  // Through NumPy, which is quicker at it than torch.empty.
  py::dict allocate(const RougeTypes& types, const std::vector<py::ssize_t>& shape, bool doubles,
                    std::vector<Array>& results) const {
    py::dict scores;
    results.reserve(types.metrics.size());
    for (const py::handle name : types.names) {
      if (!scores.contains(name)) {
        py::array array(doubles ? py::dtype::of<double>() : py::dtype::of<float>(), shape);
        results.push_back({.data = array.mutable_data(), .dtype = doubles ? DType::float64 : DType::float32});
        const auto tensor = py::reinterpret_steal<py::object>(PyObject_CallOneArg(from_numpy_.ptr(), array.ptr()));
        if (!tensor) throw py::error_already_set();
        scores[name] = tensor;
      } else {
        results.push_back(results[types.names.attr("index")(name).cast<size_t>()]);
      }
    }
    return scores;
  }

  RawTexts raw_texts(std::initializer_list<Group> groups) {
    RawTexts raw;
    raw.views.reserve(groups.size() * groups.begin()->texts.size());
    for (const Group& group : groups)
      for (PyObject* text : group.texts) raw.add(text, group.name, *alphabet_);
    return raw;
  }

  static Corpus read_tokens(std::initializer_list<Group> groups) {
    Corpus corpus;
    const py::dict ids;
    for (const Group& group : groups) {
      for (const py::handle text : group.texts) {
        for (const py::handle sentence : text) {
          for (const py::handle token : sentence) {
            // The first of equal tokens stays alive in the dict, so its address can stand for them all.
            const PyObject* first = PyDict_SetDefault(ids.ptr(), token.ptr(), token.ptr());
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

  Corpus read(std::initializer_list<Group> groups, bool by_line) {
    if (!alphabet_) return read_tokens(groups);
    const RawTexts raw = raw_texts(groups);
    Corpus corpus;
    corpus.reserve(raw.views.size(), raw.bytes / kBytesPerToken);
    if (!stems_) {
      Vocabulary vocabulary;
      vocabulary.reset(raw.bytes / 64);
      for (const auto text : raw.views) corpus.add(text, by_line, vocabulary);
    } else {
      if (stems_->full()) *stems_ = Stems();
      for (const auto text : raw.views) corpus.add(text, by_line, stems_->vocabulary);
      stems_->replace(corpus.tokens);
    }
    return corpus;
  }

  static int64_t pair_cost(const RougeTypes& types, int64_t length) {
    int64_t cost = 0;
    for (const Metric metric : types.metrics) cost += rouge_cost(metric, length, length);
    return cost;
  }

  // One prediction may serve all the targets.
  void score_aligned(const RougeTypes& types, Group targets, Group predictions, std::span<const Array> results) {
    const int64_t pairs = targets.texts.size();
    if (!pairs) return;
    const bool shared = predictions.texts.size() != targets.texts.size();
    if (!alphabet_ || stems_ || shared) {
      const Corpus corpus = read({targets, predictions}, types.by_line);
      const size_t tokens = corpus.tokens.size() + (shared ? (pairs - 1) * corpus[pairs].tokens.size() : 0);
      const auto score_range = [&](int64_t begin, int64_t end) {
        with_memory(corpus.tokens.size() * kBytesPerToken, [&](Memory& memory) {
          for (int64_t pair = begin; pair < end; ++pair)
            score_pair(corpus[pair], corpus[pairs + (shared ? 0 : pair)], types, memory.scratch, results, pair);
        });
      };
      if (tokens * kBytesPerToken < kBytesWorthTheGil) return score_range(0, pairs);
      const KernelScope scope;
      return parallel_for(pairs, pair_cost(types, tokens / (2 * pairs)), score_range);
    }

    // Nothing here needs Python, so each thread splits its own pairs and scores them while they are in its cache.
    const RawTexts raw = raw_texts({targets, predictions});
    const auto score_range = [&](int64_t begin, int64_t end) {
      for (int64_t pair = begin; pair < end; ++pair)
        split_and_score(raw.views[pair], raw.views[pairs + pair], types, results, pair);
    };
    if (raw.bytes < kBytesWorthTheGil) return score_range(0, pairs);
    const KernelScope scope;
    const int64_t bytes = raw.bytes / pairs;
    parallel_for(pairs, kCyclesPerByte * bytes + pair_cost(types, bytes / (2 * kBytesPerToken)), score_range);
  }

  py::object score_type_;
  py::object from_numpy_ = py::module_::import("torch").attr("from_numpy");
  std::unique_ptr<Alphabet> alphabet_;
  std::unique_ptr<Stems> stems_;
};

}  // namespace

void bind_rouge(py::module_& module) {
  PGN_BIND_KERNEL(module, rouge_ngrams);
  PGN_BIND_KERNEL(module, rouge_lcs);
  PGN_BIND_KERNEL(module, rouge_shared);
  module.attr("max_rouge_tokens") = kMaxRougeTokens;
  module.attr("max_lcs_cells") = kMaxLcsCells;

  py::enum_<Alphabet::Role>(module, "CharacterRole")
      .value("separator", Alphabet::separator)
      .value("letter", Alphabet::letter)
      .value("mark", Alphabet::mark)
      .value("word", Alphabet::word);
  py::class_<TextScorer>(module, "TextScorer")
      .def(py::init<py::type, py::object, bool>())
      .def("score", &TextScorer::score)
      .def("score_multi", &TextScorer::score_multi)
      .def("score_batch", &TextScorer::score_batch)
      .def("score_matrix", &TextScorer::score_matrix)
      .def("encode", &TextScorer::encode);
}

}  // namespace pgn
