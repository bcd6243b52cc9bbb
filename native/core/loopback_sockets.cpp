// These replace the C library's functions in our RPC module, and in the runner for a llama.cpp that has an
// RPC backend of its own. Calls about any other address are passed on.
#include "core/loopback_sockets.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstring>

#define IN_LIBC(name) reinterpret_cast<decltype(&name)>(dlsym(RTLD_NEXT, #name))

namespace {

int server_socket = -1;  // In the server: the socket that ggml believes it listens on.
int server_channel = -1;

// The channel that an endpoint stands for, or -1 for a real address.
int channel_at(const sockaddr* address) {
    if (!address || address->sa_family != AF_INET) return -1;
    const uint32_t host = ntohl(reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr);
    return host >> 24 == edgeproof::kChannelNetwork ? static_cast<int>(host & 0xffffff) : -1;
}

// One byte, with room for a descriptor.
struct Message {
    Message() {
        header.msg_iov = &data;
        header.msg_iovlen = 1;
        header.msg_control = control;
        header.msg_controllen = sizeof control;
    }

    char byte = 0;
    iovec data{&byte, 1};
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))]{};
    msghdr header{};
};

bool send_descriptor(int channel, int descriptor) {
    Message message;
    cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(sizeof descriptor);
    std::memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
    return sendmsg(channel, &message.header, MSG_NOSIGNAL) == 1;
}

int receive_descriptor(int channel) {
    Message message;
    int descriptor = -1;
    if (recvmsg(channel, &message.header, 0) != 1) return -1;
    if (cmsghdr* rights = CMSG_FIRSTHDR(&message.header))
        std::memcpy(&descriptor, CMSG_DATA(rights), sizeof descriptor);
    return descriptor;
}

}  // namespace

extern "C" {

int connect(int socket, const sockaddr* address, socklen_t size) {
    const int channel = channel_at(address);
    if (channel < 0) return IN_LIBC(connect)(socket, address, size);
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0) return -1;
    const bool worked = send_descriptor(channel, ends[1]) && dup2(ends[0], socket) == socket;
    fcntl(socket, F_SETFD, FD_CLOEXEC);
    for (int end : ends) close(end);
    return worked ? 0 : -1;
}

int bind(int socket, const sockaddr* address, socklen_t size) {
    const int channel = channel_at(address);
    if (channel < 0) return IN_LIBC(bind)(socket, address, size);
    server_socket = socket;
    server_channel = channel;
    return 0;
}

// The byte tells the client that the server is ready.
int listen(int socket, int backlog) {
    if (socket != server_socket) return IN_LIBC(listen)(socket, backlog);
    return write(server_channel, "", 1) == 1 ? 0 : -1;
}

int accept(int socket, sockaddr* address, socklen_t* size) {
    if (socket != server_socket) return IN_LIBC(accept)(socket, address, size);
    return receive_descriptor(server_channel);
}

// The server sets a TCP option on what it accepts, and gives up if that fails.
int setsockopt(int socket, int level, int name, const void* value, socklen_t size) {
    if (server_socket >= 0 && level == IPPROTO_TCP) return 0;
    return IN_LIBC(setsockopt)(socket, level, name, value, size);
}

}  // extern "C"
