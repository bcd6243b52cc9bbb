// Buffers a reply's bytes for streaming. It holds back an incomplete UTF-8 character, and any text that could
// be the start of a stop string.
#pragma once

#include <string>
#include <vector>

namespace edgeproof {

class ReplyBuffer {
 public:
    explicit ReplyBuffer(std::vector<std::string> stop_strings = {});

    // Returns true if the text now contains a stop string. That string and everything after it are dropped.
    bool add(const std::string& bytes);
    // Removes and returns the text that is ready, as valid UTF-8. It may be empty. The last call returns it
    // all.
    std::string take(bool is_last);

 private:
    size_t held_back_size() const;

    std::vector<std::string> stop_strings_;
    std::string unsent_;
};

}  // namespace edgeproof
