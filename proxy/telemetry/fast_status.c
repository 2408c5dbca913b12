/* The names and meanings of the fast path's statuses. The manual's table is generated from these.
 */
#include "telemetry/fast_status.h"

const struct fast_status_info fast_statuses[FAST_STATUS_COUNT] = {
    [FAST_STATUS_OFF] = {"off", "The fast path was not in use on its listener when it connected"},
    [FAST_STATUS_NEW] = {"new", "It has not yet carried enough to be worth switching"},
    [FAST_STATUS_ARMED] = {"armed", "It switches at the next moment when nothing is in the proxy"},
    [FAST_STATUS_ON] = {"fast", "The kernel carries it"},
    [FAST_STATUS_UNIX] = {"unix", "One side is a Unix socket"},
    [FAST_STATUS_FAMILY] = {"family", "One side is IPv4 and the other IPv6"},
    [FAST_STATUS_OPTIONS] = {"options",
                             "The client uses timestamps or SACK, and the backend does not"},
    [FAST_STATUS_SEGMENT_SIZE] = {"segment_size",
                                  "One peer may send segments too large for the other"},
    [FAST_STATUS_ROUTE] =
        {"route", "A peer is at an address of this host other than loopback, or has no route"},
    [FAST_STATUS_UNSEEN] = {"unseen", "Its segments do not pass a device both ways as its sockets "
                                      "know them, as under NAT, IPsec or asymmetric routes; "
                                      "or a peer lets routers fragment them"},
    [FAST_STATUS_HALF_CLOSED] = {"half_closed", "One direction ended before the switch"},
    [FAST_STATUS_FULL] = {"full", "There was no room for it under fast_path_sessions"},
    [FAST_STATUS_DISTANCE] = {"distance", "A peer is farther away than fast_path_max_rtt"},
    [FAST_STATUS_TLS] = {"tls",
                         "millrace terminates or originates its TLS, or has answered starttls"},
};
