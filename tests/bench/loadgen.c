/*
 * Plays both the clients and the backend of one benchmark round, in one thread, and checks every
 * byte that arrives. Prints what was done, how long it took, and how long the proxy's CPU was busy.
 *
 *   loadgen MODE SIZE SESSIONS RATE PROXY_IP PROXY_PORT DEVICE BACKEND_PORT MILLISECONDS PROXY_CPU
 *           [WARM_UP_MILLISECONDS BACKEND_NAMESPACE]
 *
 * With the last two, the backend listens in the network namespace that has that file.
 *
 *   exchange  each session sends SIZE bytes, gets SIZE back, and repeats; if RATE is not 0, the
 *             sessions take turns at random moments, that many a second, and latency counts from
 *             when each was due
 *   connect   the same once, on a new connection each time
 *   proxied   the same, after a PROXY header
 *   named     the same, but the request is a ClientHello for any of 10,000 names, and on loopback
 *             comes from any of 65,536 addresses
 *   download  the backend sends without end, SIZE bytes a call
 *   upload    the client does
 *   flood     a download that is neither copied nor checked, so that the proxy is the bottleneck
 *   hellos    each client starts a TLS handshake and leaves at the answer, for the same reason
 *
 * MODE/KIND adds TLS to exchange, connect, download, upload or hellos. cipher.h has the kinds.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <time.h>
#include <unistd.h>

#include "cipher.h"
#include "hello.h"
#include "meter.h"

#define PERIOD 65521 /* prime, so that no lost or repeated block leaves the pattern in step */
#define CHUNK CIPHER_MOST_READ
#define MAX_FDS 20000
#define ENDLESS INT64_MAX
#define CONNECTS_PER_TURN 64
#define WARM_UP_S 0.15
#define SET_UP_LIMIT_S 20.0
#define LONGEST_WAIT_S 0.01
#define PROXY_HEADER "PROXY TCP4 192.0.2.1 192.0.2.2 40000 443\r\n"

enum mode { EXCHANGE, CONNECT, PROXIED, NAMED, DOWNLOAD, UPLOAD, FLOOD, HELLOS, MODE_COUNT };

struct peer {
    bool open;
    bool is_client;
    bool awaits_room;
    bool awaits_header;
    bool awaits_turn;
    double began;
    int64_t sent;
    int64_t received;
    int64_t to_send;
    struct cipher *cipher; /* NULL on a plain socket */
};

static const char *const mode_names[MODE_COUNT] = {"exchange", "connect", "proxied", "named",
                                                   "download", "upload",  "flood",   "hellos"};
static struct peer peers[MAX_FDS];
static char pattern[PERIOD + CHUNK];
static enum mode mode;
static int64_t size;
static int64_t sessions;
static int64_t clients;
static int64_t accepted;
static double rate;
static double next_due;
static int next_turn; /* a descriptor */
static int highest_fd;
static struct sockaddr_in proxy;
static int poller;
static int listener;
static int zeroes; /* a file, for floods */

static bool is_one_shot(void)
{
    return mode == CONNECT || mode == PROXIED || mode == NAMED;
}

static void watch(int fd, int operation, bool for_room)
{
    struct epoll_event event = {.events = EPOLLIN | (for_room ? EPOLLOUT : 0), .data.fd = fd};

    if (epoll_ctl(poller, operation, fd, &event) < 0)
        err(1, "epoll_ctl");
    peers[fd].awaits_room = for_room;
}

static void close_peer(int fd, bool is_whole)
{
    cipher_close(peers[fd].cipher, is_whole);
    clients -= peers[fd].is_client;
    peers[fd].open = false;
    close(fd);
}

static void reset_on_close(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
}

static void drop_cut_stream(int fd)
{
    meter_add_error();
    close_peer(fd, false);
}

static ssize_t send_piece(int fd, size_t length)
{
    const char *piece = pattern + peers[fd].sent % PERIOD;

    if (peers[fd].cipher)
        return cipher_send(peers[fd].cipher, piece, length);
    return mode == FLOOD ? sendfile(fd, zeroes, &(off_t){0}, (size_t)size)
                         : send(fd, piece, length, MSG_NOSIGNAL);
}

static ssize_t receive_piece(int fd, char buffer[CHUNK])
{
    if (peers[fd].cipher)
        return cipher_receive(peers[fd].cipher, buffer);
    return mode == FLOOD ? recv(fd, NULL, INT32_MAX, MSG_TRUNC) : recv(fd, buffer, CHUNK, 0);
}

static void send_some(int fd)
{
    struct peer *peer = &peers[fd];
    size_t length = (size_t)MIN(MIN(peer->to_send, size), CHUNK);

    if (peer->awaits_header)
        peer->awaits_header =
            send(fd, PROXY_HEADER, strlen(PROXY_HEADER), MSG_NOSIGNAL | MSG_MORE) < 0;
    ssize_t sent = peer->awaits_header ? 0 : send_piece(fd, length);
    if (sent < 0 && errno != EAGAIN) {
        drop_cut_stream(fd);
        return;
    }
    peer->sent += MAX(sent, 0);
    peer->to_send -= MAX(sent, 0);
    bool needs_room = peer->to_send > 0 && !cipher_awaits_handshake(peer->cipher);
    if (is_one_shot() && !peer->is_client && peer->to_send == 0)
        close_peer(fd, true);
    else if (peer->awaits_room != needs_room)
        watch(fd, EPOLL_CTL_MOD, needs_room);
}

