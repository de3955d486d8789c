#include "server/process_readings.h"

#include <sys/resource.h>
#include <unistd.h>

#include <ctime>
#include <filesystem>
#include <fstream>

namespace graphkiln {
namespace {

const std::time_t start_time = std::time(nullptr);

std::ptrdiff_t CountEntries(const char* directory) {
  std::error_code ignored;
  return std::distance(std::filesystem::directory_iterator(directory, ignored), {});
}

}  // namespace

std::vector<Reading> ReadProcess() {
  size_t virtual_pages = 0;
  size_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> virtual_pages >> resident_pages;
  rlimit descriptors = {};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  return {
      {"process_cpu_seconds_total", "User and system time.",
       static_cast<double>(std::clock()) / CLOCKS_PER_SEC},
      {"process_resident_memory_bytes", "Resident memory.", resident_pages * getpagesize()},
      {"process_virtual_memory_bytes", "Virtual memory.", virtual_pages * getpagesize()},
      {"process_open_fds", "Open file descriptors.", CountEntries("/proc/self/fd")},
      {"process_max_fds", "The limit on open file descriptors.", descriptors.rlim_cur},
      {"process_threads", "Threads of any kind.", CountEntries("/proc/self/task")},
      {"process_start_time_seconds", "When the process started, since the Unix epoch.", start_time},
  };
}

}  // namespace graphkiln
