/* One request on the admin socket, and what its commands share. */
#pragma once

#include <jansson.h>

#include "admin/reply.h"
#include "control/instance.h"

/* Calls that may wait for the workers at once. More would leave no place for a probe. */
#define ADMIN_MOST_WAITING 6

struct admin_call {
    struct instance *instance;
    int fd;
    /* Takes over the reply, and ends the call. NULL hangs up. */
    void (*reply)(struct admin_call *call, struct admin_reply *reply);
    struct admin_call **held_at; /* if set, it is cleared when the client is gone */
};

/* `words` are the arguments, ended by NULL. Returns a reply of bounded size, or NULL to hang up. Or
 * it returns ADMIN_LATER: it has called `reply`, or has set `held_at` to call it from the loop. */
typedef json_t *admin_function(struct admin_call *call, const char *const *words);
#define ADMIN_LATER json_null()

admin_function admin_status;
admin_function admin_ready;
admin_function admin_move;
admin_function admin_backend;
admin_function admin_sessions;
admin_function admin_kill;
admin_function admin_reload;
admin_function admin_stop;
admin_function admin_rebalance;
admin_function admin_take_over;

PRINTF_LIKE(1) json_t *admin_refuse(const char *format, ...);
/* -1 unless the word is a plain number below `limit`. */
int64_t admin_parse_below(const char *word, int64_t limit);
