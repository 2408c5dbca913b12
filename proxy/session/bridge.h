/*
 * A TLS connection across a takeover. OpenSSL's state cannot leave its process, so the old process
 * goes on ciphering that leg, and passes its plain bytes through a socket pair. There it is a
 * session like any other, between TLS and the bridge, but with no backend, timeouts or log. The new
 * process has the real session, with the bridge as that leg.
 */
#pragma once

#include "session/transport.h"

struct transfer;

/* Whether the other process has closed its end. */
bool bridge_is_closed(const struct leg *leg);
/* In the old process, when a client's handshake is over: tells the new one. False if out of
 * memory. */
bool bridge_send_facts(struct session *session);

/* These three are for the control thread of the old process. */

/* Allocates the bridge for a TLS leg of a quiesced session, and changes nothing in the session.
 * Returns the new process's end, for the caller to send and close; or a negative errno. */
int bridge_prepare(struct transfer *transfer, enum side side);
/* Frees the transfer's bridges, if it has any. */
void bridge_cancel(struct transfer *transfer);
/* Moves the transfer's TLS legs into their bridges, and starts those on the loop that it came from.
 * The transfer is left to be discarded. It cannot fail. */
void bridge_commit(struct transfer *transfer);
