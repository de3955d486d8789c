// Lowers an order's peak by finding the best order of the few tasks around it, again and again.
#pragma once

#include "core/plan/effort.h"
#include "core/plan/workload.h"

namespace graphkiln::planning {

class WindowSearch {
 public:
  // The workload and `needs` outlive it.
  WindowSearch(const Workload& workload, const Lists& needs, std::vector<uint32_t> order);

  // Until no window around the peak can be lower, or the peak is at the bound.
  void Lower(int64_t lower_bound, Effort& effort);

  const std::vector<uint32_t>& order() const { return order_; }
  int64_t peak() const { return peak_; }

 private:
  bool LowerWindow(size_t first, size_t end, Effort& effort);
  void Measure(size_t first, size_t end);

  const Workload* workload_;
  const Lists* needs_;
  std::vector<uint32_t> order_;
  std::vector<uint32_t> last_places_;  // By storage: where in the order it is last touched.
  std::vector<int64_t> held_before_;   // By place.
  std::vector<int64_t> heights_;
  int64_t peak_ = 0;
};

}  // namespace graphkiln::planning
