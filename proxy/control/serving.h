/* Has the workers accept on the instance's bindings. */
#pragma once

#include "control/instance.h"

/* Gives them its sockets, and then closes those of `before`. Failures are
 * logged, and leave the rest working. */
void serving_start(struct instance *instance, struct bindings *before);
/* The callback of TIMER_STEERING. */
void serving_steer(int fd, short events, void *argument);
/* For a binding that goes, or that a successor has taken. Its sockets must still be open. */
void serving_stop_steering(const struct instance *instance, struct binding *binding);
