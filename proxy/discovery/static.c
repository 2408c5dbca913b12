#include "discovery/static.h"

#include <stdlib.h>

#include "base/text.h"

static const char *add_addresses(struct pool *pool, const struct backend_config *config,
                                 enum backend_state state)
{
    struct endpoint endpoint = config_endpoint(&config->address);
    const char *label = config->name.text ? config->name.text : config->address.text;
    union address *addresses = NULL;
    size_t count = 0;
    const char *problem = endpoint_resolve(&endpoint, &addresses, &count);

    for (size_t index = 0; index < count && !problem; index++) {
        char address[ADDRESS_TEXT_SIZE];
        char name[TEXT_LINE_SIZE];

        snprintf(name, sizeof(name), "%s%s%s", label, count > 1 ? "/" : "",
                 count > 1 ? address_format(&addresses[index], address) : "");
        struct backend *backend = backend_create(name, &addresses[index], state);
        if (!backend || pool_add(pool, backend, config->weight) < 0)
            problem = "out of memory";
    }
    free(addresses);
    return problem;
}

bool discover_static(struct pool *pool, const struct pool_config *config)
{
    for (size_t index = 0; index < config->backends.count; index++) {
        const struct backend_config *backend = &config->backends.items[index];
        const char *problem =
            add_addresses(pool, backend, config->check ? BACKEND_UNCHECKED : BACKEND_UP);

        if (problem) {
            log_error("cannot resolve backend %s of pool %s: %s", backend->address.text, pool->name,
                      problem);
            return false;
        }
    }
    return true;
}
