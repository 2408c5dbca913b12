/* What a worker needs of PHASE_PREREAD, in which a session reads what it is routed by. */
#pragma once

#include "session/session.h"

/* The callback of a loop's `make_room` timer. While new connections wait for slots or memory, it
 * ends the sessions that have stalled in preread, oldest first. */
void preread_make_room(struct timer *timer);

/* A client can stall in its TLS handshake just as well, so that phase shares these. */

/* Lists the session among those that wait for their client, and sets its timer. It is charged for
 * `held` bytes, which may end it. */
void preread_join(struct session *session, size_t held);
/* Takes the session off that list. */
void preread_leave(struct session *session);
/* Notes that the client has been sent something, so that its silence counts from now. */
void preread_note_answer(struct session *session);
