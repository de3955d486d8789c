// Where records, saved graphs and reproducers go.
//
// No file is replaced, and no name or link leads outside. When the files of this kind outgrow the limit, the
// oldest go; other files are never touched.
#pragma once

#include <atomic>
#include <deque>
#include <filesystem>
#include <mutex>
#include <string>
#include <string_view>

#include "server/parts/private_directory.h"

namespace graphkiln {

// Twelve random hex digits.
std::string NewRequestId();

// "<module>.<name>.<time>-<request id>": what the names of all of a request's dumps start with.
std::string DumpStem(std::string_view module, std::string_view name, std::string_view request_id);

// After the stem.
inline constexpr std::string_view kOrderSuffix = ".txt";
inline constexpr std::string_view kReplaySuffix = ".replay.dat";
inline constexpr std::string_view kReportSuffix = ".report.dat";
inline constexpr std::string_view kGraphsSuffix = ".graphs";

struct DumpName {
  std::string folder;  // Directly in the dump directory, or empty.
  std::string file;
};

// Thread-safe.
class DumpDirectory {
 public:
  // Takes over the files of earlier runs. A directory that cannot be used is reported by each Write.
  DumpDirectory(const std::filesystem::path& path, size_t max_bytes);

  // Gives the file's path.
  StatusOr<std::string> Write(const DumpName& name, std::string_view content);

  std::string PathOf(const DumpName& name) const;
  size_t max_bytes() const { return max_bytes_; }
  size_t bytes() const { return total_bytes_; }
  size_t files_written() const { return files_written_; }
  // It was there already, with other files in it, and so kept a wider mode.
  bool is_open_to_others() const { return is_open_to_others_; }

 private:
  struct Entry {
    DumpName name;
    size_t bytes = 0;
  };

  void Adopt();
  Status WriteLocked(const DumpName& name, std::string_view content);
  void ShrinkTo(const PrivateDirectory& root, size_t bytes);

  const std::filesystem::path path_;
  const size_t max_bytes_;
  bool is_open_to_others_ = false;
  std::mutex mutex_;
  std::deque<Entry> entries_;  // Oldest first. Guarded by mutex_.
  std::atomic<size_t> total_bytes_ = 0;
  std::atomic<size_t> files_written_ = 0;
};

}  // namespace graphkiln
