#pragma once

#include "config/config.h"
#include "routing/backend.h"

/* The state of a backend after one more result. `streak` counts the results in a row that go
 * against the state, and starts at 0. The first result decides alone. */
enum backend_state health_verdict(enum backend_state state, bool passed, int64_t *streak,
                                  const struct check_config *config);
