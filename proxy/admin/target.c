/* Parses and matches POOL/BACKEND, where slashes may also be part of either name. */
#include "admin/target.h"

#include <string.h>

#include "membership/backend_source.h"

struct target target_parse(const struct instance *instance, const char *word)
{
    struct target target = {0};
    const struct membership *membership = NULL;
    const char *slash = word;

    /* Either name may have slashes of its own. */
    while (!membership && *slash && (slash = strchr(slash + 1, '/'))) {
        snprintf(target.name, sizeof(target.name), "%.*s", (int)(slash - word), word);
        membership = memberships_find(&instance->memberships, target.name);
    }
    target.upstream = membership ? membership->upstream : NULL;
    snprintf(target.name, sizeof(target.name), "%s", membership ? slash + 1 : word);
    target.has_address = address_parse(&target.address, target.name);
    return target;
}

bool target_covers(const struct target *target, const struct backend *backend)
{
    size_t length = strlen(target->name);

    if (!backend || (target->upstream && target->upstream != backend->upstream))
        return false;
    if (target->is_whole_pool)
        return true;
    if (target->has_address && address_equal(&target->address, &backend->address))
        return true;
    if (strncmp(backend->name, target->name, length) != 0)
        return false;
    /* After the slash of a resolved name comes its address; after that of a path, more path. */
    union address resolved;
    return !backend->name[length] ||
           (backend->name[length] == '/' && address_parse(&resolved, backend->name + length + 1));
}

struct member *target_search_next(struct target_search *search)
{
    for (;;) {
        struct member *member = search->walk.membership ? member_walk_next(&search->walk) : NULL;

        if (member && (!search->target || target_covers(search->target, member->backend)))
            return member;
        if (!member && search->next_membership == memberships_count(search->memberships))
            return NULL;
        if (!member)
            search->walk = (struct member_walk){
                .membership = memberships_at(search->memberships, search->next_membership++)};
    }
}

bool target_exists(const struct target *target, const struct memberships *memberships,
                   char problem[TEXT_LINE_SIZE])
{
    struct suggestion suggestion = {.typed = target->name};
    struct target_search search = {.memberships = memberships};

    if (target_search_next(&(struct target_search){memberships, .target = target}))
        return true;
    for (const struct member *member; (member = target_search_next(&search));)
        if (!target->upstream || target->upstream == member->membership->upstream)
            suggestion_offer(&suggestion, member->backend->name);
    const char *pool = target->upstream ? target->upstream->name : "";
    const char *slash = target->upstream ? "/" : "";
    if (suggestion.nearest)
        text_print(problem, "there is no backend %s%s%s; did you mean %s?", pool, slash,
                   target->name, suggestion.nearest);
    else
        text_print(problem, "there is no backend %s%s%s; millrace ctl backend lists them", pool,
                   slash, target->name);
    return false;
}

const struct upstream *target_find_pool(const struct memberships *memberships, const char *name)
{
    const struct membership *membership = memberships_find(memberships, name);

    return membership && membership->config ? membership->upstream : NULL;
}
