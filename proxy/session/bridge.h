/*
 * A TLS connection across a takeover. OpenSSL's state cannot leave its process, so the old process
 * goes on ciphering that leg, and passes its plain bytes through a socket pair. There it is a
 * session like any other, between TLS and the bridge, but with no backend, timeouts or log. The new
 * process has the real session, with the bridge as that leg.
 */
#pragma once

#include "session/transport.h"

/* Whether the other process has closed its end. */
bool bridge_is_closed(const struct leg *leg);
/* In the old process, when a client's handshake is over: tells the new one. False if out of
 * memory. */
bool bridge_send_facts(struct session *session);
