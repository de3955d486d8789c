// Keeps a request that kills the server from doing so again and again.
//
// Work leaves a note while it runs, in a file and in the shared store. A note that outlives its server is the
// record of a crash, whatever the signal. Work with such a record runs alone next. If it was alone already,
// its family is refused for a day.
//
// A store can keep a note past the end of its work. So other replicas refuse only on a verdict, which is
// sealed by one that has seen the crash.
#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>

#include "server/parts/private_directory.h"
#include "server/store/shared_store.h"

namespace graphkiln {

struct CrashRecord {
  // Digests: of one step of one request, and of all requests that count as the same.
  std::string work;
  std::string family;
  bool was_alone = false;
  std::string reproducer;  // A file's name, or empty.
  std::chrono::sys_seconds time = Now();
  bool is_hearsay = false;  // Only a mark in the store tells of it.

  static std::chrono::sys_seconds Now() {
    return std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
  }
  std::chrono::sys_seconds expiry() const { return time + std::chrono::days(1); }
};

// Thread-safe. Servers may share the directory.
class Quarantine {
 public:
  // Lasts as long as the work, and takes the place of the record that made it suspect.
  class Note {
   public:
    // Unless it `is_shared`, the marks in the store stay as they are.
    Note(Quarantine& quarantine, const CrashRecord& record, bool is_shared = true);
    Note(const Note&) = delete;
    Note& operator=(const Note&) = delete;
    ~Note();

   private:
    Quarantine& quarantine_;
    const std::string file_;
  };

  // Takes over the records of earlier runs. `directory` may be empty, and `store` null.
  Quarantine(std::filesystem::path directory, SharedStore* store);

  // Of crashes in the last day that this server knows of by itself.
  std::vector<CrashRecord> Records() const;
  std::optional<CrashRecord> FindRefusal(const std::string& family) const;
  // The gravest record of either, here or on another replica.
  std::optional<CrashRecord> Find(const std::string& work, const std::string& family,
                                  const std::stop_token& stop) const;

  // For work that was seen to crash alone, in another process.
  void Convict(const CrashRecord& record);
  // Tells the other replicas of the refusals that this one knows of by itself.
  void PublishVerdicts() const;

  void Clear();
  // For a server that has been told to stop: a kill from now on is no request's fault.
  void StopNoting();

 private:
  struct Running {
    std::vector<std::string> keys;  // Of its marks.
    FileDescriptor lock;            // Tells a server that starts meanwhile that this one is alive.
  };

  void Adopt(const PrivateDirectory& directory, const std::string& file);
  FileDescriptor Write(const std::string& file, std::string_view text) const;
  void Withdraw(const std::string& file, const Running& note) const;
  void Remove(const std::string& file) const;

  const std::filesystem::path directory_;
  SharedStore* const store_;
  mutable std::mutex mutex_;                    // Guards all below.
  std::map<std::string, CrashRecord> records_;  // By file.
  std::map<std::string, Running> running_;      // By file.
  bool is_noting_ = true;
};

}  // namespace graphkiln
