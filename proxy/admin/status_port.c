/*
 * evhttp limits neither the number of connections nor the whole time of one, and does not say when
 * it has finished with one. So we keep a reference to each stream: once evhttp has let go, it has
 * no callbacks.
 */
#include "admin/status_port.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <string.h>

#include "admin/doorway.h"
#include "admin/status_pages.h"
#include "base/clock.h"

#define LARGEST_REQUEST (16 * KIB)
#define MOST_INPUT ((size_t)2 * LARGEST_REQUEST)
#define LONGEST_CONNECTION_MS 10000
#define TIDY_MS 20

static bool is_over(const struct status_client *client)
{
    bufferevent_event_cb on_event;

    bufferevent_getcb(client->stream, NULL, NULL, &on_event, NULL);
    return !on_event;
}

static void drop(struct status_port *port, size_t index)
{
    struct status_client *client = &port->clients[index];

    if (!is_over(client))
        bufferevent_trigger_event(client->stream, BEV_EVENT_READING | BEV_EVENT_TIMEOUT, 0);
    bufferevent_decref(client->stream);
    memmove(client, client + 1, (--port->client_count - index) * sizeof(*client));
}

/* With its input full, libevent would call evhttp again and again for a line that it cannot take.
 */
static bool is_clogged(const struct status_client *client)
{
    return evbuffer_get_length(bufferevent_get_input(client->stream)) >= MOST_INPUT;
}

static void on_tidy(int fd, short events, void *argument)
{
    struct status_port *port = argument;
    int64_t now = clock_now();

    (void)fd, (void)events;
    for (size_t index = port->client_count; index-- > 0;)
        if (is_over(&port->clients[index]) || is_clogged(&port->clients[index]) ||
            now >= port->clients[index].since + LONGEST_CONNECTION_MS)
            drop(port, index);
    if (port->client_count > 0)
        clock_arm(port->tidy, TIDY_MS);
}

/* The oldest makes room, so that idle clients cannot lock out a probe. */
static struct bufferevent *make_stream(struct event_base *base, void *argument)
{
    struct status_port *port = argument;
    struct bufferevent *stream = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);

    if (!stream)
        return NULL;
    on_tidy(-1, 0, port);
    if (port->client_count == STATUS_CLIENTS)
        drop(port, 0);
    bufferevent_setwatermark(stream, EV_READ, 0, MOST_INPUT);
    bufferevent_incref(stream);
    port->clients[port->client_count++] = (struct status_client){stream, clock_now()};
    event_active(port->tidy, EV_TIMEOUT, 0);
    return stream;
}

static bool open_server(struct status_port *port, struct instance *instance)
{
    port->tidy = port->tidy ? port->tidy : evtimer_new(instance->base, on_tidy, port);
    port->http = port->tidy ? evhttp_new(instance->base) : NULL;
    if (!port->http)
        return false;
    evhttp_set_max_headers_size(port->http, LARGEST_REQUEST);
    evhttp_set_max_body_size(port->http, 0);
    evhttp_set_bevcb(port->http, make_stream, port);
    evhttp_set_gencb(port->http, status_pages_serve, instance);
    return true;
}

static void close_socket(struct status_port *port, struct evhttp_bound_socket *socket)
{
    doorway_forget(evhttp_bound_socket_get_listener(socket));
    evhttp_del_accept_socket(port->http, socket);
}

static void stop_listening(struct status_port *port, struct bytes *list)
{
    struct evhttp_bound_socket **sockets = (void *)list->storage;

    for (size_t index = 0; index < list->length / sizeof(void *); index++)
        close_socket(port, sockets[index]);
    bytes_clear(list);
}

static bool serve_on(struct status_port *port, struct instance *instance, int fd)
{
    struct evconnlistener *listener = port->http || open_server(port, instance)
                                          ? doorway_open(instance->base, fd, NULL, NULL)
                                          : NULL;
    struct evhttp_bound_socket *socket =
        listener ? evhttp_bind_listener(port->http, listener) : NULL;

    if (socket && evconnlistener_enable(listener) == 0 &&
        bytes_append(&port->next_sockets, &socket, sizeof(void *)) == 0)
        return true;
    if (socket) {
        close_socket(port, socket);
    } else if (listener) {
        doorway_forget(listener);
        evconnlistener_free(listener);
    }
    return false;
}

bool status_port_prepare(struct status_port *port, struct instance *instance,
                         const struct bindings *plan)
{
    const struct binding *binding;

    STAILQ_FOREACH (binding, &plan->all, link) {
        if (binding->role == BINDING_STATUS && !serve_on(port, instance, binding_fds(binding)[0])) {
            log_error("cannot serve the status port: out of descriptors or memory");
            return false;
        }
    }
    return true;
}

void status_port_settle(struct status_port *port, bool is_committed)
{
    stop_listening(port, is_committed ? &port->sockets : &port->next_sockets);
    if (is_committed)
        port->sockets = port->next_sockets;
    port->next_sockets = (struct bytes){0};
}

void status_port_close(struct status_port *port)
{
    stop_listening(port, &port->sockets);
    while (port->client_count > 0)
        drop(port, 0);
    if (port->http)
        evhttp_free(port->http);
    if (port->tidy)
        event_free(port->tidy);
}
