#pragma once

#include "worker/session.h"

/* Connects a new session to a backend of the pool, which is in the worker's snapshot. Nothing is
 * read from the client until then, so a retry never repeats or loses payload. */
void dial_start(struct session *session, struct pool *pool);
