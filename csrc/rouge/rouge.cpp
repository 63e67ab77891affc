// ROUGE over batches of pairs, and over all pairs of two sets. With a pair's hits as pair.cpp defines them:
//   precision = hits / the prediction's n-grams,  recall = hits / the target's,  F1 = 2PR / (P + R)
#include "rouge/rouge.h"

#include <numeric>
#include <utility>

#include "common/parallel.h"

namespace pgn {

template <>
int count_hits<kIsa>(const Text&, const Text&, Metric, RougeScratch&);
template <>
void score_lcs_in_lanes<kIsa>(Texts, Texts, Array);

namespace {

// Lists the predictions that hold each n-gram, so that a target meets only those that it shares one with.
class GramIndex {
 public:
  GramIndex(Texts targets, Texts predictions, Metric metric) : targets_(targets), metric_(metric) {
    // The n-grams that straddle two texts get numbers too, which nothing reads.
    numbers_.assign(all_tokens(predictions), all_tokens(targets), metric.n);
    starts_.assign(numbers_.limit() + 1, 0);
    for (const int number : numbers_.known) ++starts_[number + 1];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    ends_ = starts_;
    postings_ = Buffer<Posting>(numbers_.known.size());
    for (int column = 0; column < int(predictions.size()); ++column) {
      for (const int number : grams(numbers_.known, predictions, column)) {
        int& end = ends_[number];
        if (end > starts_[number] && postings_[end - 1].column == column) ++postings_[end - 1].count;
        else postings_[end++] = {column, 1};
      }
    }
  }

  size_t limit() const { return numbers_.limit(); }

  // `counts` has limit() zeros, before and after.
  void add_hits(int64_t row, int* counts, int* hits) const {
    const auto numbers = grams(numbers_.other, targets_, row);
    for (const int number : numbers) counts[number] = metric_.kind == Metric::ngrams ? counts[number] + 1 : 1;
    for (const int number : numbers) {
      const int count = std::exchange(counts[number], 0), end = count ? ends_[number] : 0;
      for (int at = starts_[number]; at < end; ++at) hits[postings_[at].column] += std::min(count, postings_[at].count);
    }
  }

 private:
  struct Posting {
    int column, count;
  };

  std::span<const int> grams(std::span<const int> numbers, Texts texts, int64_t index) const {
    return part_of(numbers, texts, index, metric_.units(texts[index].length()));
  }

  Texts targets_;
  Metric metric_;
  GramNumbers numbers_;
  std::vector<int> starts_, ends_;
  Buffer<Posting> postings_;
};

template <class T>
void score_with_index(Texts targets, Texts predictions, Metric metric, T* results) {
  const GramIndex index(targets, predictions, metric);
  const int64_t columns = predictions.size();
  const Buffer<int> units(columns);
  for (int64_t column = 0; column < columns; ++column) units[column] = metric.units(predictions[column].length());

  const int64_t row_cost = 3 * columns + 10 * all_tokens(targets).size() / targets.size();
  parallel_for(targets.size(), row_cost, [&](int64_t begin, int64_t end) {
    const Buffer<int> counts(index.limit(), 0), hits(columns);
    for (int64_t row = begin; row < end; ++row) {
      std::fill_n(hits.data(), columns, 0);
      index.add_hits(row, counts.data(), hits.data());
      const int target_units = metric.units(targets[row].length());
      for (int64_t column = 0; column < columns; ++column)
        write_result(results, row * columns + column, hits[column], target_units, units[column]);
    }
  });
}

template <class T>
void score_pair(const Text& target, const Text& prediction, Metric metric, RougeScratch& scratch, T* results,
                int64_t pair) {
  const int hits = count_hits<kIsa>(target, prediction, metric, scratch);
  write_result(results, pair, hits, metric.units(target.length()), metric.units(prediction.length()));
}

template <class T>
void score_sets(Texts targets, Texts predictions, Metric metric, T* results) {
  const int64_t rows = targets.size(), columns = predictions.size();
  if (!rows || !columns) return;
  const int64_t row_tokens = all_tokens(targets).size(), column_tokens = all_tokens(predictions).size();
  const int64_t pair_cost = rouge_cost(metric, row_tokens / rows, column_tokens / columns);
  const bool by_grams = metric.kind == Metric::ngrams || metric.kind == Metric::distinct_tokens;
  const double index_cost = 1000 + 25 * row_tokens + 35 * column_tokens;
  if (by_grams && index_cost < double(rows * columns) * pair_cost)
    return score_with_index(targets, predictions, metric, results);

  parallel_for(rows * columns, pair_cost, [&](int64_t begin, int64_t end) {
    RougeScratch scratch;
    for (int64_t pair = begin; pair < end; ++pair)
      score_pair(targets[pair / columns], predictions[pair % columns], metric, scratch, results, pair);
  });
}

// Reads `count` rows of ids at a time, with the padding dropped.
class Rows {
 public:
  Rows(const Array& ids, int64_t count, std::optional<int64_t> pad_id)
      : ids_(ids.as<int64_t>()),
        width_(ids.shape[ids.rank - 1]),
        pad_id_(pad_id),
        texts_(count),
        kept_(pad_id ? count * width_ : 0) {}

