/* Thin wrappers, each with the kernel behaviour that it depends on noted beside it. */
#include "net/socket.h"

#include <errno.h>
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/util.h"

#define STATE_ESTABLISHED 1
#define STATE_SYN_SENT 2 /* the header that names these two clashes with linux/tcp.h */
#define STATE_CLOSE 7
#define OPTION_RTO_MAX_MS 44 /* TCP_RTO_MAX_MS, from Linux 6.15 */
#define LONGEST_KEEPALIVE_S 32767

int socket_set_option(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof(value)) < 0 ? -errno : 0;
}

int socket_set_reset_on_close(int fd, bool reset)
{
    struct linger linger = {.l_onoff = reset};

    return setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger)) < 0 ? -errno : 0;
}

int socket_configure(int fd, int family)
{
    if (family == AF_UNIX)
        return 0;
    int error = socket_set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);

    if (!error)
        error = socket_set_option(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, SOCKET_UNSENT_LIMIT);
    return error ? error : socket_set_reset_on_close(fd, true);
}

void socket_close(int fd, bool whole)
{
    if (whole)
        socket_set_reset_on_close(fd, false);
    close(fd);
}

/* Connecting to AF_UNSPEC resets a TCP connection, and stops a listener. A Unix socket refuses
 * that, and is shut down instead. */
void socket_end_for_all(int fd, bool whole)
{
    struct sockaddr nowhere = {.sa_family = AF_UNSPEC};

    if (whole)
        socket_send_fin(fd);
    else if (connect(fd, &nowhere, sizeof(nowhere)) < 0)
        shutdown(fd, SHUT_RDWR);
}

int socket_open(const union address *address)
{
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    return fd < 0 ? -errno : fd;
}

int socket_bind_source(int fd, const struct peer *source, bool foreign)
{
    union address address = peer_to_address(source);
    int error = socket_set_option(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);

    if (!error && foreign)
        error = socket_set_option(fd, IPPROTO_IP, IP_TRANSPARENT, 1);
    if (error)
        return error;
    address_set_port(&address, 0);
    return bind(fd, &address.any, address_length(&address)) < 0 ? -errno : 0;
}

/* Connects a datagram socket to find out, which sends nothing and needs no free TCP port. */
static bool has_route(const union address *address)
{
    int fd = socket(address->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return true;
    bool routed = connect(fd, &address->any, address_length(address)) == 0 || errno == EAGAIN;
    close(fd);
    return routed;
}

int socket_connect(int fd, const union address *address)
{
    if (connect(fd, &address->any, address_length(address)) == 0 || errno == EINPROGRESS)
        return 0;
    int error = -errno;
    /* The same error stands for running out of ports, and for having no address of that family. */
    return error == -EADDRNOTAVAIL && !has_route(address) ? -ENETUNREACH : error;
}

static bool is_connecting(int fd)
{
    struct tcp_info info;

    return getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)}) == 0 &&
           info.tcpi_state == STATE_SYN_SENT;
}

/* If nothing listens on a local port, the kernel may give that very port to a socket that connects
 * to it, which then reaches itself. */
int socket_finish_connect(int fd, const union address *address, bool may_have_failed)
{
    if (may_have_failed && is_connecting(fd))
        return -EINPROGRESS;
    int error = may_have_failed ? socket_take_error(fd) : 0;

    if (error || address_port(address) < FIRST_UNPRIVILEGED_PORT)
        return error;
    struct peer local = socket_local(fd);
    struct peer remote = peer_from_address(address);
    if (local.port != remote.port || !(peer_equal(&local, &remote) || address_is_wildcard(address)))
        return 0;
    socket_set_reset_on_close(fd, true); /* TIME_WAIT would keep the port from its server */
    return -ECONNREFUSED;
}

bool socket_error_is_reset(int error)
{
    return error == -ECONNRESET || error == -EPIPE;
}

bool socket_error_is_shortage(int error)
{
    return error == -EMFILE || error == -ENFILE || error == -ENOMEM || error == -ENOBUFS ||
           error == -EADDRNOTAVAIL;
}

/* getpeername() fails after a reset. SO_PEERNAME does not, but wants the exact length. */
struct peer socket_remote(int fd, int family)
{
    union address address = {.un = {.sun_family = (sa_family_t)family}};
    socklen_t length = address_length(&address);

    if (family != AF_UNIX)
        getsockopt(fd, SOL_SOCKET, SO_PEERNAME, &address, &length);
    return peer_from_address(&address);
}

struct peer socket_local(int fd)
{
    union address address = {.un = {.sun_family = AF_UNIX}};

    getsockname(fd, &address.any, &(socklen_t){sizeof(address)});
    return peer_from_address(&address);
}

ssize_t socket_read(int fd, void *data, size_t capacity)
{
    ssize_t result = recv(fd, data, capacity, 0);

    return result < 0 ? -errno : result;
}

static ssize_t write_with(int fd, const void *data, size_t length, int flags)
{
    ssize_t result = send(fd, data, length, MSG_NOSIGNAL | flags);

    return result < 0 ? -errno : result;
}

ssize_t socket_write(int fd, const void *data, size_t length)
{
    return write_with(fd, data, length, 0);
}

