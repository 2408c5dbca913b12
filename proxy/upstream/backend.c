/* A backend's references and its count of sessions, all without locks. */
#include "upstream/backend.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/counter.h"

void backend_rename(struct backend *backend, const char *name)
{
    const char *known = name_intern(&backend->names, name);

    if (known)
        backend->name = known;
}

struct backend *backend_create(struct upstream *upstream, const char *name,
                               const union address *address)
{
    struct backend *backend = calloc(1, sizeof(*backend));

    if (backend)
        backend_rename(backend, name);
    if (!backend || !backend->names) {
        free(backend);
        return NULL;
    }
    backend->references = 1;
    backend->max_connections = NEVER;
    backend->eject_after = NEVER;
    backend->upstream = upstream_retain(upstream);
    backend->address = *address;
    return backend;
}

struct backend *backend_retain(struct backend *backend)
{
    backend->references++;
    return backend;
}

void backend_release(struct backend *backend)
{
    if (--backend->references > 0)
        return;
    interned_names_free(backend->names);
    upstream_release(backend->upstream);
    free(backend);
}

const char *backend_error_text(int error)
{
    return error == -EPROTO ? "the TLS handshake failed" : strerror(-error);
}

bool backend_add_session(struct backend *backend)
{
    if (!count_take_slot(&backend->sessions, backend->max_connections))
        return false;
    /* Asked after the count has risen, so that a drained backend seen empty stays empty. */
    if (!backend->is_usable) {
        backend->sessions--;
        return false;
    }
    backend_retain(backend);
    backend->upstream->sessions++;
    return true;
}

void backend_inherit_session(struct backend *backend)
{
    backend_retain(backend)->sessions++;
    backend->upstream->sessions++;
}

void backend_cut(struct backend *backend, enum close_reason reason)
{
    backend->cut_reason = reason;
    backend->cuts++;
}
