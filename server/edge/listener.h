// Accepts the gRPC side's connections. Debian 12's gRPC stops listening for good after one failed accept, as
// when descriptors run out.
#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <thread>
#include <vector>

#include "core/base/files.h"
#include "server/edge/address.h"
#include "server/edge/refusal_log.h"

namespace graphkiln {

class Listener {
 public:
  // Connections leave up to `reserve` descriptors free, for files, C compilers and the status pages.
  // `refusals` outlives it.
  Listener(size_t reserve, RefusalLog& refusals) : reserve_(reserve), refusals_(refusals) {}
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener() { Stop(); }

  // Both give the address that was taken, as clients spell it.
  StatusOr<std::string> Bind(Address address);
  // A Unix socket in a new temporary folder, which only this user may enter.
  StatusOr<std::string> BindPrivately();

  // `take` owns the connection, and is called on one thread.
  using Take = std::function<void(int listening, int connection)>;
  void Start(Take take);
  // Closes the sockets, and removes a private one.
  void Stop();

  // Whether a new connection would be taken. Thread-safe.
  Status CheckAccepting() const;
  size_t refused() const { return refused_; }

 private:
  void KeepAccepting(const Take& take, const std::stop_token& stop);
  void AcceptOne(int listening, const Take& take);
  Status CheckRoom(const FileDescriptor& newest) const;

  const size_t reserve_;
  RefusalLog& refusals_;
  std::vector<FileDescriptor> sockets_;
  std::filesystem::path private_folder_;
  std::atomic<int> accept_error_ = 0;  // Of the latest try.
  std::atomic<size_t> refused_ = 0;
  std::jthread thread_;
};

}  // namespace graphkiln
