// One line of the runner's standard input: a verb, then numbers, then at most one file name.
#pragma once

#include <string>
#include <vector>

namespace edgeproof {

struct Command {
    std::string verb;
    std::vector<int> numbers;
    std::string file;  // A plain name inside the scratch folder.
};

Command parse_command(const std::string& line);

}  // namespace edgeproof
