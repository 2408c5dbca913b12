/* What a worker needs of PHASE_DIALLING, in which a session connects to a backend. */
#pragma once

#include "session/session.h"

/* Gives up the connect in progress, at no cost in retries, and picks a backend anew. */
void dial_again(struct session *session);
/* Whether the backend of this attempt must first be asked for TLS, in PostgreSQL's way. */
bool dial_asks_for_tls(const struct session *session);
/* Counts a connection that is ready for the client's bytes, and starts the relay. `error` is 0, or
 * says that the backend has reset it already. */
void dial_finish(struct session *session, int error);
