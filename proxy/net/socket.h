/* The calls on a TCP or Unix stream socket that finish at once. Failures are a negative errno. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/util.h"
#include "net/peer.h"

/* The most unsent bytes that a TCP socket takes. Without a limit, a stalled reader pins megabytes
 * in the send queue. */
#define SOCKET_UNSENT_LIMIT (128 * KIB)

/* Readies a socket for relaying; a listener passes this on to what it accepts. From here on,
 * closing it sends a reset unless socket_close() is told that the stream is whole, so not even a
 * crash makes a cut stream look complete. */
int socket_configure(int fd, int family);
/* Calls setsockopt() for an option that is an int. */
int socket_set_option(int fd, int level, int name, int value);
/* Closes the socket. If the stream is `whole`, a configured socket ends with a FIN and not a
 * reset. */
void socket_close(int fd, bool whole);
/* Sets whether closing the socket resets its connection. 0 or -errno. */
int socket_set_reset_on_close(int fd, bool reset);
/* Does what a close would, to a connection or a listener that another process may have too. */
void socket_end_for_all(int fd, bool whole);

/* Opens a non-blocking stream socket of the address's family, and returns its descriptor. */
int socket_open(const union address *address);
/* Makes a connect come from that address, on a port that connect() picks: it then has to be unique
 * only for the destination. A `foreign` address needs CAP_NET_RAW or CAP_NET_ADMIN. */
int socket_bind_source(int fd, const struct peer *source, bool foreign);
/* Starts connecting. When the socket turns writable, call socket_finish_connect(). */
int socket_connect(int fd, const union address *address);
/* The result of a connect: 0, an error, or -EINPROGRESS after a spurious wake-up. Unless it
 * `may_have_failed`, only a connection to itself is looked for, which counts as refused. */
int socket_finish_connect(int fd, const union address *address, bool may_have_failed);
/* Whether a connect's error means that the connection was made, and the peer has reset it since. */
bool socket_error_is_reset(int error);
/* Whether an error means that this host ran out of something, and says nothing about the peer. */
bool socket_error_is_shortage(int error);

/* The remote end of a connection on a socket of that family, also after a reset. */
struct peer socket_remote(int fd, int family);
/* The local end of a connection. */
struct peer socket_local(int fd);

/* Returns the number of bytes read, or 0 at the end of the stream. */
ssize_t socket_read(int fd, void *data, size_t capacity);
/* Returns the number of bytes taken, which may be fewer than `length`. Raises no SIGPIPE. */
ssize_t socket_write(int fd, const void *data, size_t length);
/* Like socket_write(), but holds the last packet back to go with the FIN. If all was taken,
 * socket_send_fin() must follow. */
ssize_t socket_write_last(int fd, const void *data, size_t length);
/* Shuts down the sending side. An error is left for the next read. */
void socket_send_fin(int fd);
/* How many bytes wait to be read. */
int socket_input_length(int fd);
/* Before a TCP connect, lets the handshake's last ACK wait for the first bytes. Turn it off once
 * they are sent, or a server's second small write would wait for a delayed ACK. */
void socket_hold_ack(int fd, bool hold);
/* Before a connect that only tests for a listener: makes the close reset the connection in place of
 * the handshake's last ACK, so that the server never accepts it. The close must come within 200 ms
 * (TCP_DELACK_MAX) of the server's answer; then the kernel sends the ACK. No effect on a Unix
 * socket. */
void socket_stay_unaccepted(int fd, int family);
/* Changes how many unsent bytes a TCP socket takes. */
void socket_queue_up_to(int fd, int bytes);
/* Makes reads return 0 once the bytes already received are gone, and wakes a waiting one. */
void socket_end_input(int fd);
/* The pending error, or 0. The kernel reports an error once, to whichever call comes first. */
int socket_take_error(int fd);
/* For a TCP socket whose reads return 0: true if the peer sent a FIN, false if the connection broke
 * and another call took the error. */
bool socket_received_fin(int fd);

/* Has the kernel probe a silent peer often enough to tell within `timeout_ms` that it is gone. */
void socket_keep_alive(int fd, int64_t timeout_ms);

/* What the kernel knows of a TCP connection's progress. */
struct socket_condition {
    bool closed;         /* the kernel will neither send nor receive again */
    bool unsent;         /* bytes wait for the peer's window */
    bool unacknowledged; /* bytes are on their way */
    bool unanswered;     /* the peer has ignored a retransmission or a probe */
    int64_t since_sent;  /* milliseconds since bytes last left; NEVER while they are being resent */
    int64_t since_heard; /* milliseconds since anything came from the peer */
};

/* Reads a socket's condition. A Unix socket, which has nothing under way, always shows as
 * closed. */
struct socket_condition socket_inspect(int fd);

/* What the two ends of a TCP connection have agreed on, and learnt of their path. */
struct tcp_traits {
    bool is_established;
    bool has_timestamps;
    bool has_sack;
    bool has_ecn;
    uint8_t peer_scale; /* of the windows that the peer sends */
    uint8_t own_scale;
    int send_size;    /* the most data in a segment to the peer */
    int receive_size; /* the most that we have offered to take in one */
    int mtu;
    int round_trip_us; /* the shortest seen */
};

/* All zeroes if the socket does not tell. */
struct tcp_traits socket_traits(int fd);

/* How a connection is doing, for an operator. A figure that the socket does not tell is -1. */
struct socket_figures {
    int round_trip_us;   /* smoothed */
    int retransmissions; /* segments that we have sent again, in all */
    int send_queue;      /* bytes written, and not yet acknowledged */
    int receive_queue;   /* bytes that have arrived, and wait to be read */
};

/* Reads them, in three system calls. A Unix socket tells only its receive queue, and a negative
 * `fd` nothing. */
struct socket_figures socket_figures(int fd);

/* For a Unix socket: a measure of what its peer has not read yet. */
int socket_unread(int fd);
