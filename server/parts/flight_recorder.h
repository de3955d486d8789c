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

// Thread-safe. A repeated key adds a record and replaces none; the oldest go when memory is full.
class FlightRecorder {
 public:
  // `directory` may be null, and otherwise outlives the recorder.
  FlightRecorder(RecordMode mode, size_t max_bytes, DumpDirectory* directory)
      : mode_(mode), max_bytes_(max_bytes), directory_(directory) {}

  bool is_on() const { return mode_ != RecordMode::kOff; }
  bool exports_always() const { return mode_ == RecordMode::kAlways && directory_ != nullptr; }

  // Gives the path if the mode exports it now. A record that could not be written is kept all the same.
  StatusOr<std::string> Add(FlightRecord record);

  // Exports the records that never were.
  Status ExportUnwritten();

  // Oldest first.
  std::vector<FlightRecord> Find(const RecordKey& key) const;
  // The same, once each of them is on disk.
  StatusOr<std::vector<FlightRecord>> Export(const RecordKey& key);

  size_t size() const;
  size_t bytes() const;

 private:
  Status Write(FlightRecord& record) const;

  const RecordMode mode_;
  const size_t max_bytes_;
  DumpDirectory* const directory_;
  mutable std::mutex mutex_;
  std::deque<FlightRecord> records_;                 // Guarded by mutex_,
  size_t total_bytes_ = 0;                           // as is this,
  std::map<const std::string*, size_t> text_users_;  // and this. Ranks share a text, which counts once.
};

}  // namespace graphkiln
