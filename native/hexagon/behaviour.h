// Where the tests' driver differs from preflight's. Each returns 0, or the error that the backend gets.
#pragma once

#include <cstddef>
#include <map>

namespace edgeproof::driver {

struct Allocation {
    int fd;
    size_t size;
};
using Allocations = std::map<void*, Allocation>;

int open_session();
int finish_batch(const Allocations& allocations);

}  // namespace edgeproof::driver
