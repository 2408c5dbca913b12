/* Follows sd_listen_fds(3) directly, so that libsystemd is not needed. */
#include "host/activation.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"

static long number_in(const char *variable)
{
    return strtol(getenv(variable) ?: "", NULL, 10);
}

int activation_take_count(void)
{
    static bool is_taken;
    long count = !is_taken && number_in("LISTEN_PID") == getpid() ? number_in("LISTEN_FDS") : 0;

    is_taken = true;
    return (int)CLAMP(count, 0, INT_MAX - FIRST_PASSED_FD);
}

static int get_option(int fd, int level, int name)
{
    int value = 0;

    getsockopt(fd, level, name, &value, &(socklen_t){sizeof(value)});
    return value;
}

const char *activation_inspect(int fd, struct listen_options *options)
{
    union address *address = &options->address;

    memset(address, 0, sizeof(*address));
    if (getsockname(fd, &address->any, &(socklen_t){sizeof(*address)}) < 0)
        return strerror(errno);
    int family = address->any.sa_family;
    if (get_option(fd, SOL_SOCKET, SO_TYPE) != SOCK_STREAM ||
        (family != AF_UNIX && get_option(fd, SOL_SOCKET, SO_PROTOCOL) != IPPROTO_TCP))
        return "it is neither TCP nor a Unix stream; use ListenStream=";
    if (!get_option(fd, SOL_SOCKET, SO_ACCEPTCONN))
        return "it does not listen; use Accept=no";
    options->both_families = family == AF_INET6 && address_is_wildcard(address) &&
                             !get_option(fd, IPPROTO_IPV6, IPV6_V6ONLY);
    return fcntl(fd, F_SETFL, O_NONBLOCK) < 0 || fcntl(fd, F_SETFD, FD_CLOEXEC) < 0
               ? strerror(errno)
               : NULL;
}
