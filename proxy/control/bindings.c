#include "control/bindings.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "io/listen.h"

static const char *remedy(int error)
{
    switch (-error) {
    case EADDRINUSE:
        return "; another millrace or another program listens there: stop it, or use another port";
    case EACCES:
        return "; a port below 1024 needs root or CAP_NET_BIND_SERVICE";
    case EADDRNOTAVAIL:
        return "; this host does not have that address";
    case EMFILE:
        return "; raise the descriptor limit (ulimit -n)";
    default:
        return "";
    }
}

static int add_address(struct bindings *bindings, struct listener *listener,
                       const union address *address, bool both_families,
                       const struct sizing *sizing)
{
    struct listen_options options = {*address, both_families, sizing->receive_buffer};
    size_t count = (size_t)sizing->workers;
    struct binding *binding = malloc(sizeof(*binding) + count * sizeof(int));
    int error = binding ? listen_open_group(&options, binding->sockets, count) : -ENOMEM;

    if (error) {
        free(binding);
        return error;
    }
    binding->listener = listener;
    binding->address = *address;
    binding->socket_count = count;
    STAILQ_INSERT_TAIL(bindings, binding, link);
    return 0;
}

static int add_wildcard(struct bindings *bindings, struct listener *listener, uint16_t port,
                        const struct sizing *sizing)
{
    union address address = {.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};
    int error = add_address(bindings, listener, &address, true, sizing);

    if (error != -EAFNOSUPPORT)
        return error;
    address = (union address){.v4 = {.sin_family = AF_INET, .sin_port = htons(port)}};
    return add_address(bindings, listener, &address, false, sizing);
}

/* A name may have addresses that this host lacks, as localhost has ::1 with IPv6 disabled. */
static int add_resolved(struct bindings *bindings, struct listener *listener,
                        const union address *addresses, size_t count, const struct sizing *sizing)
{
    int absent = 0;
    bool any = false;

    for (size_t index = 0; index < count; index++) {
        int error = add_address(bindings, listener, &addresses[index], false, sizing);

        if (error == -EADDRNOTAVAIL || error == -EAFNOSUPPORT)
            absent = error;
        else if (error)
            return error;
        else
            any = true;
    }
    return any ? 0 : absent;
}

static bool add_endpoint(struct bindings *bindings, struct listener *listener,
                         const struct config_text *text, const struct sizing *sizing)
{
    struct endpoint endpoint = config_endpoint(text);
    union address *addresses = NULL;
    size_t count = 0;
    const char *problem = NULL;
    int error = 0;

    if (!endpoint.host[0])
        error = add_wildcard(bindings, listener, endpoint.port, sizing);
    else if (!(problem = endpoint_resolve(&endpoint, &addresses, &count)))
        error = add_resolved(bindings, listener, addresses, count, sizing);
    free(addresses);
    if (problem || error)
        log_error("cannot listen on %s for listener %s: %s%s", text->text, listener->name,
                  problem ? problem : strerror(-error), remedy(error));
    return !problem && !error;
}

bool bindings_add(struct bindings *bindings, struct listener *listener,
                  const struct listener_config *config, const struct sizing *sizing)
{
    for (size_t index = 0; index < config->binds.count; index++)
        if (!add_endpoint(bindings, listener, &config->binds.items[index].address, sizing))
            return false;
    return true;
}

void bindings_close(struct bindings *bindings)
{
    while (!STAILQ_EMPTY(bindings)) {
        struct binding *binding = STAILQ_FIRST(bindings);

        STAILQ_REMOVE_HEAD(bindings, link);
        for (size_t index = 0; index < binding->socket_count; index++)
            if (binding->sockets[index] >= 0)
                close(binding->sockets[index]);
        free(binding);
    }
}
