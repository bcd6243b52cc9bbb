// Preflight's driver never fails.
#include "hexagon/behaviour.h"

namespace edgeproof::driver {

int open_session() { return 0; }
int finish_batch(const Allocations&) { return 0; }

}  // namespace edgeproof::driver
