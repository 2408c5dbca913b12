/* How much of the memory budget a session or a flow may take now. These functions only answer, on
 * any thread; credit.c takes the memory. Sizes are bytes, and a distance is a round trip in whole
 * milliseconds. */
#pragma once

#include "host/sizing.h"
#include "net/socket_buffers.h"
#include "session/loop.h"

/* Whether there is so much memory that the kernel may size buffers as it likes. */
bool allowance_is_ample(const struct session_shared *shared);
/* Whether buffers that are hardly used should shrink. */
bool allowance_is_short(const struct session_shared *shared);
/* Whether that many new sessions fit, if their clients come with a buffer of that size. */
bool allowance_admits(int64_t sessions, int receive_buffer);
/* What a new session of that listener needs beyond that, until it relays. */
static inline int allowance_for_handshakes(const struct policy *policy)
{
    return policy->tls_legs * TLS_HANDSHAKE_MEMORY;
}
/* Whether a session may take that much more, and still leave some room for new ones. */
bool allowance_fits(int64_t bytes);

/* The receive buffer that a listening socket should give to new connections. */
struct first_window allowance_for_clients(const struct session_shared *shared);
/* The receive buffer that a backend connection should begin with. `is_far` says that the backend is
 * a millisecond or more away. */
struct first_window allowance_for_dial(const struct session_shared *shared, bool is_far);

/* The largest size for a receive buffer that has `size` now, and has taken `run` bytes without a
 * pause. */
int allowance_to_receive(const struct session_shared *shared, int distance, int size, int64_t run);
/* The size to which a receive buffer that is hardly used may shrink. */
int allowance_at_rest(const struct session_shared *shared);
/* The limit for a send queue that is charged `size` now. `is_slow` says that its reader lags. */
int allowance_to_send(const struct session_shared *shared, int distance, int size, bool is_slow);
