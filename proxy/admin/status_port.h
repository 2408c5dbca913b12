/* The HTTP server of the status port, and its limits. */
#pragma once

#include "control/instance.h"

struct status_client {
    struct bufferevent *stream; /* held */
    int64_t since;
};

/* Starts as all zeroes. */
struct status_port {
    struct evhttp *http;
    struct bytes sockets;      /* pointers to struct evhttp_bound_socket */
    struct bytes next_sockets; /* the same, prepared for a reload */
    struct event *tidy;
    struct status_client clients[STATUS_CLIENTS]; /* oldest first */
    size_t client_count;
};

/* As in struct instance_hooks, for the status sockets. Clients stay. */
bool status_port_prepare(struct status_port *port, struct instance *instance,
                         const struct bindings *plan);
void status_port_settle(struct status_port *port, bool is_committed);
void status_port_close(struct status_port *port);
