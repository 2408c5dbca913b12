/* A worker's listening sockets, and the admission of what they accept. */
#pragma once

#include "worker/state.h"

/* Looks every listener up in the worker's new snapshot. */
void acceptors_reroute(struct worker *worker);
/* Takes what is queued on each socket, and closes it. */
void acceptors_close(struct worker *worker);
/* The callback of the worker's `resume_accepting` timer. */
void acceptors_resume(struct timer *timer);

/* Frees what it can and stops accepting for a moment, after `action` ran out of something. */
void acceptors_back_off(struct worker *worker, const char *action, int error);
