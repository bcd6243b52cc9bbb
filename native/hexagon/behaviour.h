// The two functions in which the tests' driver (tests/faulty_driver.cpp) differs from preflight's
// (steady.cpp). Each returns 0, or an error code for the backend.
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
