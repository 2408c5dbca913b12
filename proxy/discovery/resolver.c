#include "discovery/resolver.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/util.h"

#define MOST_QUERIES 64 /* at a time; a larger burst overflows the servers' buffers, and ours */
#define FIRST_TIMEOUT_MS 1000
#define TRIES 3
#define SHORTEST_PAUSE_MS 1000
#define LONGEST_RETRY_MS 4000
#define LONGEST_TTL_S 3600

struct resolver_socket {
    struct event *event;
    LIST_ENTRY(resolver_socket) link;
};

struct resolver {
    struct event_base *base;
    const struct config *config;
    ares_channel channel; /* NULL until it is needed */
    struct event *timer;
    LIST_HEAD(, resolver_socket) sockets;
    LIST_HEAD(, lookup) started;
    TAILQ_HEAD(, lookup) queued;
    size_t asked;
};

static void on_event(int fd, short events, void *argument);

static void forget_socket(struct resolver *resolver, int fd)
{
    struct resolver_socket *socket = LIST_FIRST(&resolver->sockets);

    while (socket && event_get_fd(socket->event) != fd)
        socket = LIST_NEXT(socket, link);
    if (!socket)
        return;
    LIST_REMOVE(socket, link);
    event_free(socket->event);
    free(socket);
}

/* A socket that cannot be watched only makes its queries time out. */
static void on_socket_state(void *argument, ares_socket_t fd, int readable, int writable)
{
    struct resolver *resolver = argument;
    short events = (short)((readable ? EV_READ : 0) | (writable ? EV_WRITE : 0));

    forget_socket(resolver, fd);
    struct resolver_socket *socket = events ? malloc(sizeof(*socket)) : NULL;
    if (!socket)
        return;
    socket->event = event_new(resolver->base, fd, (short)(events | EV_PERSIST), on_event, resolver);
    if (!socket->event) {
        free(socket);
        return;
    }
    event_add(socket->event, NULL);
    LIST_INSERT_HEAD(&resolver->sockets, socket, link);
}

static int set_servers(ares_channel channel, const struct text_list *servers)
{
    struct ares_addr_port_node *nodes = calloc(servers->count, sizeof(*nodes));

    for (size_t index = 0; nodes && index < servers->count; index++) {
        struct ares_addr_port_node *node = &nodes[index];
        struct peer ip;

        if (!peer_parse(&ip, servers->items[index].text)) {
            struct endpoint endpoint = config_endpoint(&servers->items[index]);

            peer_parse(&ip, endpoint.host);
            node->udp_port = node->tcp_port = endpoint.port;
        }
        node->family = ip.kind == PEER_IPV4 ? AF_INET : AF_INET6;
        memcpy(&node->addr, ip.ip, peer_ip_size(ip.kind));
        node->next = index + 1 < servers->count ? node + 1 : NULL;
    }
    int status = nodes ? ares_set_servers_ports(channel, nodes) : ARES_ENOMEM;
    free(nodes);
    return status;
}

static void close_channel(struct resolver *resolver)
{
    if (resolver->channel)
        ares_destroy(resolver->channel);
    resolver->channel = NULL;
}

static bool open_channel(struct resolver *resolver)
{
    struct ares_options options = {.timeout = FIRST_TIMEOUT_MS,
                                   .tries = TRIES,
                                   .sock_state_cb = on_socket_state,
                                   .sock_state_cb_data = resolver};
    int mask = ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_SOCK_STATE_CB;

#ifdef ARES_OPT_QUERY_CACHE /* turns it off: from 1.31 it would keep an empty answer for an hour   \
                             */
    mask |= ARES_OPT_QUERY_CACHE;
#endif

    if (ares_init_options(&resolver->channel, &options, mask) != ARES_SUCCESS)
        resolver->channel = NULL;
    else if (resolver->config->dns_servers.count > 0 &&
             set_servers(resolver->channel, &resolver->config->dns_servers) != ARES_SUCCESS)
        close_channel(resolver);
    return resolver->channel;
}

/* Queries start only here, never from within a callback of c-ares. */
static void on_event(int fd, short events, void *argument)
{
    struct resolver *resolver = argument;
    struct timeval wait = clock_timeval(SHORTEST_PAUSE_MS);

    if (!resolver->channel && (TAILQ_EMPTY(&resolver->queued) || !open_channel(resolver))) {
        if (!TAILQ_EMPTY(&resolver->queued))
            evtimer_add(resolver->timer, &wait);
        return;
    }
    ares_process_fd(resolver->channel, events & EV_READ ? fd : ARES_SOCKET_BAD,
                    events & EV_WRITE ? fd : ARES_SOCKET_BAD);
    while (resolver->asked < MOST_QUERIES && !TAILQ_EMPTY(&resolver->queued)) {
        struct lookup *lookup = TAILQ_FIRST(&resolver->queued);

        TAILQ_REMOVE(&resolver->queued, lookup, link);
        lookup->phase = LOOKUP_ASKED;
        resolver->asked++;
        lookup->ask(lookup, resolver->channel);
    }
    if (ares_timeout(resolver->channel, NULL, &wait))
        evtimer_add(resolver->timer, &wait);
}

