// Finds each row's real positions and checks its labels, so that the other CRF kernels can trust both.
//
//     positions[row] = the t, in order, where mask[row][t] is on and tags[row][t] is not ignore_index
#include <vector>

#include "crf.cuh"

namespace pgn::crf {
namespace {

constexpr int kRowsPerBlock = 4;
// In place of a count. A bad tag at position p is kFirstBadTag - p.
constexpr int64_t kEmptyRow = -1, kFirstBadTag = -2;

// A warp takes a row.
__global__ void find_steps_kernel(Labels labels, Steps steps, bool needs_a_step, bool reports) {
  const int lane = threadIdx.x % kWarp;
  for (int64_t row = int64_t(blockIdx.x) * kRowsPerBlock + threadIdx.x / kWarp; row < labels.batch;
       row += int64_t(gridDim.x) * kRowsPerBlock) {
    int64_t count = 0, bad_position = -1;
    bool any_on = false;
    for (int64_t first = 0; first < labels.length; first += kWarp) {
      const int64_t position = first + lane;
      const bool on = position < labels.length && labels.is_on(row, position);
      const bool real = on && labels.is_real(row, position);
      const int64_t tag = real && steps.gold ? labels.gold(row, position) : 0;
      const unsigned reals = __ballot_sync(kAllLanes, real), bad = __ballot_sync(kAllLanes, !labels.is_tag(tag));
      if (real) {
        const int64_t at = row * labels.length + count + __popc(reals & ((1u << lane) - 1));
        steps.positions[at] = position;
        if (steps.gold) steps.gold[at] = labels.is_tag(tag) ? int(tag) : 0;
      }
      if (bad && bad_position < 0) bad_position = first + __ffs(bad) - 1;
      count += __popc(reals);
      any_on |= on;
    }
    const bool empty = !__any_sync(kAllLanes, any_on) && needs_a_step;
    if (lane != 0) continue;
    PGN_DEVICE_CHECK(reports || !empty, "mask must have a position on in every sequence");
    PGN_DEVICE_CHECK(reports || bad_position < 0, "tags must be in [0, number of tags) at real positions");
    steps.counts[row] = empty ? kEmptyRow : bad_position >= 0 ? kFirstBadTag - bad_position : count;
  }
}

bool is_capturing() {
  cudaStreamCaptureStatus status;
  cuda::check(cudaStreamIsCapturing(cuda::current_stream(), &status));
  return status != cudaStreamCaptureStatusNone;
}

std::vector<int64_t> read_back(const int64_t* values, int64_t count) {
  std::vector<int64_t> copy(count);
  cuda::check(
      cudaMemcpyAsync(copy.data(), values, count * sizeof(int64_t), cudaMemcpyDeviceToHost, cuda::current_stream()));
  cuda::check(cudaStreamSynchronize(cuda::current_stream()));
  return copy;
}

}  // namespace

Steps find_steps(const Labels& labels, bool validate) {
  const int64_t size = labels.batch * labels.length;
  const Steps steps{workspace<int64_t>(labels.batch), workspace<int64_t>(size),
                    labels.gold.data ? workspace<int>(size) : nullptr};
  const bool can_be_wrong = labels.mask.data || labels.gold.data || labels.length == 0;
  const bool reports = validate && can_be_wrong && labels.batch > 0 && !is_capturing();
  cuda::launch(find_steps_kernel, (labels.batch + kRowsPerBlock - 1) / kRowsPerBlock, kRowsPerBlock * kWarp, 0, labels,
               steps, validate, reports);
  if (!reports) return steps;

  const std::vector<int64_t> verdicts = read_back(steps.counts, labels.batch);
  for (int64_t row = 0; row < labels.batch; ++row)
    if (verdicts[row] == kEmptyRow) reject_empty_row(row);
  for (int64_t row = 0; row < labels.batch; ++row)
    if (const int64_t position = kFirstBadTag - verdicts[row]; position >= 0)
      reject_tag(row, position, read_back(&labels.gold(row, position), 1)[0], labels.tags);
  return steps;
}

}  // namespace pgn::crf

// Every file is compiled for the same architectures, so one kernel answers for all.
void pgn::cuda::load_kernels() {
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, crf::find_steps_kernel));
}
