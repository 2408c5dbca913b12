/* A request on the admin socket, and the handlers of its commands. They run on the control
 * thread. */
#pragma once

#include <jansson.h>

#include "admin/reply.h"
#include "control/instance.h"

/* Requests that may wait for the workers at once. More would leave no connection for a probe. */
#define ADMIN_MOST_WAITING 6

/* One request, from its arrival until it is answered. */
struct admin_request {
    struct instance *instance;
    int fd; /* the client's socket */
    /* Takes ownership of the reply, and ends the request. NULL hangs up. */
    void (*reply)(struct admin_request *request, struct admin_reply *reply);
    /* Where a waiting handler keeps its pointer to this request, or NULL. The server clears that
     * pointer if the client goes away. */
    struct admin_request **backlink;
};

/* Handles a command. `words` are its arguments, ended by NULL. Returns a new value of bounded size
 * as the reply, or NULL to hang up. Returns ADMIN_LATER if it has called `reply` itself, or has set
 * `backlink` and will call `reply` from the loop. */
typedef json_t *admin_handler(struct admin_request *request, const char *const *words);
#define ADMIN_LATER json_null()

/* Streams the whole status. */
admin_handler admin_status;
/* Answers with an error unless the instance is ready and healthy. */
admin_handler admin_ready;
/* Tells one worker to migrate sessions to another, and does not wait for that. */
admin_handler admin_move;
/* Lists backends, after setting their admin state or weight if asked to. */
admin_handler admin_backend;
/* Lists the sessions that match a filter, once the workers have answered. */
admin_handler admin_sessions;
/* Resets the sessions that match a filter, and answers with their count. */
admin_handler admin_kill;
/* Lists the top clients, once the workers have answered. */
admin_handler admin_clients;
/* Bans a network, and answers once the workers have ended its sessions. */
admin_handler admin_ban;
/* Lifts a ban. */
admin_handler admin_unban;
/* Streams the bans that are in force. */
admin_handler admin_bans;
/* Lists the commands, or describes one. It needs no `request`. */
admin_handler admin_help;
/* Reloads the config, and answers with the errors that this logged. */
admin_handler admin_reload;
/* Starts the shutdown, unless it has begun. */
admin_handler admin_stop;
/* Starts ending the surplus sessions of a pool's overloaded backends. */
admin_handler admin_rebalance;
/* Runs the old process's side of a takeover on the connection, and then hangs up. */
admin_handler admin_takeover;

/* Returns a new reply of the form {"error": "..."}, or NULL if out of memory. */
PRINTF_LIKE(1) json_t *admin_error(const char *format, ...);
/* Parses a decimal number. -1 unless the word is only digits, and below `limit`. */
int64_t admin_parse_below(const char *word, int64_t limit);
/* The index of the word among `choices`, which end with NULL; or -1. */
int admin_find_word(const char *word, const char *const *choices);
