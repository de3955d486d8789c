// Where records, saved graphs and reproducers go.
//
// No file is replaced, and no name or link leads outside. When the files of this kind outgrow the limit, the
// job that Shares names loses its oldest; other files are never touched.
#pragma once

#include <atomic>
#include <deque>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "server/parts/private_directory.h"
#include "server/parts/shares.h"

namespace graphkiln {

// Twelve random hex digits.
std::string NewRequestId();

// "<module>.<name>.<time>-<request id>": what the names of all of a request's dumps start with.
std::string DumpStem(std::string_view module, std::string_view name, std::string_view request_id);

// After the stem.
inline constexpr std::string_view kOrderSuffix = ".txt";
inline constexpr std::string_view kReplaySuffix = ".replay.dat";
inline constexpr std::string_view kReportSuffix = ".report.dat";
inline constexpr std::string_view kListSuffix = ".list.report.dat";
inline constexpr std::string_view kGraphsSuffix = ".graphs";

struct DumpName {
  std::string folder;  // Directly in the dump directory, or empty.
  std::string file;
  JobId owner;
};

// Thread-safe.
class DumpDirectory {
 public:
  // Takes over the files of earlier runs. A directory that cannot be used is reported by each Write.
  DumpDirectory(
      const std::filesystem::path& path, size_t max_bytes, OnEviction on_eviction = [](const Eviction&) {});

  // Gives the file's path. An owner's files with one `digest` of their content, outside any folder, are hard
  // links to one copy.
  StatusOr<std::string> Write(const DumpName& name, std::string_view content, const std::string& digest = "");

  std::string PathOf(const DumpName& name) const;
  size_t max_bytes() const { return max_bytes_; }
  size_t bytes() const { return total_bytes_; }
  size_t files_written() const { return files_written_; }
  // It was there already, with other files in it, and so kept a wider mode.
  bool is_open_to_others() const { return is_open_to_others_; }

 private:
  // What one or more names lead to.
  struct Content {
    size_t bytes = 0;
    size_t names = 0;
    std::string digest;
    std::string latest_name;  // Only with a digest.
  };

  struct Entry {
    std::string folder;
    std::string file;
    std::shared_ptr<Content> content;
    Shares::Clock::time_point time;
  };

  struct Job {
    std::deque<Entry> entries;  // Oldest first.
    std::map<std::string, std::shared_ptr<Content>> by_digest;
    size_t bytes = 0;
  };

  void Adopt();
  Status WriteLocked(const DumpName& name, std::string_view content, const std::string& digest);
  bool Link(const PrivateDirectory& root, const DumpName& name, const std::string& digest);
  // Until `bytes` more for that name are within `limit`. False if its owner has no right to so many.
  bool MakeRoom(const PrivateDirectory& root, const DumpName& name, size_t bytes, size_t limit);
  void Add(const DumpName& name, std::shared_ptr<Content> content, Shares::Clock::time_point time);
  void RemoveOldest(const PrivateDirectory& root, const JobId& owner);
  size_t BytesOf(const JobId& owner) const;

  const std::filesystem::path path_;
  const size_t max_bytes_;
  const OnEviction on_eviction_;
  bool is_open_to_others_ = false;
  std::mutex large_write_;  // One at a time, so that two do not count on the same room.
  std::mutex mutex_;
  std::map<JobId, Job> jobs_;  // Guarded by mutex_,
  Shares shares_;              // as is this.
  std::atomic<size_t> total_bytes_ = 0;
  std::atomic<size_t> files_written_ = 0;
};

}  // namespace graphkiln
