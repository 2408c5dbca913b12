/* Finds the backends that an operator's word names. */
#pragma once

#include "base/text.h"
#include "control/instance.h"
#include "telemetry/session_record.h"

/* Backends as an operator names them: POOL/BACKEND, or BACKEND in any pool. BACKEND is a name, an
 * address, or a host name as the config has it. */
struct target {
    const struct upstream *upstream; /* NULL for any pool; it may be freed once the loop has run */
    bool is_whole_pool;              /* it covers every backend of `upstream` */
    char name[RECORD_NAME_SIZE];
    bool has_address; /* `name` is an address */
    union address address;
};

/* Splits the word after the name of a pool, if it begins with one. It cannot fail. */
struct target target_parse(const struct instance *instance, const char *word);
/* Whether the target names this backend; false for NULL. For any thread. */
bool target_covers(const struct target *target, const struct backend *backend);

/* A walk over the members that a target covers, in every pool; over all if `target` is NULL. Set
 * the first two members and zero the rest. */
struct target_search {
    const struct memberships *memberships;
    const struct target *target;
    size_t next_membership;
    struct member_walk walk;
};

/* The next member, or NULL at the end. */
struct member *target_search_next(struct target_search *search);
/* Whether the target names a backend that is in a pool now. If not, it writes the `problem`. Call
 * it in the turn of the loop in which the target was parsed. */
bool target_exists(const struct target *target, const struct memberships *memberships,
                   char problem[TEXT_LINE_SIZE]);
/* The upstream of the config's pool of that name, or NULL. */
const struct upstream *target_find_pool(const struct memberships *memberships, const char *name);
