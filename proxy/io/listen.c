#include "io/listen.h"

#include <errno.h>
#include <unistd.h>

#include "io/tcp.h"

static bool set_flag(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof(value)) == 0;
}

/* The first socket binds before it agrees to share. Otherwise a second instance would join the
 * first one's group unnoticed and take half of its clients. */
static int start_listening(int fd, const struct listen_options *options, bool first)
{
    const union address *address = &options->address;
    bool listening = set_flag(fd, SOL_SOCKET, SO_REUSEADDR, true) &&
                     set_flag(fd, SOL_SOCKET, SO_REUSEPORT, !first) &&
                     (address->any.sa_family != AF_INET6 ||
                      set_flag(fd, IPPROTO_IPV6, IPV6_V6ONLY, !options->both_families)) &&
                     bind(fd, &address->any, address_length(address)) == 0 &&
                     set_flag(fd, SOL_SOCKET, SO_REUSEPORT, true) &&
                     listen(fd, LISTEN_BACKLOG) == 0;

    return listening ? 0 : -errno;
}

int listen_open_group(const struct listen_options *options, int *fds, size_t count)
{
    size_t opened = 0;
    int error = 0;

    while (opened < count && !error) {
        int fd = tcp_open(&options->address);

        if (fd < 0) {
            error = fd;
            break;
        }
        fds[opened++] = fd;
        error = tcp_configure(fd, options->receive_buffer);
        if (!error)
            error = start_listening(fd, options, opened == 1);
    }
    while (error && opened > 0)
        close(fds[--opened]);
    return error;
}

int listen_accept(int fd)
{
    int connection = accept4(fd, NULL, NULL, LISTEN_ACCEPT_FLAGS);

    return connection < 0 ? -errno : connection;
}
