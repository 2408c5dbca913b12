#include "admin/socket_path.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define TIMEOUT_S 5

bool admin_default_address(union address *address, unsigned rank)
{
    const char *runtime = getenv("XDG_RUNTIME_DIR");
    char path[PATH_MAX];

    if (rank == 0)
        return address_from_path(address, "/run/millrace/admin.sock");
    if (rank > 1 || !runtime || *runtime != '/')
        return false;
    snprintf(path, sizeof(path), "%s/millrace.sock", runtime);
    return address_from_path(address, path);
}

int admin_connect(const union address *address)
{
    struct timeval timeout = {.tv_sec = TIMEOUT_S};
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return -errno;
    if (setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) == 0 &&
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) == 0 &&
        connect(fd, &address->any, address_length(address)) == 0)
        return fd;
    int error = -errno;
    close(fd);
    return error;
}
