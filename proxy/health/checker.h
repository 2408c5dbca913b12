/* Runs the checks of a pool's backends, on the control thread. */
#pragma once

#include <event2/event.h>
#include <sys/queue.h>

#include "routing/pool.h"

SLIST_HEAD(checkers, checker);

/* Each backend's first check runs as soon as the loop does. The pool and the config must outlive
 * the checkers. Returns 0 or -ENOMEM. */
int checkers_add_pool(struct checkers *checkers, struct event_base *base, const struct pool *pool,
                      const struct check_config *config);
void checkers_stop(struct checkers *checkers);
