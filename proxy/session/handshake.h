/* What a worker needs of the two phases that do a TLS handshake. */
#pragma once

#include "session/session.h"

/* Whether a handshake waits for its turn, so that the loop must not sleep. */
static inline bool handshakes_are_due(const struct session_loop *loop)
{
    return !TAILQ_EMPTY(&loop->handshakes[0]) || !TAILQ_EMPTY(&loop->handshakes[1]);
}

/* Advances the handshakes that are due, for a share of this turn. */
void handshakes_run(struct session_loop *loop);
