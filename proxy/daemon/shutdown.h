/* The drain that ends the control loop. */
#pragma once

#include "control/instance.h"

/* Moves the shutdown on by a stage, as each SIGTERM does. The first call starts shutdown_delay, if
 * any, and then the drain; a second one ends the sessions at once. */
void shutdown_advance(struct instance *instance);
/* The callback of TIMER_DRAIN: starts the drain after the delay, and ends the control loop once no
 * session is left. If a worker is stuck, it exits the process. `argument` is the instance. */
void shutdown_poll(int fd, short events, void *argument);
/* Has the control loop end when the last TLS connection of a process that was taken over has. */
void shutdown_linger(struct instance *instance);
