/* The memberships of all pools: takes them through a reload together, and refreshes the dirty ones
 * in batches. This is the control thread's way into the folder. */
#pragma once

#include "membership/membership.h"

/* Starts with no pools. Set `base`, `sweep` and `leads_back` first, and zero the rest. False if out
 * of memory; close it either way. */
bool memberships_open(struct memberships *memberships);
/* Destroys every membership, and frees what they share. */
void memberships_close(struct memberships *memberships);
/* Allocates all that memberships_configure() and the refresh after it take. Every pool of the
 * config must have its membership. False if out of memory. Configure or cancel before the loop runs
 * again. */
bool memberships_prepare(struct memberships *memberships, const struct config *config);
/* Drops whatever is prepared and has not been used. */
void memberships_cancel(struct memberships *memberships);
/* Follows these pools, which are those of the prepared config, and retires the others. Both must
 * last until the next call. Nothing is in force until the next refresh. */
void memberships_configure(struct memberships *memberships, const struct config *config,
                           struct pool *const *pools);
/* The membership of that name. If there is none, it adds a retired one. NULL if out of memory. */
struct membership *memberships_find_or_add(struct memberships *memberships, const char *name);
/* The first pool that keeps the process from being ready. Once that is NULL, it stays so. */
const struct membership *memberships_find_unready(struct memberships *memberships);
/* Gives the dirty memberships new backend sets now, has the workers end the sessions that were cut,
 * and serves the queues. */
void memberships_refresh(struct memberships *memberships);
