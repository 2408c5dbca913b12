/* Signals, and the drain that ends the control loop. */
#pragma once

#include "control/instance.h"

/* False if out of memory. */
bool shutdown_watch_signals(struct instance *instance);
void shutdown_forget_signals(struct instance *instance);

/* Stops accepting, and gives open sessions that long to end. */
void shutdown_begin(struct instance *instance, int64_t timeout);
