#pragma once

#include "control/bindings.h"
#include "routing/snapshot.h"

/* Whether no listener has one of its own addresses as a backend, where a single connection would go
 * round until the descriptors ran out. Logs the one that does. */
bool loops_absent(const struct bindings *bindings, const struct snapshot *snapshot);
