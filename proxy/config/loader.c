/* Allocation for the config being loaded, and the limits on its size. */
#include "config/loader.h"

#include <string.h>

void loader_run_out(struct loader *loader)
{
    if (!loader->out_of_memory)
        source_error(loader->source, 0, "out of memory");
    loader->out_of_memory = true;
    loader->source->is_muted = true;
}

void *loader_allocate_for(struct loader *loader, enum memory_use use, size_t count, size_t size)
{
    struct allocation *allocation =
        reservation_allocate(use, 1, sizeof(*allocation) + count * size);

    if (!allocation) {
        loader_run_out(loader);
        return NULL;
    }
    allocation->next = loader->config->allocations;
    loader->config->allocations = allocation;
    return allocation->data;
}

void *loader_allocate(struct loader *loader, size_t count, size_t size)
{
    return loader_allocate_for(loader, USE_SETTINGS, count, size);
}

char *loader_copy_text(struct loader *loader, const char *text)
{
    size_t size = strlen(text) + 1;
    char *copy = loader_allocate(loader, size, 1);

    return copy ? memcpy(copy, text, size) : NULL;
}

bool loader_count(struct loader *loader, enum total total, size_t count, unsigned line)
{
    static const struct {
        size_t most;
        const char *what;
    } limits[TOTAL_COUNT] = {
        [TOTAL_BINDS] = {4096, "addresses to bind, counting each port of a range"},
        [TOTAL_BACKENDS] = {100000, "backends"},
        [TOTAL_PREFIXES] = {4000000, "addresses and networks in rules"},
        [TOTAL_ROUTE_KEYS] = {1000000, "combinations of sni, alpn and from"},
    };

    if (loader->is_too_large)
        return false;
    loader->totals[total] += count;
    loader->is_too_large = loader->totals[total] > limits[total].most;
    if (loader->is_too_large)
        source_error(loader->source, line,
                     "the config has more than %zu %s, which is the limit; what is in defaults "
                     "counts each time it applies",
                     limits[total].most, limits[total].what);
    return !loader->is_too_large;
}
