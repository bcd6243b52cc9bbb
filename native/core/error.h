#pragma once

#include <stdexcept>

namespace edgeproof {

struct Error : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// A device or a core does not exist on this machine. The cell is then unavailable, and has not failed.
struct Unavailable : Error {
    using Error::Error;
};

}  // namespace edgeproof
