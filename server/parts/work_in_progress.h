// What each thread is working on, kept where a signal handler can read it.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <string_view>
#include <vector>

namespace graphkiln {

// Thread-safe, and free of locks.
class WorkInProgress {
  struct Slot {
    std::atomic<bool> is_taken = false;
    std::atomic<size_t> length = 0;  // Set once the text is there.
    std::array<char, 240> text{};
  };

 public:
  // Lists the text for as long as it lives.
  class Entry {
   public:
    Entry(WorkInProgress& work, std::string_view text) {
      const auto free =
          std::ranges::find_if(work.slots_, [](Slot& slot) { return !slot.is_taken.exchange(true); });
      if (free == work.slots_.end()) return;
      slot_ = &*free;
      slot_->length = text.copy(slot_->text.data(), slot_->text.size());
    }
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry() {
      if (slot_ == nullptr) return;
      slot_->length = 0;
      slot_->is_taken = false;
    }

   private:
    Slot* slot_ = nullptr;
  };

  explicit WorkInProgress(size_t threads) : slots_(threads) {}

  // For a process that is dying: other threads go on meanwhile, and may change a text as it is read.
  void ForEach(const auto& visit) const {
    for (const Slot& slot : slots_) {
      if (const size_t length = slot.length; length > 0) visit(std::string_view(slot.text.data(), length));
    }
  }

 private:
  std::vector<Slot> slots_;
};

}  // namespace graphkiln
