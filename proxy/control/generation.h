/*
 * A generation is a config with all that is built from it. Start-up, reload and takeover all put
 * one in force by the same steps, on the control thread: prepare, commit, publish, listen, free.
 * Only preparing can fail, and it leaves the config in force serving.
 */
#pragma once

#include "base/prealloc.h"
#include "control/instance.h"

/* Before the commit, the new config and what is built from it; after the commit, the old ones. */
struct generation {
    struct instance *instance;
    struct config *config;
    struct sizing sizing;
    struct snapshot *snapshot;
    struct bindings bindings;
    struct prealloc publications;  /* the messages that give each worker the snapshot */
    struct prealloc socket_orders; /* the messages that give or take listening sockets */
    struct line_output access_log; /* its `fd` is -1 for none */
    bool changes_timeouts;         /* of a listener, so its sessions' timers must be set anew */
};

/* Takes ownership of the config, and allocates all that the next three steps need. On failure it
 * logs the cause and returns false. Call generation_free() either way. */
bool generation_prepare(struct generation *next, struct instance *instance, struct config *config);
/* The commit of a reload: swaps the prepared config, snapshot and bindings into the instance. It
 * cannot fail. `next` is left holding the generation before. */
void generation_commit(struct generation *next, struct instance *instance);
/* After the commit: switches the logs, refreshes the pools, and sends the workers the new
 * snapshot. It cannot fail. */
void generation_publish(struct generation *before, struct instance *instance);
/* After publishing: starts accepting on the new bindings, and closes the old. It cannot fail. */
void generation_listen(struct generation *before, struct instance *instance);
/* Frees what the generation holds. If it was not committed, this cancels what was prepared. */
void generation_free(struct generation *generation);
