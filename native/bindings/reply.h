// Each function that ctypes calls returns a JSON object. The string is valid until this thread's next call.
#pragma once

#include "core/json.h"

namespace edgeproof {

template <typename Work>
const char* reply(Work work) {
    thread_local std::string text;
    try {
        text = one_line(work());
    } catch (const std::exception& error) {
        text = one_line({{"error", error.what()}});
    }
    return text.c_str();
}

}  // namespace edgeproof