static void send_message(int fd, double began)
{
    peers[fd].began = began;
    peers[fd].to_send = size;
    send_some(fd);
}

static void send_hello(int fd)
{
    char hello[HELLO_SIZE];

    hello_write(hello, (unsigned)random());
    if (send(fd, hello, sizeof(hello), MSG_NOSIGNAL) != sizeof(hello))
        err(1, "send");
}

static void answer_hello(int fd, const char *data, size_t length)
{
    if (!hello_is_intact(data, length))
        errx(1, "a ClientHello was changed");
    send_message(fd, 0);
}

static void receive_some(int fd)
{
    static char buffer[CHUNK];
    struct peer *peer = &peers[fd];
    ssize_t got = receive_piece(fd, buffer);

    if (got < 0 && errno == EAGAIN)
        return;
    if (got == 0 && is_one_shot() && peer->is_client && peer->received == size) {
        close_peer(fd, true);
        return;
    }
    if (got <= 0) {
        drop_cut_stream(fd);
        return;
    }
    if (mode == HELLOS) {
        meter_add_exchange(peer->began);
        reset_on_close(fd);
        close_peer(fd, false);
        return;
    }
    if (mode == NAMED && !peer->is_client) {
        answer_hello(fd, buffer, (size_t)got);
        return;
    }
    if (mode != FLOOD && memcmp(buffer, pattern + peer->received % PERIOD, (size_t)got) != 0)
        errx(1, "wrong bytes after %ld good ones", (long)peer->received);
    peer->received += got;
    if (mode == DOWNLOAD || mode == UPLOAD || mode == FLOOD) {
        meter_add_bytes(got);
    } else if (peer->received % size == 0) {
        if (peer->is_client)
            meter_add_exchange(peer->began);
        /* A proxy that accepts one connection a turn needs minutes for thousands, if it is busy. */
        if (peer->is_client && mode == EXCHANGE && (rate > 0 || accepted < sessions))
            peer->awaits_turn = true;
        else if (!peer->is_client || mode == EXCHANGE)
            send_message(fd, peer->is_client ? meter_now() : 0);
    }
}

static void add_peer(int fd, bool is_client)
{
    struct peer peer = {.open = true,
                        .is_client = is_client,
                        .awaits_header = is_client && mode == PROXIED,
                        .began = meter_now(),
                        .cipher = mode == HELLOS ? NULL : cipher_open(fd, is_client)};

    if (fd >= MAX_FDS - 1)
        errx(1, "too many sessions");
    highest_fd = MAX(highest_fd, fd);
    if (is_client ? mode == UPLOAD : mode == DOWNLOAD || mode == FLOOD)
        peer.to_send = ENDLESS;
    else if (is_client && (mode == EXCHANGE || mode == CONNECT || mode == PROXIED))
        peer.to_send = size;
    peers[fd] = peer;
    watch(fd, EPOLL_CTL_ADD, false);
    if (mode == NAMED && is_client)
        send_hello(fd);
    else if (mode == HELLOS && cipher_replay_hello(fd) < 0)
        err(1, "send");
    else if (peer.to_send > 0)
        send_some(fd);
}

static int open_socket(void)
{
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);

    if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) < 0)
        err(1, "socket");
    return fd;
}

static void bind_anywhere_on_loopback(int fd)
{
    uint32_t ip = (uint32_t)IN_LOOPBACKNET << 24 | ((uint32_t)random() & 0xffff) << 8 | 1;
    struct sockaddr_in source = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(ip)};

    if (setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&source, sizeof(source)) < 0)
        err(1, "bind");
}

/* Returns how long the loop may wait. A late reply holds up the turns behind it, which stay due. */
static double send_what_is_due(void)
{
    for (; next_due > 0 && next_due <= meter_now() && clients > 0;
         next_due -= log(1 - drand48()) / rate) {
        while (!peers[next_turn].open || !peers[next_turn].is_client)
            next_turn = (next_turn + 1) % (highest_fd + 1);
        if (!peers[next_turn].awaits_turn)
            return LONGEST_WAIT_S;
        peers[next_turn].awaits_turn = false;
        send_message(next_turn++, next_due);
    }
    double wait = next_due > 0 ? next_due - meter_now() : LONGEST_WAIT_S;
    return MIN(MAX(wait, 0), LONGEST_WAIT_S);
}

