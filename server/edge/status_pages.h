// /metrics, /healthz and /readyz, over plain HTTP.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "server/edge/address.h"

struct mg_context;

namespace graphkiln {

class StatusPages {
 public:
  // Both are called from several threads.
  struct Sources {
    std::function<std::string()> metrics;
    std::function<bool()> is_ready;
  };

  explicit StatusPages(Sources sources) : sources_(std::move(sources)) {}
  StatusPages(const StatusPages&) = delete;
  StatusPages& operator=(const StatusPages&) = delete;
  ~StatusPages();

  // Gives the address with the port that was really taken.
  StatusOr<Address> Listen(Address address);

 private:
  Sources sources_;
  mg_context* server_ = nullptr;
};

// Asks the server at that address for /readyz.
Status CheckReady(const Address& address);

}  // namespace graphkiln
