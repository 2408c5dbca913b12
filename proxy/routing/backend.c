#include "routing/backend.h"

#include <stdlib.h>
#include <string.h>

struct backend *backend_create(const char *name, const union address *address,
                               enum backend_state state)
{
    size_t name_size = strlen(name) + 1;
    struct backend *backend = calloc(1, sizeof(*backend) + name_size);

    if (!backend)
        return NULL;
    backend->references = 1;
    backend->state = state;
    backend->address = *address;
    memcpy(backend->name, name, name_size);
    return backend;
}

void backend_release(struct backend *backend)
{
    if (--backend->references == 0)
        free(backend);
}

void backend_add_session(struct backend *backend)
{
    backend->references++;
    backend->sessions++;
}

void backend_remove_session(struct backend *backend)
{
    backend->sessions--;
    backend_release(backend);
}

const char *backend_state_name(enum backend_state state)
{
    static const char *const names[] = {"unchecked", "up", "down"};

    return names[state];
}
