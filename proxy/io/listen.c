#include "io/listen.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/socket.h"

static bool set_flag(int fd, int level, int name, bool value)
{
    return socket_set_option(fd, level, name, value) == 0;
}

/* The first socket binds before it agrees to share. Otherwise a second instance would join the
 * first one's group unnoticed and take half of its clients. */
static int listen_on_port(int fd, const struct listen_options *options, bool first)
{
    const union address *address = &options->address;
    bool listening = set_flag(fd, SOL_SOCKET, SO_REUSEADDR, true) &&
                     set_flag(fd, SOL_SOCKET, SO_REUSEPORT, !first) &&
                     (address->any.sa_family != AF_INET6 ||
                      set_flag(fd, IPPROTO_IPV6, IPV6_V6ONLY, !options->both_families)) &&
                     (!options->free_bind || set_flag(fd, IPPROTO_IP, IP_FREEBIND, true)) &&
                     (!options->transparent || set_flag(fd, IPPROTO_IP, IP_TRANSPARENT, true)) &&
                     bind(fd, &address->any, address_length(address)) == 0 &&
                     set_flag(fd, SOL_SOCKET, SO_REUSEPORT, true) &&
                     listen(fd, LISTEN_BACKLOG) == 0;

    return listening ? 0 : -errno;
}

static int remove_if_stale(const union address *address)
{
    struct stat status;

    if (lstat(address_file(address), &status) < 0)
        return 0;
    if (!S_ISSOCK(status.st_mode))
        return -ENOTSOCK;
    int fd = socket_open(address);
    if (fd < 0)
        return fd;
    int error = socket_connect(fd, address);
    close(fd);
    if (error == -ECONNREFUSED)
        return unlink(address_file(address)) < 0 ? -errno : 0;
    return !error || error == -EAGAIN || error == -EPROTOTYPE ? -EADDRINUSE : error;
}

/* Nobody can connect before listen(), so the file's first mode and owner do not matter. */
static int listen_on_path(int fd, const struct listen_options *options)
{
    const union address *address = &options->address;
    const char *file = address_file(address);
    int error = file ? remove_if_stale(address) : 0;

    if (error)
        return error;
    if (bind(fd, &address->any, address_length(address)) < 0)
        return -errno;
    if ((!file ||
         (chmod(file, options->mode) == 0 && lchown(file, options->uid, options->gid) == 0)) &&
        listen(fd, LISTEN_BACKLOG) == 0)
        return 0;
    error = -errno;
    if (file)
        unlink(file);
    return error;
}

int listen_open_group(const struct listen_options *options, int *fds, size_t count)
{
    int family = options->address.any.sa_family;
    size_t opened = 0;
    int error = 0;

    while (opened < count && !error) {
        int fd = socket_open(&options->address);

        if (fd < 0) {
            error = fd;
            break;
        }
        fds[opened++] = fd;
        error = socket_configure(fd, family, options->receive_buffer);
        if (!error)
            error = family == AF_UNIX ? listen_on_path(fd, options)
                                      : listen_on_port(fd, options, opened == 1);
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