ssize_t socket_write_last(int fd, const void *data, size_t length)
{
    return write_with(fd, data, length, MSG_MORE);
}

/* Unlike a peek, SIOCINQ leaves a pending error where it is. */
int socket_input_length(int fd)
{
    int queued;

    return ioctl(fd, SIOCINQ, &queued) < 0 ? 0 : queued;
}

void socket_hold_ack(int fd, bool hold)
{
    socket_set_option(fd, IPPROTO_TCP, TCP_QUICKACK, !hold);
}

void socket_stay_unaccepted(int fd, int family)
{
    if (family == AF_UNIX)
        return;
    socket_hold_ack(fd, true);
    socket_set_reset_on_close(fd, true);
}

void socket_queue_up_to(int fd, int bytes)
{
    socket_set_option(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, bytes);
}

void socket_send_fin(int fd)
{
    /* This fails only on a broken socket, and leaves its error for the next read. */
    shutdown(fd, SHUT_WR);
}

void socket_end_input(int fd)
{
    shutdown(fd, SHUT_RD);
}

int socket_take_error(int fd)
{
    int error;
    socklen_t length = sizeof(error);

    return getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &length) < 0 ? -errno : -error;
}

/* TCP_INQ reports an empty queue as one byte if, and only if, a FIN has arrived. */
bool socket_received_fin(int fd)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    char byte;
    struct iovec data = {.iov_base = &byte, .iov_len = 1};
    struct msghdr message = {.msg_iov = &data,
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof(control)};
    int queued = 0;

    if (socket_set_option(fd, IPPROTO_TCP, TCP_INQ, 1) < 0 || recvmsg(fd, &message, MSG_PEEK) < 0)
        return false;
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (header && header->cmsg_type == TCP_CM_INQ)
        memcpy(&queued, CMSG_DATA(header), sizeof(queued));
    return queued > 0;
}

/* Not TCP_USER_TIMEOUT: that also drops a live peer whose window stays shut. */
void socket_keep_alive(int fd, int64_t timeout_ms)
{
    int timeout = (int)MIN(timeout_ms / 1000, LONGEST_KEEPALIVE_S);
    int idle = MAX(timeout / 2, 1);
    int interval = MAX(timeout / 8, 1);

    socket_set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    /* In this order, the idle time counts from the last packet and not from now. */
    socket_set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, idle);
    socket_set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, interval);
    socket_set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, CLAMP((timeout - idle) / interval - 1, 1, 3));
    /* Keepalive rests while bytes are queued, and window probes back off to two minutes. */
    socket_set_option(fd, IPPROTO_TCP, OPTION_RTO_MAX_MS, MIN(interval, 120) * 1000);
}

struct socket_condition socket_inspect(int fd)
{
    struct tcp_info info = {0};
    socklen_t length = sizeof(info);

    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &length) < 0 || info.tcpi_state == STATE_CLOSE)
        return (struct socket_condition){.closed = true, .since_sent = NEVER};
    int64_t since_heard = MIN(info.tcpi_last_ack_recv, info.tcpi_last_data_recv);
    bool resending = info.tcpi_retransmits > 0;
    return (struct socket_condition){
        .unsent = info.tcpi_notsent_bytes > 0,
        .unacknowledged = info.tcpi_unacked > 0,
        /* One open probe may simply be on its way. */
        .unanswered = info.tcpi_probes > 1 || (resending && info.tcpi_last_data_sent < since_heard),
        .since_sent = resending ? NEVER : info.tcpi_last_data_sent,
        .since_heard = since_heard,
    };
}

int socket_unread(int fd)
{
    int unread;

    return ioctl(fd, SIOCOUTQ, &unread) < 0 ? 0 : unread;
}

struct tcp_traits socket_traits(int fd)
{
    struct tcp_info info = {0};

    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
    return (struct tcp_traits){.is_established = info.tcpi_state == STATE_ESTABLISHED,
                               .has_timestamps = info.tcpi_options & TCPI_OPT_TIMESTAMPS,
                               .has_sack = info.tcpi_options & TCPI_OPT_SACK,
                               .has_ecn = info.tcpi_options & TCPI_OPT_ECN,
                               .peer_scale = info.tcpi_snd_wscale,
                               .own_scale = info.tcpi_rcv_wscale,
                               .send_size = (int)info.tcpi_snd_mss,
                               .receive_size = (int)info.tcpi_advmss,
                               .mtu = (int)info.tcpi_pmtu,
                               .round_trip_us = (int)MIN(info.tcpi_min_rtt, INT32_MAX / 2)};
}

/* On a Unix socket, SIOCOUTQ counts the kernel's memory and not the stream's bytes. */
struct socket_figures socket_figures(int fd)
{
    struct socket_figures figures = {-1, -1, -1, -1};
    struct tcp_info info = {0};

    if (fd < 0)
        return figures;
    figures.receive_queue = socket_input_length(fd);
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)}) < 0)
        return figures;
    if (info.tcpi_rtt > 0)
        figures.round_trip_us = (int)MIN(info.tcpi_rtt, INT32_MAX);
    figures.retransmissions = (int)MIN(info.tcpi_total_retrans, INT32_MAX);
    figures.send_queue = socket_unread(fd);
    return figures;
}
