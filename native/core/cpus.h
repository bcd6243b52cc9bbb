// Which cores the threads may run on.
#pragma once

#include <map>
#include <set>
#include <string>

namespace edgeproof {

// `choice` is auto, all, or ranges such as 2-7 and 0+4-5. An empty set means that threads are not pinned.
std::set<int> chosen_cpus(const std::string& choice);
int core_count(const std::string& choice);
// One hardware thread of each physical core that this process may use.
std::set<int> physical_cpus();

// The cores other than those of the weakest kind, given each core's capacity. It is empty, which means no
// pinning, if the weakest kind has at least half the strongest's capacity, or if fewer than two cores would
// be left.
std::set<int> without_little_cores(const std::map<int, int>& capacities);

}  // namespace edgeproof
