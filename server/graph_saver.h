// Saves the graph after each pass under the run's full name, as .ir, .dot and .dat, and the executable.
#pragma once

#include <string>
#include <utility>

#include "core/passes/pass_manager.h"
#include "graphkiln/v1/executable.pb.h"
#include "server/parts/dump_directory.h"

namespace graphkiln {

class GraphSaver : public PassObserver {
 public:
  GraphSaver(DumpDirectory& directory, std::string folder, JobId owner)
      : directory_(directory), folder_(std::move(folder)), owner_(std::move(owner)) {}

  void AfterVerified(const PassRun& run, const Graph& graph) override;
  void SaveExecutable(const v1::SealedExecutable& sealed);

  std::string path() const { return directory_.PathOf({.folder = folder_}); }
  // The first failure, after which nothing more is saved.
  const Status& status() const { return status_; }

 private:
  Status Save(const PassRun& run, const Graph& graph);
  Status Write(const std::string& name, std::string_view extension, std::string_view content);

  DumpDirectory& directory_;
  std::string folder_;
  JobId owner_;
  size_t bytes_ = 0;
  Status status_;
};

}  // namespace graphkiln
