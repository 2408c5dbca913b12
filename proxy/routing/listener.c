/* A listener's lifetime and live settings. Its sockets belong to control/ and to the workers. */
#include "routing/listener.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/reservation.h"

struct listener *listener_create(const char *name)
{
    struct listener *listener =
        reservation_allocate(USE_LISTENERS, 1, sizeof(*listener) + strlen(name) + 1);

    if (!listener)
        return NULL;
    listener->references = 1;
    memcpy(listener->name, name, strlen(name) + 1);
    return listener;
}

static bool change(_Atomic int64_t *setting, int64_t value)
{
    return atomic_exchange(setting, value) != value;
}

bool listener_configure(struct listener *listener, const struct listener_config *config)
{
    bool changed = change(&listener->idle_timeout, config->idle_timeout);

    changed |= change(&listener->half_close_timeout, config->half_close_timeout);
    changed |= change(&listener->dead_peer_timeout, config->dead_peer_timeout);
    changed |= change(&listener->max_age, config->max_age);
    changed |= change(&listener->bandwidth, config->bandwidth ?: NEVER);
    listener->max_connections = config->max_connections;
    listener->has_fast_path = config->fast_path;
    listener->fast_path_max_rtt = config->fast_path_max_rtt;
    listener->preread_timeout = config->preread_timeout;
    if (config->per_client)
        clients_configure(listener->clients, config->per_client);
    return changed;
}

struct listener *listener_retain(struct listener *listener)
{
    listener->references++;
    return listener;
}

void listener_release(struct listener *listener)
{
    while (listener && --listener->references == 0) {
        struct listener *successor = listener->successor;

        clients_destroy(listener->clients);
        free(listener);
        listener = successor;
    }
}

struct listener *listener_successor(struct listener *listener)
{
    while (listener->successor)
        listener = listener->successor;
    return listener;
}

void listener_add_session(struct listener *listener)
{
    listener_retain(listener);
    listener->sessions++;
}

void listener_remove_session(struct listener *listener)
{
    listener->sessions--;
    listener_release(listener);
}
