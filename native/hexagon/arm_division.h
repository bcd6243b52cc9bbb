// Included ahead of the backend's sources. They can divide by zero here, as they do for a tiny qwen3next.
// On ARM that gives 0; on x86 it would end the process. This wrapper behaves as ARM does.
#pragma once

#include <stdint.h>
// This header uses the integer types without including them.
#include <hex-fastdiv.h>

inline fastdiv_values init_fastdiv_values_as_on_arm(uint32_t divisor) {
    return divisor ? init_fastdiv_values(divisor) : fastdiv_values{1, 0};
}
#define init_fastdiv_values init_fastdiv_values_as_on_arm
