#pragma once

#include <sys/socket.h>

#include "base/address.h"

#define LISTEN_BACKLOG 4096
#define LISTEN_ACCEPT_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)

struct listen_options {
    union address address;
    bool both_families; /* for an IPv6 wildcard */
    int receive_buffer; /* as for tcp_configure() */
};

/* Opens `count` listening sockets that share the address, or none. Fails with -EADDRINUSE if
 * anything else listens there, even with SO_REUSEPORT. */
int listen_open_group(const struct listen_options *options, int *fds, size_t count);

/* A connection, or a negative errno. */
int listen_accept(int fd);
