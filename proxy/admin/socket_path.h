/* Where the admin socket is, for the server and its clients alike. */
#pragma once

#include <stdbool.h>
#include <sys/un.h>

/* False if the path is too long for a Unix socket. */
bool admin_address(struct sockaddr_un *address, const char *path);
/* The default places, best first. False if there is none of that rank. */
bool admin_default_address(struct sockaddr_un *address, unsigned rank);

/* A connected socket whose calls time out, or a negative errno. */
int admin_connect(const struct sockaddr_un *address);
