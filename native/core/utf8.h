#pragma once

#include <string>
#include <string_view>

namespace edgeproof {

// Decodes the character at the front of `bytes` and removes it. Ill-formed bytes give U+FFFD.
char32_t take_code_point(std::string_view& bytes);
void append_utf8(std::string& text, char32_t code_point);

std::string valid_utf8(std::string_view bytes);

// How many bytes at the end are the start of a character that more bytes could complete.
size_t unfinished_tail(std::string_view bytes);

}  // namespace edgeproof
