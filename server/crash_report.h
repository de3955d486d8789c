#pragma once

#include <string>

#include "server/log.h"
#include "server/parts/work_in_progress.h"

namespace graphkiln {

// While it lives, a fatal signal first names the requests in progress, on standard error and in `file` unless
// that is empty. Each text of `work` is a dump stem. A process has one at a time.
class CrashReport {
 public:
  CrashReport(const WorkInProgress& work, LogFormat format, std::string file);
  CrashReport(const CrashReport&) = delete;
  CrashReport& operator=(const CrashReport&) = delete;
  ~CrashReport();

 private:
  static void Handle(int signal_number);

  const WorkInProgress& work_;
  const LogFormat format_;
  const std::string file_;
};

}  // namespace graphkiln
