/* The admin socket. A client sends one line and gets one line back. */
#pragma once

#include "admin/crowd.h"
#include "control/instance.h"

/* Starts as all zeroes. */
struct admin_server {
    struct instance *instance;
    struct evconnlistener *listener; /* NULL when running without the socket */
    struct crowd crowd;
};

/* Serves on the instance's admin socket, if it has one. Clients stay. */
void admin_server_follow(struct admin_server *server, struct instance *instance);
/* A reply that is under way is cut, and so lacks its closing brace and newline. */
void admin_server_close(struct admin_server *server);
