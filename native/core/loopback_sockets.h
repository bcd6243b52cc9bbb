// ggml's RPC backend speaks only TCP, and admits anyone who reaches its port. loopback_sockets.cpp stands in
// for its socket calls, so that `rpc-loopback` opens no port.
//
// The client and its server share a socket pair, the *channel*. For each connection, the client makes another
// pair and sends one end through the channel. The *endpoint* that ggml is given is no real address: it holds
// the channel's descriptor.
#pragma once

#include <cstdint>
#include <string>

namespace edgeproof {

// These addresses are for multicast, which TCP cannot use. Without our stand-ins, a connection just fails.
constexpr uint32_t kChannelNetwork = 239;

// ggml remembers each endpoint, and descriptors are reused. `serial` keeps them apart.
inline std::string endpoint_of_channel(int channel, unsigned serial) {
    std::string host = std::to_string(kChannelNetwork);
    for (int shift : {16, 8, 0}) host += "." + std::to_string((channel >> shift) & 0xff);
    return host + ":" + std::to_string(serial % 65535 + 1);
}

}  // namespace edgeproof