static void run_turn(void)
{
    struct epoll_event events[256];

    for (int made = 0; clients < sessions && made < CONNECTS_PER_TURN; made++, clients++) {
        int fd = open_socket();

        if (mode == NAMED && proxy.sin_addr.s_addr == htonl(INADDR_LOOPBACK))
            bind_anywhere_on_loopback(fd);
        if (connect(fd, (struct sockaddr *)&proxy, sizeof(proxy)) < 0 && errno != EINPROGRESS)
            err(1, "connect");
        add_peer(fd, true);
    }
    struct timespec wait = {.tv_nsec = (long)(send_what_is_due() * 1e9)};
    int count = epoll_pwait2(poller, events, 256, &wait, NULL);
    for (int index = 0; index < count; index++) {
        int fd = events[index].data.fd;

        if (fd == listener) {
            for (; (fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0; accepted++)
                add_peer(fd, false);
            continue;
        }
        if (peers[fd].open && events[index].events & ~(uint32_t)EPOLLOUT)
            receive_some(fd);
        if (peers[fd].open && cipher_has_ended(peers[fd].cipher))
            receive_some(fd);
        /* A sender that does not await room has been waiting for its handshake. */
        if (peers[fd].open && peers[fd].to_send > 0 &&
            (events[index].events & EPOLLOUT || !peers[fd].awaits_room))
            send_some(fd);
    }
}

static void run_for(double seconds)
{
    for (double end = meter_now() + seconds; meter_now() < end;)
        run_turn();
}

static struct sockaddr_in address_of(const char *ip, const char *port)
{
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_port = htons((uint16_t)strtol(port, NULL, 10)),
                                .sin_addr.s_addr = inet_addr(ip)};
}

/* The backend answers on every address of that device. */
static int open_socket_in(const char *namespace)
{
    int own = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    int other = open(namespace, O_RDONLY | O_CLOEXEC);

    if (setns(other, CLONE_NEWNET) < 0)
        err(1, "%s", namespace);
    int fd = open_socket();
    if (setns(own, CLONE_NEWNET) < 0)
        err(1, "returning from %s", namespace);
    close(own);
    close(other);
    return fd;
}

static void set_up(const char *device, struct sockaddr_in backend, const char *namespace)
{
    struct rlimit limit;
    uint32_t state = 1;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
    for (size_t index = 0; index < sizeof(pattern); index++) {
        state = index % PERIOD == 0 ? 1 : state * 1664525 + 1013904223;
        pattern[index] = (char)(state >> 24);
    }
    zeroes = memfd_create("zeroes", 0);
    if (mode == FLOOD && (signal(SIGPIPE, SIG_IGN) == SIG_ERR || ftruncate(zeroes, size) < 0))
        err(1, "a file of zeroes");
    poller = epoll_create1(0);
    listener = namespace ? open_socket_in(namespace) : open_socket();
    prctl(PR_SET_TIMERSLACK, 1);
    if (setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        setsockopt(listener, SOL_SOCKET, SO_BINDTODEVICE, device, (socklen_t)strlen(device)) < 0 ||
        bind(listener, (struct sockaddr *)&backend, sizeof(backend)) < 0 ||
        listen(listener, SOMAXCONN) < 0)
        err(1, "listen");
    watch(listener, EPOLL_CTL_ADD, false);
    for (double end = meter_now() + SET_UP_LIMIT_S; mode != HELLOS && accepted < sessions;
         run_turn())
        if (meter_now() > end)
            errx(1, "only %ld sessions reached the backend", (long)accepted);
    for (int fd = 0; rate == 0 && fd <= highest_fd; fd++)
        if (peers[fd].awaits_turn)
            send_message(fd, meter_now());
}

/* Leaves the proxy nothing to finish, or to retry, during the next round. */
static void wind_down(void)
{
    sessions = 0;
    for (double end = meter_now() + SET_UP_LIMIT_S;
         (is_one_shot() || mode == HELLOS) && clients > 0 && meter_now() < end;)
        run_turn();
    for (int fd = 0; fd < MAX_FDS; fd++)
        if (peers[fd].open)
            reset_on_close(fd);
}

int main(int argc, char **argv)
{
    bool has_hosts = argc == 13;
    char *tls_kind = argc > 1 ? argv[1] : NULL;

    strsep(&tls_kind, "/");
    while ((argc == 11 || has_hosts) && mode < MODE_COUNT && strcmp(argv[1], mode_names[mode]) != 0)
        mode++;
    if ((argc != 11 && !has_hosts) || mode == MODE_COUNT ||
        (size = strtoll(argv[2], NULL, 10)) <= 0)
        errx(2, "usage: loadgen MODE SIZE SESSIONS RATE PROXY_IP PROXY_PORT DEVICE BACKEND_PORT "
                "MILLISECONDS PROXY_CPU [WARM_UP_MILLISECONDS BACKEND_NAMESPACE]");
    if (tls_kind)
        cipher_set_up(tls_kind, (size_t)MIN(size, CHUNK));
    sessions = strtoll(argv[3], NULL, 10);
    rate = strtod(argv[4], NULL);
    proxy = address_of(argv[5], argv[6]);
    set_up(argv[7], address_of("0.0.0.0", argv[8]), has_hosts ? argv[12] : NULL);
    next_due = rate > 0 ? meter_now() : 0;
    run_for(has_hosts ? strtod(argv[11], NULL) / 1000 : WARM_UP_S);

    meter_start(strtol(argv[10], NULL, 10));
    run_for(strtod(argv[9], NULL) / 1000);
    meter_print();
    wind_down();
    return 0;
}
