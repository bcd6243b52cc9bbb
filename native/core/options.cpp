#include "core/options.h"

#include <sched.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <climits>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

#include "core/cpus.h"
#include "core/error.h"

namespace edgeproof {
namespace {

constexpr const char* kModeNames[] = {"auto", "cpu", "accel", "split"};
constexpr size_t kMaxFileBytes = 1 << 20;

std::string_view trim(std::string_view text) {
    const size_t first = text.find_first_not_of(" \t\r");
    if (first == text.npos) return {};
    return text.substr(first, text.find_last_not_of(" \t\r") - first + 1);
}

std::string lower(std::string_view text) {
    std::string result(text);
    for (char& c : result) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    return result;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
    std::vector<std::string_view> parts;
    for (size_t end; (end = text.find(separator)) != text.npos; text.remove_prefix(end + 1)) {
        parts.push_back(trim(text.substr(0, end)));
    }
    parts.push_back(trim(text));
    return parts;
}

bool parse_flag(const std::string& key, const std::string& value) {
    if (value == "true" || value == "on" || value == "1") return true;
    if (value == "false" || value == "off" || value == "0") return false;
    throw Error(key + " is '" + value + "'; write true or false");
}

Mode parse_mode(const std::string& value) {
    const auto found = std::find(std::begin(kModeNames), std::end(kModeNames), value);
    if (found == std::end(kModeNames))
        throw Error("mode is '" + value + "'; write auto, cpu, accel or split");
    return static_cast<Mode>(found - std::begin(kModeNames));
}

// Android's C++ library has no from_chars for floats, and strtof follows the locale.
float parse_float(const std::string& key, const std::string& value, int highest) {
    std::istringstream text(value);
    text.imbue(std::locale::classic());
    float number = 0;
    if (!(text >> number) || !text.eof() || number < 0 || number > static_cast<float>(highest)) {
        throw Error(key + " is '" + value + "'; write a number from 0 to " + std::to_string(highest) +
                    ", with a decimal point");
    }
    return number;
}

std::pair<std::string_view, std::string> name_and_value(std::string_view assignment) {
    const size_t equals = assignment.find('=');
    if (equals == assignment.npos || assignment.find('\0') != assignment.npos) {
        throw Error("'" + std::string(assignment.substr(0, 60)) + "' is not key=value");
    }
    return {trim(assignment.substr(0, equals)), std::string(trim(assignment.substr(equals + 1)))};
}

constexpr char kSamplingKeys[] = "temperature, top_k, top_p, min_p, seed";

bool set_if_sampling(Sampling& sampling, const std::string& key, const std::string& value) {
    if (key == "temperature") {
        sampling.temperature = parse_float(key, value, 100);
    } else if (key == "top_k") {
        sampling.top_k = parse_integer(key, value, 0, INT_MAX);
    } else if (key == "top_p") {
        sampling.top_p = parse_float(key, value, 1);
    } else if (key == "min_p") {
        sampling.min_p = parse_float(key, value, 1);
    } else if (key == "seed") {
        sampling.seed = parse_integer(key, value, -1, INT_MAX);
    } else {
        return false;
    }
    return true;
}

}  // namespace

const char* mode_name(Mode mode) { return kModeNames[static_cast<int>(mode)]; }

int available_cores() {
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
    return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

int parse_integer(std::string_view name, std::string_view text, int lowest, int highest) {
    int value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size() || value < lowest || value > highest) {
        throw Error(std::string(name) + " is '" + std::string(text) + "'; write a whole number from " +
                    std::to_string(lowest) + " to " + std::to_string(highest));
    }
    return value;
}

void Sampling::set(std::string_view assignment) {
    const auto [name, value] = name_and_value(assignment);
    if (!set_if_sampling(*this, lower(name), value)) {
        throw Error("unknown setting '" + lower(name) + "'; valid: " + kSamplingKeys + ", stop");
    }
}

void Options::set(std::string_view assignment) {
    const auto [name, value] = name_and_value(assignment);
    const std::string key = lower(name);
    if (key == "model") {
        model = value;
    } else if (key == "model_folder") {
        model_folder = value;
    } else if (key == "model_bytes") {
        model_bytes = value;
    } else if (key == "mode") {
        mode = parse_mode(lower(value));
    } else if (key == "device") {
        device = value;
    } else if (key == "n_ctx") {
        n_ctx = parse_integer(key, value, 0, 1 << 24);
    } else if (key == "device_layers") {
        device_layers = parse_integer(key, value, -1, 9999);
    } else if (key == "kv") {
        const auto types = split(value, '/');
        if (types.size() > 2) throw Error("kv is '" + value + "'; write one type, or K/V");
        type_k = lower(types.front());
        type_v = lower(types.back());
    } else if (key == "flash_attn") {
        flash_attn = parse_flag(key, lower(value));
    } else if (key == "prefill_threads") {
        prefill_threads = parse_integer(key, value, 0, 512);
    } else if (key == "decode_threads") {
        decode_threads = parse_integer(key, value, 0, 512);
    } else if (key == "ubatch") {
        ubatch = parse_integer(key, value, 1, 1 << 16);
    } else if (key == "cpus") {
        cpus = lower(value);
        chosen_cpus(cpus);
    } else if (key == "thinking") {
        thinking = parse_flag(key, lower(value));
    } else if (key == "reuse_prefix") {
        reuse_prefix = parse_flag(key, lower(value));
    } else if (key == "split_architectures") {
        split_architectures.clear();
        for (std::string_view part : split(value, ',')) {
            if (!part.empty()) split_architectures.push_back(lower(part));
        }
    } else if (key.size() > 4 && key.compare(0, 4, "env.") == 0) {
        environment[std::string(name.substr(4))] = value;
    } else if (!set_if_sampling(sampling, key, value)) {
        throw Error("unknown option '" + key +
                    "'; valid: model, model_folder, model_bytes, mode, device, n_ctx, device_layers, kv, "
                    "flash_attn, prefill_threads, "
                    "decode_threads, cpus, ubatch, thinking, reuse_prefix, split_architectures, " +
                    kSamplingKeys + ", env.NAME");
    }
}

void Options::read_text(std::string_view text) {
    if (text.substr(0, 3) == "\xEF\xBB\xBF") text.remove_prefix(3);
    int number = 0;
    for (std::string_view line : split(text, '\n')) {
        ++number;
        try {
            if (line.find_first_of(std::string_view("\0\r", 2)) != line.npos) {
                throw Error("save the file as UTF-8, with LF or CRLF line ends");
            }
            if (!line.empty() && line[0] != '#') set(line);
        } catch (const Error& error) {
            throw Error("line " + std::to_string(number) + ": " + error.what());
        }
    }
}

bool Options::is_file_name(const std::string& path) {
    return std::filesystem::path(path).extension() == ".conf";
}

void Options::read_file(const std::string& path) {
    std::ifstream file(path, std::ios::binary);
    std::string text(kMaxFileBytes + 1, '\0');
    file.read(text.data(), static_cast<std::streamsize>(text.size()));
    if (!file.is_open() || file.bad()) throw Error("cannot read " + path);
    text.resize(static_cast<size_t>(file.gcount()));
    if (text.size() > kMaxFileBytes) throw Error(path + " is larger than the limit of 1 MiB");
    const std::string earlier_model = model;
    try {
        read_text(text);
    } catch (const Error& error) {
        throw Error(path + ", " + error.what());
    }
    if (model == earlier_model) return;
    const std::filesystem::path folder = std::filesystem::path(path).parent_path();
    std::error_code ignored;
    const bool is_beside_file = model_folder.empty() || std::filesystem::exists(folder / model, ignored);
    model = (is_beside_file ? folder / model : folder / model_folder / model).string();
}

bool Options::differs_from(const std::string& other) const {
    std::error_code ignored;
    if (!model_bytes.empty())
        return std::to_string(std::filesystem::file_size(other, ignored)) != model_bytes;
    return !model.empty() &&
           std::filesystem::path(model).filename() != std::filesystem::path(other).filename();
}

int Options::effective_prefill_threads() const {
    return prefill_threads ? prefill_threads : std::min(8, core_count(cpus));
}

int Options::effective_decode_threads() const {
    return decode_threads ? decode_threads : std::min(4, core_count(cpus));
}

}  // namespace edgeproof
