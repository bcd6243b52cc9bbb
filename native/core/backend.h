// llama.cpp's process-wide state: environment, log and devices.
#pragma once

#include <ggml-backend.h>

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace edgeproof {

// Backends read their variables once, so only the first call's environment is sure to apply.
void start_backends(const std::map<std::string, std::string>& environment);

// The first error that llama.cpp logged on this thread since the last call, as ": reason", or nothing.
std::string take_logged_error();

std::vector<ggml_backend_dev_t> all_devices();

// Throws Unavailable, listing the devices that do exist.
ggml_backend_dev_t named_device(const std::string& name);

// The folder of the library or program that holds this function.
std::filesystem::path folder_of_binary_with(const void* function);

}  // namespace edgeproof
