/* The calls on a connected socket that finish at once. Failures are negative errno values. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/address.h"

/* Readies a socket for relaying; a listener passes this on to what it accepts. From here on,
 * closing it sends a reset unless tcp_close() is told that the stream is whole, so not even a
 * crash makes a cut stream look complete. `receive_buffer` is 0 to let the kernel tune it. */
int tcp_configure(int fd, int receive_buffer);
void tcp_close(int fd, bool whole);

/* A non-blocking socket of the address's family. */
int tcp_open(const union address *address);
/* Starts connecting. The socket turns writable when that is over, with tcp_take_error() set if it
 * failed. */
int tcp_connect(int fd, const union address *address);
/* Whether an error means that this host ran out of something, and says nothing about the peer. */
bool tcp_error_is_shortage(int error);

ssize_t tcp_read(int fd, void *data, size_t capacity);
ssize_t tcp_write(int fd, const void *data, size_t length);
void tcp_send_fin(int fd);
/* Makes reads return 0 once the bytes already received are gone, and wakes a waiting one. */
void tcp_end_input(int fd);
bool tcp_has_input(int fd);
/* The pending error, or 0. The kernel reports an error once, to whichever call comes first. */
int tcp_take_error(int fd);
/* For a socket whose reads return 0: true if the peer sent a FIN, false if the connection broke
 * and another call took the error. */
bool tcp_received_fin(int fd);

/* Has the kernel probe a silent peer often enough to tell within `timeout_ms` that it is gone. */
void tcp_keep_alive(int fd, int64_t timeout_ms);

struct tcp_condition {
    bool closed;         /* the kernel will neither send nor receive again */
    bool unsent;         /* bytes wait for the peer's window */
    bool unacknowledged; /* bytes are on their way */
    bool unanswered;     /* the peer has ignored a retransmission or a probe */
    int64_t since_sent;  /* milliseconds since bytes last left; NEVER while they are being resent */
    int64_t since_heard; /* milliseconds since anything came from the peer */
};

struct tcp_condition tcp_inspect(int fd);
