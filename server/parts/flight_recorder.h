// Keeps the latest execution orders in memory, and exports them to the dump directory.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "server/parts/dump_directory.h"
#include "server/parts/shares.h"

namespace graphkiln {

enum class RecordMode : uint8_t { kOff, kOnFailure, kAlways };

struct FlightRecord {
  std::string module;
  std::string name;
  std::string caller;
  std::string request_id;
  std::string dump_stem;
  size_t steps = 0;
  std::shared_ptr<const std::string> text;
  std::string path;  // Where it was exported to, if it was.
};

// An empty part matches anything.
struct RecordKey {
  std::string module;
  std::string name;
  std::optional<std::string> caller;  // Here the empty name is one like any other.
};

// Thread-safe. A repeated key adds a record and replaces none. Equal texts are held once. A module is a job:
// when memory is full, the one that Shares names loses its oldest.
class FlightRecorder {
 public:
  // `directory` may be null, and otherwise outlives the recorder.
  FlightRecorder(
      RecordMode mode, size_t max_bytes, DumpDirectory* directory,
      OnEviction on_eviction = [](const Eviction&) {})
      : mode_(mode), max_bytes_(max_bytes), directory_(directory), on_eviction_(std::move(on_eviction)) {}

  bool is_on() const { return mode_ != RecordMode::kOff; }
  bool exports_always() const { return mode_ == RecordMode::kAlways && directory_ != nullptr; }

  // Gives the path if the mode exports it now. A record that could not be written is kept all the same.
  StatusOr<std::string> Add(FlightRecord record);

  // Exports the records that never were.
  Status ExportUnwritten();
  // Whether there is one that it has not tried yet.
  bool has_records_to_export() const { return directory_ != nullptr && last_unwritten_ > last_tried_; }

  // Oldest first.
  std::vector<FlightRecord> Find(const RecordKey& key) const;
  // The same, once each of them is on disk.
  StatusOr<std::vector<FlightRecord>> Export(const RecordKey& key);

  size_t size() const;
  size_t bytes() const;

 private:
  struct Text {
    std::string digest;
    size_t jobs = 0;
  };

  struct Entry {
    FlightRecord record;
    uint64_t serial = 0;
    Shares::Clock::time_point time;
  };

  struct Job {
    std::deque<Entry> entries;                   // Oldest first.
    std::map<const std::string*, size_t> texts;  // With how many of them use each.
    size_t bytes = 0;                            // A text that other jobs use too counts in full.
  };

  std::string DigestOf(const std::string& text) const;
  bool Keep(FlightRecord record, const std::string& digest);
  void Remove(const JobId& id, bool newest);
  std::vector<Entry> Select(const RecordKey& key, bool only_unwritten) const;
  Status Write(FlightRecord& record, const std::string& digest) const;
  Status WriteHeld(Entry& entry);

  const RecordMode mode_;
  const size_t max_bytes_;
  DumpDirectory* const directory_;
  const OnEviction on_eviction_;
  std::atomic<uint64_t> last_unwritten_ = 0;  // Serials.
  std::atomic<uint64_t> last_tried_ = 0;
  std::mutex export_mutex_;   // One export at a time, so that no record is written twice. It holds up no Add.
  mutable std::mutex mutex_;  // Guards all below.
  std::map<JobId, Job> jobs_;
  std::map<std::string, std::shared_ptr<const std::string>> by_digest_;
  std::map<const std::string*, Text> texts_;
  Shares shares_;
  uint64_t last_serial_ = 0;
  size_t size_ = 0;
  size_t total_bytes_ = 0;
};

}  // namespace graphkiln
