// `rpc-loopback`: a real second ggml device, served by a child process through a socket pair.
#pragma once

#include <ggml-backend.h>
#include <sys/types.h>

#include <string>

namespace edgeproof {

constexpr const char* kLoopbackDevice = "rpc-loopback";

bool loopback_is_built();

// Runs in the child. It exits when standard input closes, so it cannot outlive its parent.
void serve_loopback(int threads);

class LoopbackServer {
 public:
    explicit LoopbackServer(int threads);
    ~LoopbackServer();
    LoopbackServer(const LoopbackServer&) = delete;
    LoopbackServer& operator=(const LoopbackServer&) = delete;

    ggml_backend_dev_t device() const { return device_; }
    pid_t pid() const { return pid_; }

 private:
    void stop();

    pid_t pid_ = 0;
    int channel_ = -1;  // The other end is the child's standard input.
    ggml_backend_dev_t device_ = nullptr;
};

}  // namespace edgeproof
