/* The HTTP server of the status port, and its limits. */
#pragma once

#include "admin/crowd.h"
#include "control/instance.h"

/* Starts as all zeroes. */
struct status_port {
    struct instance *instance;
    struct evhttp *http;
    struct bytes sockets; /* pointers to struct evhttp_bound_socket */
    struct crowd crowd;
};

/* Serves on the instance's status sockets, and on no others. Clients stay. */
void status_port_follow(struct status_port *port, struct instance *instance);
/* A reply that is under way is cut with a reset. */
void status_port_close(struct status_port *port);
