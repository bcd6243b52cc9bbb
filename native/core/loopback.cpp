#include "core/loopback.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <thread>

#include "core/backend.h"
#include "core/error.h"

extern char** environ;

namespace edgeproof {
namespace {

std::filesystem::path path_beside_this_binary(const char* name) {
    return folder_of_binary_with(reinterpret_cast<const void*>(&path_beside_this_binary)) / name;
}

ggml_backend_reg_t rpc_backend() {
    static const ggml_backend_reg_t backend = [] {
        if (ggml_backend_reg_t built_in = ggml_backend_reg_by_name("RPC")) return built_in;
        const auto module = path_beside_this_binary("libedgeproof-rpc.so");
        return std::filesystem::exists(module) ? ggml_backend_load(module.c_str()) : nullptr;
    }();
    return backend;
}

template <typename Function>
Function* rpc_function(const char* name) {
    void* address = rpc_backend() ? ggml_backend_reg_get_proc_address(rpc_backend(), name) : nullptr;
    if (!address) throw Unavailable("this llama.cpp has no RPC backend; build it with GGML_RPC=ON");
    return reinterpret_cast<Function*>(address);
}

std::string endpoint(int port) { return "127.0.0.1:" + std::to_string(port); }

// Given 0, returns a free port. Given another port, returns it if a server listens there, or else 0.
int probe(int port) {
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    address.sin_port = htons(static_cast<uint16_t>(port));
    socklen_t size = sizeof address;
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    const int probe = socket(AF_INET, SOCK_STREAM, 0);
    const bool worked = port ? connect(probe, generic, size) == 0
                             : bind(probe, generic, size) == 0 && getsockname(probe, generic, &size) == 0;
    close(probe);
    return worked ? ntohs(address.sin_port) : 0;
}

}  // namespace

bool loopback_is_built() { return rpc_backend() != nullptr; }

void serve_loopback(int port, int threads) {
    using Start = void(const char*, const char*, size_t, size_t, ggml_backend_dev_t*);
    Start* start = rpc_function<Start>("ggml_backend_rpc_start_server");
    std::signal(SIGINT, SIG_IGN);  // Ctrl-C reaches the client too, which aborts if the server exits first.
    std::thread([] {
        for (char byte; read(STDIN_FILENO, &byte, 1) > 0;) {
        }
        _exit(0);
    }).detach();
    ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    start(endpoint(port).c_str(), nullptr, static_cast<size_t>(threads), 1, &cpu);
    throw Error("cannot listen on " + endpoint(port));
}

LoopbackServer::LoopbackServer(int threads) {
    auto* add_server = rpc_function<ggml_backend_reg_t(const char*)>("ggml_backend_rpc_add_server");
    const int port = probe(0);
    int ends[2];
    if (!port || pipe(ends) != 0) throw Error("cannot open a port on 127.0.0.1 for rpc-loopback");
    for (int end : ends) fcntl(end, F_SETFD, FD_CLOEXEC);
    child_stdin_ = ends[1];

    std::string words[] = {path_beside_this_binary("edgeproof-runner"), "rpc-server", std::to_string(port),
                           std::to_string(threads)};
    char* arguments[] = {words[0].data(), words[1].data(), words[2].data(), words[3].data(), nullptr};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[0], STDIN_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    if (posix_spawn(&pid_, arguments[0], &actions, nullptr, arguments, environ) != 0) pid_ = 0;
    posix_spawn_file_actions_destroy(&actions);
    close(ends[0]);

    for (int attempt = 0; pid_ && attempt < 2000 && !device_; ++attempt) {
        if (waitpid(pid_, nullptr, WNOHANG) != 0) {
            pid_ = 0;
        } else if (!probe(port)) {
            std::this_thread::sleep_for(std::chrono::milliseconds(5));
        } else if (ggml_backend_reg_t server = add_server(endpoint(port).c_str())) {
            device_ = ggml_backend_reg_dev_get(server, 0);
        }
    }
    if (!device_) {
        stop();
        throw Error("the rpc-loopback server " + words[0] + " did not start");
    }
}

LoopbackServer::~LoopbackServer() { stop(); }

void LoopbackServer::stop() {
    close(child_stdin_);
    if (!pid_) return;
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
}

}  // namespace edgeproof
