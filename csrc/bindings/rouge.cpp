// Binds the ROUGE ops' kernels, and the compiled half of RougeScorer.
#include <pybind11/numpy.h>

#include "bindings/rouge_texts.h"
#include "common/parallel.h"

namespace pgn {
namespace {

// Scores with Python's names for them. The types are read on every call, as users of rouge-score may change them.
struct NamedScores : Scores {
  explicit NamedScores(py::handle rouge_types) : names(py::reinterpret_borrow<py::object>(rouge_types)) {
    metrics.reserve(names.size());
    arrays.reserve(names.size());
    for (const py::handle name : names) {
      const py::str spelled(py::reinterpret_borrow<py::object>(name));
      metrics.push_back(metric_named(py::handle(spelled).cast<std::string_view>()));
    }
  }

  py::tuple names;
};

// Releasing the GIL and asking for torch's threads would be a good part of a small call, which runs as it is.
template <class Body>
void run_kernel(bool is_small, Body&& body) {
  std::optional<KernelScope> scope;
  if (is_small) thread_budget() = 1;
  else scope.emplace();
  body();
}

void check_interrupt() {
  const py::gil_scoped_acquire gil;
  const int budget = thread_budget();  // a signal's handler may call another kernel
  if (PyErr_CheckSignals()) throw py::error_already_set();
  thread_budget() = budget;
}

// With None for `describe_character`, texts are as read_token_lists takes them. The GIL guards the alphabet and stems.
class TextScorer {
 public:
  TextScorer(py::type score_type, py::object describe_character, bool stem)
      : score_type_(std::move(score_type)), stems_(stem ? std::make_unique<Stems>() : nullptr) {
    if (describe_character.is_none()) return;
    alphabet_ = std::make_unique<Alphabet>([describe_character](uint32_t code) {
      const auto character = py::reinterpret_steal<py::object>(PyUnicode_FromOrdinal(code));
      return describe_character(character).cast<Alphabet::Description>();
    });
  }

  py::dict score(py::handle rouge_types, py::handle target, py::handle prediction) {
    return best_scores(rouge_types, TextArgument::one(target, "target"), prediction);
  }

  py::dict score_multi(py::handle rouge_types, py::handle target_list, py::handle prediction) {
    const auto targets = TextArgument::list(target_list, "targets");
    if (!targets.size()) throw py::value_error("targets must hold at least one text");
    return best_scores(rouge_types, targets, prediction);
  }

  py::dict score_batch(py::handle rouge_types, py::handle target_list, py::handle prediction_list, bool doubles) {
    NamedScores scores(rouge_types);
    const auto targets = TextArgument::list(target_list, "targets");
    const auto predictions = TextArgument::list(prediction_list, "predictions");
    if (targets.size() != predictions.size())
      throw py::value_error("targets has " + std::to_string(targets.size()) + " texts, but predictions has " +
                            std::to_string(predictions.size()));
    py::dict tensors = allocate(scores, {targets.size(), 3}, doubles);
    score_aligned(targets, predictions, scores);
    return tensors;
  }

  py::dict score_matrix(py::handle rouge_types, py::handle target_list, py::handle prediction_list, bool doubles) {
    NamedScores scores(rouge_types);
    const auto targets = TextArgument::list(target_list, "targets");
    const auto predictions = TextArgument::list(prediction_list, "predictions");
    const Corpus corpus = read({&targets, &predictions}, scores.need_sentences());
    const std::vector<Text> texts = corpus.texts();
    const Texts rows = Texts(texts).first(targets.size()), columns = Texts(texts).last(predictions.size());
    py::dict tensors = allocate(scores, {targets.size(), predictions.size(), 3}, doubles);
    run_kernel(corpus.tokens.size() + rows.size() * columns.size() < kTokensWorthTheGil, [&] {
      for (size_t type = 0; type < scores.metrics.size(); ++type)
        PGN_FOR_THIS_CPU(score_all_pairs)(rows, columns, scores.metrics[type], scores.arrays[type]);
    });
    return tensors;
  }

