#include "server/line_writer.h"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

namespace graphkiln {
namespace {

constexpr size_t kMostQueuedBytes = size_t{256} << 10U;

bool WriteWhole(int descriptor, std::string_view text) {
  while (!text.empty()) {
    if (const ssize_t written = write(descriptor, text.data(), text.size()); written >= 0) {
      text.remove_prefix(written);
    } else if (errno == EAGAIN) {  // Whoever shares the stream may have made it non-blocking.
      pollfd stream = {.fd = descriptor, .events = POLLOUT};
      poll(&stream, 1, -1);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

}  // namespace

struct LineWriter::Queue {
  void KeepWriting() {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [&] { return is_closed || !lines.empty(); });
      if (lines.empty()) return;
      const std::deque<std::string> batch = std::exchange(lines, {});
      lock.unlock();
      for (const std::string& line : batch) {
        if (!WriteWhole(descriptor, line)) ++dropped;
        bytes -= line.size();
      }
      lock.lock();
      changed.notify_all();
    }
  }

  int descriptor = -1;
  bool is_file = false;
  std::atomic<size_t> dropped = 0;
  std::atomic<size_t> bytes = 0;  // Of the lines that are not written yet.
  std::mutex mutex;               // Guards all below.
  std::condition_variable changed;
  std::deque<std::string> lines;
  bool is_closed = false;
};

LineWriter::LineWriter(int descriptor) : queue_(std::make_shared<Queue>()) {
  struct stat info = {};
  queue_->descriptor = descriptor;
  queue_->is_file = fstat(descriptor, &info) == 0 && S_ISREG(info.st_mode);
  if (!queue_->is_file) std::thread(&Queue::KeepWriting, queue_).detach();
}

LineWriter::~LineWriter() {
  Flush();
  const std::scoped_lock lock(queue_->mutex);
  queue_->is_closed = true;
  queue_->changed.notify_all();
}

bool LineWriter::Write(std::string line) {
  Queue& queue = *queue_;
  const std::scoped_lock lock(queue.mutex);
  if (queue.is_file ? !WriteWhole(queue.descriptor, line) : queue.bytes >= kMostQueuedBytes) {
    ++queue.dropped;
    return false;
  }
  if (queue.is_file) return true;
  queue.bytes += line.size();
  queue.lines.push_back(std::move(line));
  queue.changed.notify_all();
  return true;
}

void LineWriter::Flush() {
  std::unique_lock lock(queue_->mutex);
  queue_->changed.wait_for(lock, std::chrono::seconds(1), [&] { return queue_->bytes == 0; });
}

size_t LineWriter::dropped() const { return queue_->dropped; }

}  // namespace graphkiln
