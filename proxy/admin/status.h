#pragma once

#include <jansson.h>

#include "control/instance.h"

/* The state of the whole instance, as docs/operations.md describes it. NULL if out of memory. */
json_t *status_report(const struct instance *instance);
