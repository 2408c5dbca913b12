/* What concerns a session's real client across all listeners: bans, and the counts behind ctl
 * clients. Without a ban, nothing here writes to memory that workers share. */
#pragma once

#include "session/session.h"

/* Whether the session's PROXY header has yet to come, so that its real client is unknown. */
bool client_is_unknown(const struct session *session);
/* Whether a ban covers the session's client, which must be known. */
bool client_is_banned(struct session *session);

/* Counts the session as a new one of its client, unless that has been done. */
void client_count_opening(struct session *session);
/* Counts bytes for the session's client, by the side that sent them. */
void client_count_bytes(struct session *session, const int64_t bytes[2]);
/* Counts a refusal if the proxy has ended the session before it relayed. Call it while the session
 * still has its sockets and `setup`. */
void client_count_ending(struct session *session);