  std::vector<int64_t> keep_novel(py::handle text_list, py::handle pool_list, double threshold) {
    const auto texts = TextArgument::list(text_list, "texts"), pool = TextArgument::list(pool_list, "pool");
    const Corpus corpus = read({&texts, &pool}, /*by_line=*/false);
    const std::vector<Text> all = corpus.texts();
    const KernelScope scope;
    return PGN_FOR_THIS_CPU(pgn::keep_novel)(Texts(all).first(texts.size()), Texts(all).last(pool.size()), threshold,
                                             check_interrupt);
  }

  // All the texts' ids end to end, and each text's length.
  py::tuple encode(py::handle text_list) {
    const auto texts = TextArgument::list(text_list, "texts");
    const Corpus corpus = read({&texts}, /*by_line=*/false);
    py::array_t<int64_t> ids(corpus.tokens.size()), lengths(corpus.size());
    number_tokens(corpus, ids.mutable_data(), lengths.mutable_data());
    return py::make_tuple(from_numpy_(ids), from_numpy_(lengths));
  }

  std::string spell(py::handle text) {
    require(alphabet_ != nullptr);
    const auto argument = TextArgument::one(text, "text");
    return PGN_FOR_THIS_CPU(spell_tokens)(PythonTexts({&argument}, *alphabet_).views[0], stems_.get());
  }

 private:
  static constexpr size_t kBytesWorthTheGil = 2048, kTokensWorthTheGil = 400;

  Corpus read(TextArguments arguments, bool by_line) {
    if (!alphabet_) return read_token_lists(arguments);
    return PGN_FOR_THIS_CPU(read_texts)(PythonTexts(arguments, *alphabet_), by_line, stems_.get());
  }

  // One prediction may serve all the targets.
  void score_aligned(const TextArgument& targets, const TextArgument& predictions, const Scores& scores) {
    const int64_t pairs = targets.size();
    if (alphabet_ && !stems_ && pairs == predictions.size()) {
      const PythonTexts texts({&targets, &predictions}, *alphabet_);
      run_kernel(texts.bytes < kBytesWorthTheGil, [&] { PGN_FOR_THIS_CPU(split_and_score_pairs)(texts, scores); });
    } else {
      const Corpus corpus = read({&targets, &predictions}, scores.need_sentences());
      run_kernel(corpus.tokens.size() < kTokensWorthTheGil,
                 [&] { PGN_FOR_THIS_CPU(score_pairs)(corpus, pairs, scores); });
    }
  }

  // For each type, the Score of the first target with the best F1.
  py::dict best_scores(py::handle rouge_types, const TextArgument& targets, py::handle prediction) {
    NamedScores scores(rouge_types);
    const size_t count = targets.size(), types = scores.metrics.size();
    std::vector<std::array<double, 3>> values(types * count);
    for (size_t type = 0; type < types; ++type)
      scores.arrays.push_back({.data = &values[type * count], .dtype = DType::float64});
    score_aligned(targets, TextArgument::one(prediction, "prediction"), scores);
    py::dict best;
    for (size_t type = 0; type < types; ++type) {
      const auto own = std::span(values).subspan(type * count, count);
      best[scores.names[type]] = make_score(*std::ranges::max_element(own, {}, [](auto& score) { return score[2]; }));
    }
    return best;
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

  // A tensor for each type, through NumPy, which is quicker at it than torch.empty.
  py::dict allocate(NamedScores& scores, const std::vector<py::ssize_t>& shape, bool doubles) const {
    py::dict tensors;
    for (const py::handle name : scores.names) {
      if (tensors.contains(name)) {
        scores.arrays.push_back(scores.arrays[scores.names.attr("index")(name).cast<size_t>()]);
        continue;
      }
      py::array array(doubles ? py::dtype::of<double>() : py::dtype::of<float>(), shape);
      scores.arrays.push_back({.data = array.mutable_data(), .dtype = doubles ? DType::float64 : DType::float32});
      const auto tensor = py::reinterpret_steal<py::object>(PyObject_CallOneArg(from_numpy_.ptr(), array.ptr()));
      if (!tensor) throw py::error_already_set();
      tensors[name] = tensor;
    }
    return tensors;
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
      .def("keep_novel", &TextScorer::keep_novel)
      .def("encode", &TextScorer::encode)
      .def("spell", &TextScorer::spell);
}

}  // namespace pgn
