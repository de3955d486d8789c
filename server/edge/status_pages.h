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
  // All are called from several threads.
  struct Sources {
    std::function<std::string()> metrics;
    std::function<Status()> check_health;
    std::function<bool()> is_ready;  // If it is healthy.
  };

  explicit StatusPages(Sources sources) : sources_(std::move(sources)) {}
  StatusPages(const StatusPages&) = delete;
  StatusPages& operator=(const StatusPages&) = delete;
  ~StatusPages();

  // Gives the address with the port that was really taken.
  StatusOr<Address> Listen(Address address);

 private:
  Sources sources_;
  Address address_;
  mg_context* server_ = nullptr;
};

// Asks the server at that address for /readyz.
Status CheckReady(const Address& address);

}  // namespace graphkiln
