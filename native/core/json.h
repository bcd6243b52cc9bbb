// Writes one JSON object. A library would be one more thing to find for each cross build.
#pragma once

#include <cmath>
#include <cstdio>
#include <map>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "core/utf8.h"

namespace edgeproof {

class Json {
 public:
    template <typename Value>
    Json& add(std::string_view key, const Value& value) {
        members_ += (members_.empty() ? "" : ",") + encode(key) + ":" + encode(value);
        return *this;
    }

    std::string str() const { return "{" + members_ + "}"; }

 private:
    static std::string encode(const Json& object) { return object.str(); }

    static std::string encode(std::string_view text) {
        std::string quoted = "\"";
        for (char c : valid_utf8(text)) {
            char escaped[8] = {c, 0};
            if (static_cast<unsigned char>(c) < 0x20 || c == '"' || c == '\\') {
                std::snprintf(escaped, sizeof escaped, "\\u%04x", static_cast<unsigned char>(c));
            }
            quoted += escaped;
        }
        return quoted + "\"";
    }

    template <typename Number, typename = std::enable_if_t<std::is_arithmetic_v<Number>>>
    static std::string encode(Number number) {
        if constexpr (std::is_same_v<Number, bool>) {
            return number ? "true" : "false";
        } else if constexpr (std::is_integral_v<Number>) {
            return std::to_string(number);
        } else {
            if (!std::isfinite(number)) return "null";
            char text[32];
            std::snprintf(text, sizeof text, "%.9g", static_cast<double>(number));
            for (char* c = text; *c; ++c)
                *c = *c == ',' ? '.' : *c;  // The host program may have set a locale.
            return text;
        }
    }

    template <typename Item>
    static std::string encode(const std::vector<Item>& items) {
        std::string list;
        for (const Item& item : items) list += (list.empty() ? "" : ",") + encode(item);
        return "[" + list + "]";
    }

    template <typename Item>
    static std::string encode(const std::map<std::string, Item>& items) {
        Json object;
        for (const auto& [key, item] : items) object.add(key, item);
        return object.str();
    }

    std::string members_;
};

}  // namespace edgeproof