  Texts operator[](int64_t item) {
    const int64_t* row = ids_ + item * int64_t(texts_.size()) * width_;
    int64_t* next = kept_.data();
    for (Text& text : texts_) {
      text.tokens = pad_id_ ? drop_padding({row, size_t(width_)}, *pad_id_, next) : Tokens(row, width_);
      row += width_;
    }
    return texts_;
  }

 private:
  static Tokens drop_padding(Tokens row, int64_t pad_id, int64_t*& next) {
    int64_t* kept = next;
    size_t length = 0;
    for (const int64_t token : row) length += token != pad_id;
    size_t holes = 0;
    for (size_t i = 0; i < length; ++i) holes += (kept[i] = row[i]) == pad_id;
    // Padding is nearly always at the end, where the two vectorised loops above have done it all.
    if (holes)
      for (size_t i = 0, done = 0; done < length; ++i) done += (kept[done] = row[i]) != pad_id;
    next += length;
    return {kept, length};
  }

  const int64_t* ids_;
  int64_t width_;
  std::optional<int64_t> pad_id_;
  std::vector<Text> texts_;
  Buffer<int64_t> kept_;
};

void score_aligned(Array targets, Array predictions, std::optional<int64_t> pad_id, Metric metric, float* scores) {
  const int64_t cost = rouge_cost(metric, targets.shape[1], predictions.shape[1]);
  parallel_for(targets.shape[0], cost, [&](int64_t begin, int64_t end) {
    Rows target(targets, 1, pad_id), prediction(predictions, 1, pad_id);
    RougeScratch scratch;
    for (int64_t item = begin; item < end; ++item)
      score_pair(target[item][0], prediction[item][0], metric, scratch, scores, item);
  });
}

template <class T>
void score_pairwise(Array targets, Array predictions, std::optional<int64_t> pad_id, Metric metric, T* results) {
  if (!results) return;
  const int64_t batch = targets.shape[0], rows = targets.shape[1], columns = predictions.shape[1];
  const int64_t stride = rows * columns * (std::is_integral_v<T> ? 1 : 3);
  const auto score_items = [&](int64_t begin, int64_t end) {
    Rows target(targets, rows, pad_id), prediction(predictions, columns, pad_id);
    for (int64_t item = begin; item < end; ++item)
      score_sets(target[item], prediction[item], metric, results + item * stride);
  };
  // With too few items to go round, the threads share each item's rows instead.
  if (batch < thread_budget()) return score_items(0, batch);
  parallel_for(batch, stride + 15 * (rows * targets.shape[2] + columns * predictions.shape[2]), score_items);
}

bool ids_fit(const Array& targets, const Array& predictions, int rank) {
  return targets.rank == rank && predictions.rank == rank && targets.shape[0] == predictions.shape[0];
}

}  // namespace

template <>
void score_all_pairs<kIsa>(Texts targets, Texts predictions, Metric metric, Array results) {
  const auto is_one_sentence = [](const Text& text) { return text.sentence_lengths.size() <= 1; };
  if (metric.kind == Metric::summary_lcs && std::ranges::all_of(targets, is_one_sentence) &&
      std::ranges::all_of(predictions, is_one_sentence))
    metric.kind = Metric::lcs;
  // With fewer, numbering the tokens takes longer than scoring each pair.
  constexpr size_t kFewestForLanes = 6;
  if (metric.kind == Metric::lcs && std::min(targets.size(), predictions.size()) >= kFewestForLanes)
    return score_lcs_in_lanes<kIsa>(targets, predictions, results);
  with_float_type(results, [&]<class T>(T) { score_sets(targets, predictions, metric, results.as<T>()); });
}

template <>
void rouge_ngrams<kIsa>(Array targets, Array predictions, std::optional<int64_t> pad_id, int64_t n, Array scores) {
  require((ids_fit(targets, predictions, 2) || ids_fit(targets, predictions, 3)) && n > 0);
  const auto score = targets.rank == 2 ? score_aligned : score_pairwise<float>;
  score(targets, predictions, pad_id, {Metric::ngrams, n}, scores.as<float>());
}

template <>
void rouge_lcs<kIsa>(Array targets, Array predictions, std::optional<int64_t> pad_id, Array scores) {
  require(ids_fit(targets, predictions, 2));
  score_aligned(targets, predictions, pad_id, {Metric::lcs}, scores.as<float>());
}

template <>
void rouge_shared<kIsa>(Array a, Array b, std::optional<int64_t> pad_id, Array counts) {
  require(ids_fit(a, b, 3));
  score_pairwise(a, b, pad_id, {Metric::distinct_tokens}, counts.as<int64_t>());
}

}  // namespace pgn
