#include "admin/server.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/listener.h>
#include <libgen.h>
#include <string.h>
#include <unistd.h>

#include "admin/commands.h"
#include "admin/socket_path.h"
#include "base/clock.h"
#include "io/listen.h"

#define MAX_CLIENTS 8
#define MAX_REQUEST_SIZE (4 * KIB)
#define CLIENT_TIMEOUT_MS 3000 /* less than a client waits, so idle ones cannot lock it out */
#define ACCEPT_PAUSE_MS 100

struct admin_client {
    struct admin_server *server;
    struct bufferevent *stream;
    LIST_ENTRY(admin_client) link;
};

static void close_client(struct admin_client *client)
{
    client->server->client_count--;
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

static int append_json(const char *text, size_t length, void *output)
{
    return evbuffer_add(output, text, length);
}

static void on_input(struct bufferevent *stream, void *argument)
{
    struct admin_client *client = argument;
    struct evbuffer *input = bufferevent_get_input(stream);
    struct evbuffer *output = bufferevent_get_output(stream);
    size_t length = 0;
    char *line = evbuffer_readln(input, &length, EVBUFFER_EOL_LF);

    if (!line && evbuffer_get_length(input) < MAX_REQUEST_SIZE)
        return;
    json_t *reply = line ? admin_answer(client->server->instance, line, length)
                         : json_pack("{ss}", "error", "a request may have 4 KiB at most");
    bufferevent_disable(stream, EV_READ);
    bufferevent_setcb(stream, NULL, on_reply_sent, on_client_event, client);
    if (json_dump_callback(reply, append_json, output, JSON_COMPACT) < 0 ||
        evbuffer_add(output, "\n", 1) < 0)
        close_client(client);
    json_decref(reply);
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
    *client = (struct admin_client){.server = server, .stream = stream};
    LIST_INSERT_HEAD(&server->clients, client, link);
    if (++server->client_count >= MAX_CLIENTS)
        evconnlistener_disable(listener);
    bufferevent_setcb(stream, on_input, NULL, on_client_event, client);
    bufferevent_setwatermark(stream, EV_READ, 0, MAX_REQUEST_SIZE);
    bufferevent_set_timeouts(stream, &timeout, &timeout);
    bufferevent_enable(stream, EV_READ);
}

/* Without the pause, a waiting client would make the loop spin while descriptors are short. */
static void on_accept_error(struct evconnlistener *listener, void *argument)
{
    struct timeval pause = clock_timeval(ACCEPT_PAUSE_MS);

    evconnlistener_disable(listener);
    evtimer_add(((struct admin_server *)argument)->resume, &pause);
}

static void on_resume(int fd, short events, void *server)
{
    (void)fd, (void)events;
    evconnlistener_enable(((struct admin_server *)server)->listener);
}

/* Returns NULL, or why not. */
static const char *start_listening(struct admin_server *server)
{
    struct listen_options options = {server->address, .mode = 0600, .uid = (uid_t)-1,
                                     .gid = (gid_t)-1};
    struct event_base *base = server->instance->base;
    int fd;
    int error = listen_open_group(&options, &fd, 1);

    if (error == -EADDRINUSE)
        return "another instance is using it";
    if (error)
        return error == -ENOTSOCK ? "a file that is not a socket is in the way" : strerror(-error);
    server->resume = evtimer_new(base, on_resume, server);
    if (server->resume)
        server->listener = evconnlistener_new(base, on_accept, server,
                                              LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, fd);
    if (!server->listener) {
        close(fd);
        return "out of memory";
    }
    evconnlistener_set_error_cb(server->listener, on_accept_error);
    return NULL;
}

static bool find_default(union address *address)
{
    for (unsigned rank = 0; admin_default_address(address, rank); rank++) {
        union address copy = *address;

        if (access(dirname(copy.un.sun_path), W_OK | X_OK) == 0)
            return true;
    }
    return false;
}

bool admin_server_open(struct admin_server *server, struct instance *instance)
{
    const char *setting = instance->config->admin_socket.text;
    bool is_default = strcmp(setting, "auto") == 0;

    server->instance = instance;
    if (strcmp(setting, "off") == 0)
        return true;
    if (is_default && !find_default(&server->address)) {
        log_info("running without an admin socket: neither /run/millrace nor XDG_RUNTIME_DIR is a "
                 "writable folder; set admin_socket to get one");
        return true;
    }
    if (!is_default)
        address_from_path(&server->address, setting);
    const char *problem = start_listening(server);
    if (problem && is_default)
        log_warn("running without an admin socket: %s: %s", address_file(&server->address),
                 problem);
    else if (problem)
        log_error("cannot open the admin socket %s: %s", setting, problem);
    return !problem || is_default;
}

void admin_server_close(struct admin_server *server)
{
    for (struct admin_client *client = LIST_FIRST(&server->clients), *next; client; client = next) {
        next = LIST_NEXT(client, link);
        close_client(client);
    }
    if (server->listener) {
        unlink(address_file(&server->address));
        evconnlistener_free(server->listener);
    }
    if (server->resume)
        event_free(server->resume);
}
