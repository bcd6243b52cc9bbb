#pragma once

#include <stdexcept>

namespace edgeproof {

struct Error : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// The device does not exist here, which is not the same as having failed.
struct Unavailable : Error {
    using Error::Error;
};

}  // namespace edgeproof
