#include "admin/server.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <unistd.h>

#include "admin/commands.h"
#include "admin/doorway.h"
#include "admin/values.h"
#include "base/clock.h"

#define MAX_CLIENTS 8
#define MAX_REQUEST_SIZE (4 * KIB)
#define CLIENT_TIMEOUT_MS 3000 /* less than a client waits, so idle ones cannot lock it out */

struct admin_client {
    struct admin_call call;
    struct admin_server *server;
    struct bufferevent *stream;
    LIST_ENTRY(admin_client) link;
};

static void close_client(struct admin_client *client)
{
    if (client->call.held_at)
        *client->call.held_at = NULL;
    client->server->client_count--;
    if (client->server->listener)
        evconnlistener_enable(client->server->listener);
    LIST_REMOVE(client, link);
    bufferevent_free(client->stream);
    free(client);
}

static void on_client_event(struct bufferevent *stream, short events, void *client)
{
    (void)stream, (void)events;
    close_client(client);
}

static void on_reply_sent(struct bufferevent *stream, void *client)
{
    (void)stream;
    close_client(client);
}

static void send_reply(struct admin_call *call, json_t *reply)
{
    struct admin_client *client = CONTAINER_OF(call, struct admin_client, call);

    event_base_update_cache_time(call->instance->base); /* or a slow command would time it out */
    bufferevent_setcb(client->stream, NULL, on_reply_sent, on_client_event, client);
    if (append_json(bufferevent_get_output(client->stream), reply) < 0)
        close_client(client);
    json_decref(reply);
}

static void on_input(struct bufferevent *stream, void *argument)
{
    struct admin_client *client = argument;
    struct evbuffer *input = bufferevent_get_input(stream);
    size_t length = 0;
    char *line = evbuffer_readln(input, &length, EVBUFFER_EOL_LF);

    if (!line && evbuffer_get_length(input) < MAX_REQUEST_SIZE)
        return;
    bufferevent_disable(stream, EV_READ);
    json_t *reply = line ? admin_answer(&client->call, line, length)
                         : admin_refuse("a request may have 4 KiB at most");
    if (reply != ADMIN_LATER)
        send_reply(&client->call, reply);
    free(line);
}

static void on_accept(struct evconnlistener *listener, int fd, struct sockaddr *peer, int length,
                      void *argument)
{
    struct admin_server *server = argument;
    struct timeval timeout = clock_timeval(CLIENT_TIMEOUT_MS);
    struct admin_client *client = malloc(sizeof(*client));
    struct bufferevent *stream =
        client ? bufferevent_socket_new(server->instance->base, fd, BEV_OPT_CLOSE_ON_FREE) : NULL;

    (void)peer, (void)length;
    if (!stream) {
        free(client);
        close(fd);
        return;
    }
    *client = (struct admin_client){
        {server->instance, fd, send_reply, NULL}, .server = server, .stream = stream};
    LIST_INSERT_HEAD(&server->clients, client, link);
    if (++server->client_count >= MAX_CLIENTS)
        evconnlistener_disable(listener);
    bufferevent_setcb(stream, on_input, NULL, on_client_event, client);
    bufferevent_setwatermark(stream, EV_READ, 0, MAX_REQUEST_SIZE);
    bufferevent_set_timeouts(stream, &timeout, &timeout);
    bufferevent_enable(stream, EV_READ);
}

static void stop_listening(struct evconnlistener **listener)
{
    if (!*listener)
        return;
    doorway_forget(*listener);
    evconnlistener_free(*listener);
    *listener = NULL;
}

bool admin_server_prepare(struct admin_server *server, struct instance *instance,
                          const struct bindings *plan)
{
    const struct binding *binding;

    server->instance = instance;
    STAILQ_FOREACH (binding, &plan->all, link) {
        if (binding->role != BINDING_ADMIN)
            continue;
        server->next_listener =
            doorway_open(instance->base, binding_fds(binding)[0], on_accept, server);
        /* libevent does not say if its own attempt to enable it failed. */
        if (!server->next_listener || evconnlistener_enable(server->next_listener) < 0) {
            log_error("cannot serve the admin socket: out of descriptors or memory");
            return false;
        }
    }
    return true;
}

void admin_server_settle(struct admin_server *server, bool is_committed)
{
    stop_listening(is_committed ? &server->listener : &server->next_listener);
    if (is_committed)
        server->listener = server->next_listener;
    server->next_listener = NULL;
}

void admin_server_close(struct admin_server *server)
{
    for (struct admin_client *client = LIST_FIRST(&server->clients), *next; client; client = next) {
        next = LIST_NEXT(client, link);
        close_client(client);
    }
    stop_listening(&server->listener);
}
