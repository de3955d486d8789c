// A temporary folder and a process group for a program. Neither outlives this process, however it ends.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <filesystem>
#include <string>
#include <vector>

#include "core/base/files.h"

namespace graphkiln {

// The PATH that commands get.
std::string SearchPath();

class Workspace {
 public:
  Workspace() = default;
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  // Ends all that still runs in it, and removes the folder.
  ~Workspace();

  Status Open();
  const std::filesystem::path& folder() const { return folder_; }

  // Runs one command, which gets none of our files or secrets. Gives whether it succeeded, or else
  // DEADLINE_EXCEEDED or CANCELLED.
  StatusOr<bool> Run(std::vector<std::string> command, std::chrono::seconds limit,
                     const std::stop_token& stop);
  // What the command printed.
  std::string Output() const;

 private:
  std::filesystem::path folder_;
  FileDescriptor lifeline_;  // A pipe to the watchdog, which cleans up when it ends.
  pid_t watchdog_ = 0;       // Leads the group.
  pid_t running_ = 0;
};

}  // namespace graphkiln
