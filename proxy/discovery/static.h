#pragma once

#include "routing/pool.h"

/* Adds the backends that the config lists, one for each address of a name. It blocks on the
 * resolver. Logs the cause and returns false on failure. */
bool discover_static(struct pool *pool, const struct pool_config *config);
