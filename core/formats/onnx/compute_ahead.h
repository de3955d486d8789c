// Computes load-stage values on a second thread, while the first writes those before them.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "core/ir/load_stage.h"

namespace graphkiln::onnx {

class ComputeAhead {
 public:
  // `graph` outlives it, and does not change.
  ComputeAhead(const Graph& graph, std::vector<ValueId> values);

  // The next of those values. After an error there is none.
  StatusOr<Tensor> Next();

 private:
  void Compute(const Graph& graph, const std::vector<ValueId>& values, const std::stop_token& stop);

  std::mutex mutex_;  // Guards the next two.
  std::deque<StatusOr<Tensor>> ready_;
  size_t ready_bytes_ = 0;
  std::condition_variable_any changed_;
  std::jthread thread_;
};

}  // namespace graphkiln::onnx
