#include "admin/socket_path.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define TIMEOUT_S 5

static bool join(struct sockaddr_un *address, const char *start, const char *end)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    return snprintf(address->sun_path, sizeof(address->sun_path), "%s%s", start, end) <
           (int)sizeof(address->sun_path);
}

bool admin_address(struct sockaddr_un *address, const char *path)
{
    return join(address, path, "");
}

bool admin_default_address(struct sockaddr_un *address, unsigned rank)
{
    const char *runtime = getenv("XDG_RUNTIME_DIR");

    if (rank == 0)
        return admin_address(address, "/run/millrace/admin.sock");
    return rank == 1 && runtime && *runtime && join(address, runtime, "/millrace.sock");
}

int admin_connect(const struct sockaddr_un *address)
{
    struct timeval timeout = {.tv_sec = TIMEOUT_S};
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return -errno;
    if (setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) == 0 &&
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) == 0 &&
        connect(fd, (const struct sockaddr *)address, sizeof(*address)) == 0)
        return fd;
    int error = -errno;
    close(fd);
    return error;
}
