#include "io/intercept.h"

#include <errno.h>
#include <unistd.h>

#include "io/socket.h"

/* SO_ORIGINAL_DST and IP6T_SO_ORIGINAL_DST, whose headers clash with libc's. */
#define OPTION_ORIGINAL_DESTINATION 80

bool intercept_by_redirect(int fd, struct peer *destination)
{
    struct peer local = socket_local(fd);
    union address address = peer_to_address(&local);
    socklen_t length = address_length(&address);

    if (getsockopt(fd, local.kind == PEER_IPV4 ? IPPROTO_IP : IPPROTO_IPV6,
                   OPTION_ORIGINAL_DESTINATION, &address, &length) < 0)
        return false;
    *destination = peer_from_address(&address);
    return !peer_equal(destination, &local);
}

/* In doubt, it is. */
static bool is_own_address(const struct peer *peer)
{
    union address address = peer_to_address(peer);
    int fd = socket_open(&address);

    if (fd < 0)
        return true;
    int error = socket_bind_source(fd, peer, false);
    close(fd);
    return error != -EADDRNOTAVAIL;
}

/* TPROXY leaves the packet as it is, so the socket's own address is the destination. */
bool intercept_by_tproxy(int fd, uint16_t listening_port, struct peer *destination)
{
    *destination = socket_local(fd);
    return destination->port != listening_port || !is_own_address(destination);
}
