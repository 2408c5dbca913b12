/* Socket activation: the listening sockets that systemd passes to a process that it starts. */
#pragma once

#include "net/listen.h"

#define FIRST_PASSED_FD 3

/* How many descriptors were passed to this process, from FIRST_PASSED_FD on. Only the first call
 * gives them. */
int activation_take_count(void);
/* Makes a passed socket ready for accepting, and fills in its address and `both_families`. Returns
 * NULL, or why it cannot be used. */
const char *activation_inspect(int fd, struct listen_options *options);
