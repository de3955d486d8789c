// Writes lines to a standard stream without ever waiting for its reader.
#pragma once

#include <memory>
#include <string>

namespace graphkiln {

// A regular file is written at once. For a pipe, a socket or a terminal, lines queue for a thread, and are
// dropped while the queue is full. Thread-safe.
class LineWriter {
 public:
  explicit LineWriter(int descriptor);
  LineWriter(const LineWriter&) = delete;
  LineWriter& operator=(const LineWriter&) = delete;
  ~LineWriter();

  // `line` has its newline. False if it was dropped at once.
  bool Write(std::string line);
  // Waits for the queue to empty, but for no more than a second.
  void Flush();
  // For want of room, or since the write failed.
  size_t dropped() const;

 private:
  struct Queue;
  std::shared_ptr<Queue> queue_;  // Shared with the thread, which cannot be joined while it is blocked.
};

}  // namespace graphkiln
