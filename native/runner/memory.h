// How much of the machine's memory a process holds.
#pragma once

#include <cstddef>
#include <string>

namespace edgeproof {

// `process` is a process id, or "self".
size_t peak_resident_bytes(const std::string& process);

// An HTP's buffers are dma-bufs: the phone's own memory, but outside the resident size.
size_t device_bytes_outside_resident_size();

}  // namespace edgeproof
