#include "engine/reply_buffer.h"

#include <algorithm>

#include "core/error.h"
#include "core/utf8.h"

namespace edgeproof {

ReplyBuffer::ReplyBuffer(std::vector<std::string> stop_strings) : stop_strings_(std::move(stop_strings)) {
    if (std::count(stop_strings_.begin(), stop_strings_.end(), "")) throw Error("a stop string is empty");
}

bool ReplyBuffer::add(const std::string& bytes) {
    unsent_ += bytes;
    size_t first = unsent_.npos;
    for (const std::string& stop : stop_strings_) first = std::min(first, unsent_.find(stop));
    if (first == unsent_.npos) return false;
    unsent_.erase(first);
    return true;
}

size_t ReplyBuffer::held_back_size() const {
    size_t longest = unfinished_tail(unsent_);
    for (const std::string& stop : stop_strings_) {
        for (size_t size = std::min(stop.size(), unsent_.size()); size > longest; --size) {
            if (unsent_.compare(unsent_.size() - size, size, stop, 0, size) == 0) longest = size;
        }
    }
    return longest;
}

std::string ReplyBuffer::take(bool is_last) {
    const size_t ready = unsent_.size() - (is_last ? 0 : held_back_size());
    std::string piece = valid_utf8(std::string_view(unsent_).substr(0, ready));
    unsent_.erase(0, ready);
    return piece;
}

}  // namespace edgeproof
