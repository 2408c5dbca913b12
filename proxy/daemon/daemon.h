/* The life of a running process, from start-up to its exit. */
#pragma once

#include "control/instance.h"

/* Starts serving: afresh if `take_over_from` is NULL, or else in place of the instance whose admin
 * socket is there. Set the instance's `hooks`, `config_path` and `files`, and zero the rest. Takes
 * ownership of the config. On failure it logs the cause and returns false. Call daemon_close()
 * either way. */
bool daemon_open(struct instance *instance, struct config *config, const char *take_over_from);
/* As daemon_open(), on a zeroed instance, but only as far as detecting features and starting the
 * workers. It listens nowhere. */
bool daemon_dry_run(struct instance *instance, struct config *config);
/* Runs the control loop until the instance has drained, or has been taken over. */
void daemon_run(struct instance *instance);
/* After a takeover, runs until the last TLS connection has ended. The admin socket and the status
 * port must be closed by then. */
void daemon_linger(struct instance *instance);
/* Stops the threads, and frees all that the instance holds, also after a failed start. */
void daemon_close(struct instance *instance);
