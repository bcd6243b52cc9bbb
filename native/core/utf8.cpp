#include "core/utf8.h"

namespace edgeproof {
namespace {

constexpr char32_t kReplacement = 0xFFFD;

// The length of the character that starts with this byte, or 0 if no character can start with it.
size_t sequence_length(unsigned char lead) {
    if (lead < 0x80) return 1;
    if (lead < 0xC2) return 0;
    if (lead < 0xE0) return 2;
    if (lead < 0xF0) return 3;
    return lead < 0xF5 ? 4 : 0;
}

int continuation_bytes(char32_t code_point) {
    if (code_point < 0x80) return 0;
    if (code_point < 0x800) return 1;
    return code_point < 0x10000 ? 2 : 3;
}

}  // namespace

char32_t take_code_point(std::string_view& bytes) {
    const auto lead = static_cast<unsigned char>(bytes.front());
    const size_t length = sequence_length(lead);
    bytes.remove_prefix(1);
    if (length <= 1) return length ? lead : kReplacement;
    // The second byte's range is what rules out overlong forms, surrogates and values past U+10FFFF.
    unsigned lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    unsigned highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    char32_t value = lead & (0x7Fu >> length);
    for (size_t i = 1; i < length; ++i, lowest = 0x80, highest = 0xBF) {
        const unsigned next = bytes.empty() ? 0 : static_cast<unsigned char>(bytes.front());
        if (next < lowest || next > highest) return kReplacement;
        value = value << 6 | (next & 0x3F);
        bytes.remove_prefix(1);
    }
    return value;
}

void append_utf8(std::string& text, char32_t code_point) {
    if (code_point >= 0xD800 && code_point < 0xE000) code_point = kReplacement;
    const int following = continuation_bytes(code_point);
    constexpr unsigned kLeads[] = {0x00, 0xC0, 0xE0, 0xF0};
    text += static_cast<char>(kLeads[following] | code_point >> (6 * following));
    for (int i = following - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code_point >> (6 * i) & 0x3F));
}

std::string valid_utf8(std::string_view bytes) {
    std::string text;
    while (!bytes.empty()) append_utf8(text, take_code_point(bytes));
    return text;
}

size_t unfinished_tail(std::string_view bytes) {
    for (size_t tail = 1; tail <= 3 && tail <= bytes.size(); ++tail) {
        const auto byte = static_cast<unsigned char>(bytes[bytes.size() - tail]);
        if ((byte & 0xC0) != 0x80) return sequence_length(byte) > tail ? tail : 0;
    }
    return 0;
}

}  // namespace edgeproof