struct resolver *resolver_create(struct event_base *base)
{
    struct resolver *resolver = calloc(1, sizeof(*resolver));

    if (resolver)
        resolver->timer = evtimer_new(base, on_event, resolver);
    if (!resolver || !resolver->timer) {
        free(resolver);
        return NULL;
    }
    resolver->base = base;
    TAILQ_INIT(&resolver->queued);
    return resolver;
}

void resolver_configure(struct resolver *resolver, const struct config *config)
{
    struct lookup *lookup;

    resolver->config = config;
    close_channel(resolver);
    LIST_FOREACH (lookup, &resolver->started, started_link)
        if (lookup->phase == LOOKUP_RESTING)
            lookup_ask_again(lookup);
}

void resolver_destroy(struct resolver *resolver)
{
    if (!resolver)
        return;
    close_channel(resolver);
    event_free(resolver->timer);
    free(resolver);
}

int resolver_family(const struct resolver *resolver)
{
    static const int families[] = {
        [DNS_BOTH] = AF_UNSPEC, [DNS_IPV4] = AF_INET, [DNS_IPV6] = AF_INET6};

    return families[resolver->config->dns_family];
}

struct event_base *resolver_base(const struct resolver *resolver)
{
    return resolver->base;
}

void lookup_ask_again(struct lookup *lookup)
{
    evtimer_del(lookup->timer);
    lookup->phase = LOOKUP_QUEUED;
    TAILQ_INSERT_TAIL(&lookup->resolver->queued, lookup, link);
    event_active(lookup->resolver->timer, EV_TIMEOUT, 0);
}

static void on_due(int fd, short events, void *lookup)
{
    (void)fd, (void)events;
    lookup_ask_again(lookup);
}

bool lookup_start(struct lookup *lookup, struct resolver *resolver)
{
    lookup->resolver = resolver;
    lookup->timer = clock_new_timer(resolver->base, on_due, lookup);
    if (!lookup->timer)
        return false;
    LIST_INSERT_HEAD(&resolver->started, lookup, started_link);
    lookup_ask_again(lookup);
    return true;
}

void lookup_stop(struct lookup *lookup)
{
    if (lookup->timer) {
        LIST_REMOVE(lookup, started_link);
        event_free(lookup->timer);
    }
    if (lookup->phase == LOOKUP_QUEUED)
        TAILQ_REMOVE(&lookup->resolver->queued, lookup, link);
    if (lookup->phase == LOOKUP_ASKED)
        lookup->phase = LOOKUP_ABANDONED; /* c-ares cannot cancel a single query */
    else
        lookup->destroy(lookup);
}

bool lookup_resume(struct lookup *lookup)
{
    lookup->resolver->asked--;
    if (lookup->phase == LOOKUP_ABANDONED) {
        lookup->destroy(lookup);
        return false;
    }
    lookup->phase = LOOKUP_RESTING;
    return true;
}

bool lookup_finish(struct lookup *lookup, int status, int64_t ttl_seconds)
{
    int64_t now = clock_now();
    bool has_records = status == ARES_SUCCESS;

    if (!lookup_is_empty(status))
        lookup->empty_since = 0;
    else if (!lookup->empty_since)
        lookup->empty_since = now;
    lookup->pause = has_records ? 0 : CLAMP(2 * lookup->pause, SHORTEST_PAUSE_MS, LONGEST_RETRY_MS);

    int64_t wait = has_records ? MIN(ttl_seconds, LONGEST_TTL_S) * 1000 : lookup->pause;
    int64_t held_for = lookup->empty_since + lookup->resolver->config->dns_hold - now;
    if (lookup->empty_since && held_for > 0)
        wait = MIN(wait, held_for);
    clock_arm(lookup->timer, MAX(wait, SHORTEST_PAUSE_MS));
    return has_records || (lookup->empty_since && held_for <= 0);
}

bool lookup_is_empty(int status)
{
    return status == ARES_ENODATA || status == ARES_ENOTFOUND;
}

const char *lookup_problem(int status)
{
    if (status == ARES_ECONNREFUSED) /* which stands for SERVFAIL and REFUSED as well */
        return "the DNS servers failed, refused, or could not be reached";
    return status == ARES_SUCCESS ? NULL : ares_strerror(status);
}
