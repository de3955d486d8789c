#include "core/formats/onnx/compute_ahead.h"

namespace graphkiln::onnx {

ComputeAhead::ComputeAhead(const Graph& graph, std::vector<ValueId> values) {
  if (values.empty()) return;
  thread_ = std::jthread([this, &graph, values = std::move(values)](const std::stop_token& stop) {
    Compute(graph, values, stop);
  });
}

void ComputeAhead::Compute(const Graph& graph, const std::vector<ValueId>& values,
                           const std::stop_token& stop) {
  constexpr size_t kLeadBytes = size_t{4} << 20U;
  LoadStage stage(graph);
  for (const ValueId value : values) {
    StatusOr<Tensor> tensor;
    try {
      tensor = stage.Take(value);
    } catch (const std::bad_alloc&) {
      tensor = absl::ResourceExhaustedError("there is no memory left to fold the weights");
    }
    const bool is_last = !tensor.ok();
    std::unique_lock lock(mutex_);
    ready_bytes_ += tensor.ok() ? tensor->bytes.size() : 0;
    ready_.push_back(std::move(tensor));
    changed_.notify_one();
    if (is_last || !changed_.wait(lock, stop, [&] { return ready_bytes_ < kLeadBytes; })) return;
  }
}

StatusOr<Tensor> ComputeAhead::Next() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return !ready_.empty(); });
  StatusOr<Tensor> tensor = std::move(ready_.front());
  ready_.pop_front();
  ready_bytes_ -= tensor.ok() ? tensor->bytes.size() : 0;
  changed_.notify_one();
  return tensor;
}

}  // namespace graphkiln::onnx
