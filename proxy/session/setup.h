/* The first steps of a session: who the client is, whether it may come in, and which pool it gets.
 * Each function may end the session instead. */
#pragma once

#include "session/session.h"

/* Opens a session for a connection that has its slot under max_connections, and takes it to preread
 * or to its dial. The session owns `fd`. */
void setup_open(struct session_loop *loop, const struct accept_context *context, int fd);
/* Resets a connection that has no slot under max_connections, and counts it under `reason`. */
void setup_refuse(struct session_loop *loop, int fd, enum close_reason reason);
/* Admits and routes a session anew that was quiesced before it relayed. It goes by the loop's
 * config or, if that has lost the session's listener, by the config that the session came in
 * under. */
void setup_resume(struct session *session);

/* Applies the access rules and per-client limits, once the real client is known. Returns false if
 * that ended the session. */
bool setup_admit(struct session *session);
/* Chooses the pool, and starts the client's handshake or the dial. `hello` is NULL if the client
 * sent none. With no route and no pool, the session ends as `if_unrouted`. */
void setup_route(struct session *session, const struct client_hello *hello,
                 enum close_reason if_unrouted);

/* Goes on from the client's TLS handshake, by the route that it has now. */
void setup_route_secured(struct session *session);

/* The address that the client connected to: from its PROXY header, or else from its socket. */
const struct peer *setup_server(struct setup *setup);
