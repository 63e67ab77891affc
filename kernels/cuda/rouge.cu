// Chooses the ROUGE kernel for a shape. Only the host's sizes decide, so nothing waits for the device.
//
//     precision = hits / prediction's units,   recall = hits / target's units,   F1 = 2 hits / (sum of both units)
//
// A text's units are its n-grams for ROUGE-N, and its tokens for ROUGE-L.
#include "rouge_block.cuh"
#include "rouge_index.cuh"
#include "rouge_lcs.cuh"
#include "rouge_short.cuh"

namespace pgn::cuda {
namespace {

template <class T>
void score(const Array& target_ids, const Array& prediction_ids, std::optional<int64_t> pad_id, Metric metric,
           T* results) {
  constexpr int kStaticSharedBytes = 1024;
  constexpr int64_t kIdsWorthAnIndex = 1 << 14;  // for each multiprocessor: its extra launches take as long as these
  if (!results) return;
  const PaddedRows targets(target_ids, pad_id), predictions(prediction_ids, pad_id);
  const int64_t batch = target_ids.shape[0];
  const Pairing pairing{batch, int(targets.count / batch), int(predictions.count / batch), metric};
  const Device& device = current_device();
  const int64_t width = std::max({targets.width, predictions.width, kWarp});
  const bool pair_by_pair =
      pairing.aligned() || pairing.pairs() <= kIdsWorthAnIndex * device.multiprocessors / (2 * width);

  if (pair_by_pair && width <= kWidestShortText) return score_short(targets, predictions, pairing, results);
  if constexpr (std::is_same_v<T, float>)
    if (metric.kind == Metric::lcs) return score_in_tiles(targets, predictions, results);
  if (pair_by_pair && block_shared_bytes(targets, predictions) <= device.shared_bytes - kStaticSharedBytes)
    return score_in_blocks(targets, predictions, pairing, results);
  score_with_index(targets, predictions, pairing, results);
}

}  // namespace

void rouge_ngrams(Array targets, Array predictions, std::optional<int64_t> pad_id, int64_t n, Array scores) {
  score(targets, predictions, pad_id, {Metric::ngrams, n}, scores.as<float>());
}

void rouge_lcs(Array targets, Array predictions, std::optional<int64_t> pad_id, Array scores) {
  score(targets, predictions, pad_id, {Metric::lcs}, scores.as<float>());
}

void rouge_shared(Array a, Array b, std::optional<int64_t> pad_id, Array counts) {
  score(a, b, pad_id, {Metric::distinct_tokens}, counts.as<int64_t>());
}

}  // namespace pgn::cuda
