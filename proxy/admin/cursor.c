/* Allocates the replies' bits, and scans the items for those that are still due. */
#include "admin/cursor.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(ADMIN_CLIENTS + STATUS_CLIENTS <= 64, "each client's reply needs a bit");

static uint64_t bits_taken;

bool cursor_open(struct status_cursor *cursor, struct instance *instance)
{
    uint64_t lowest_free = ~bits_taken & (bits_taken + 1);

    bits_taken |= lowest_free;
    *cursor = (struct status_cursor){.instance = instance, .bit = lowest_free};
    return lowest_free != 0;
}

void cursor_close(const struct status_cursor *cursor)
{
    bits_taken &= ~cursor->bit;
    free(cursor->certificate_texts);
}

/* The index of the first certificate that sorts after the one with those texts. */
static size_t find_certificate_after(const struct config *config, const char *texts)
{
    struct config_certificate last = {.file = texts, .name = texts + strlen(texts) + 1};
    size_t low = 0;

    last.kind = last.name + strlen(last.name) + 1;
    for (size_t high = config->certificates.count; low < high;) {
        size_t middle = low + (high - low) / 2;

        if (config_certificate_compare(&config->certificates.items[middle], &last) > 0)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

/* Without memory for the texts, the position alone says where to go on. */
static bool next_certificate(struct status_cursor *cursor, struct item *item)
{
    const struct config *config = cursor->instance->config;

    if (cursor->position > 0 && cursor->certificate_texts)
        cursor->position = find_certificate_after(config, cursor->certificate_texts);
    if (cursor->position >= config->certificates.count)
        return false;
    const struct config_certificate *next = &config->certificates.items[cursor->position++];
    free(cursor->certificate_texts);
    if (asprintf(&cursor->certificate_texts, "%s%c%s%c%s", next->file, 0, next->name, 0,
                 next->kind) < 0)
        cursor->certificate_texts = NULL;
    item->certificate = next;
    return true;
}

static struct membership *membership_at_position(const struct status_cursor *cursor)
{
    const struct memberships *memberships = &cursor->instance->memberships;

    if (cursor->pool)
        return cursor->position == 0 ? memberships_find(memberships, cursor->pool) : NULL;
    return cursor->position < memberships_count(memberships)
               ? memberships_at(memberships, cursor->position)
               : NULL;
}

/* Moves on by one item, and returns its mask, or NULL at the end. `item->membership` saves a
 * look-up: it is NULL, or as the step before left it. */
static uint64_t *step(struct status_cursor *cursor, struct item *item)
{
    const struct snapshot *snapshot = cursor->instance->snapshot;
    struct member_walk *walk = &cursor->walk;

    if (cursor->scope == SCOPE_LISTENER) {
        item->index = cursor->position++;
        return item->index < snapshot->policy_count
                   ? &snapshot->policies[item->index].listener->due_in
                   : NULL;
    }
    if (cursor->scope == SCOPE_POOL) {
        item->membership = membership_at_position(cursor);
        cursor->position++;
        return item->membership ? &item->membership->due_in : NULL;
    }
    while (item->membership || (item->membership = membership_at_position(cursor))) {
        walk->membership = item->membership;
        if (cursor->scope == SCOPE_BACKEND && (item->member = member_walk_next(walk)))
            return &item->member->due_in;
        if (cursor->scope == SCOPE_SOURCE && walk->source < item->membership->source_count) {
            item->source = item->membership->sources[walk->source++];
            return &item->source->due_in;
        }
        cursor->position++;
        *walk = (struct member_walk){0};
        item->membership = NULL;
    }
    return NULL;
}

static void rewind_cursor(struct status_cursor *cursor)
{
    cursor->position = 0;
    cursor->walk = (struct member_walk){0};
}

void cursor_start(struct status_cursor *cursor, enum scope scope, const char *pool)
{
    struct item item = {0};

    cursor->scope = scope;
    cursor->pool = pool;
    rewind_cursor(cursor);
    if (scope < SCOPE_LISTENER || scope == SCOPE_CERTIFICATE)
        return;
    for (uint64_t *mask; (mask = step(cursor, &item));)
        *mask |= cursor->bit;
    rewind_cursor(cursor);
}

bool cursor_next_if(struct status_cursor *cursor, struct item *item,
                    bool (*is_wanted)(const struct item *item, const void *argument),
                    const void *argument)
{
    memberships_refresh(
        &cursor->instance->memberships); /* so that what a reply shows is in force */
    *item = (struct item){.scope = cursor->scope};
    if (cursor->scope < SCOPE_LISTENER) { /* these never change */
        item->index = cursor->position++;
        return item->index < (cursor->scope == SCOPE_WORKER ? cursor->instance->workers.count : 1);
    }
    if (cursor->scope == SCOPE_CERTIFICATE)
        return next_certificate(cursor, item);
    /* The second lap finds items that have moved to before the position. */
    for (int lap = 0; lap < 2; lap++) {
        for (uint64_t *mask; (mask = step(cursor, item));) {
            if (*mask & cursor->bit && (!is_wanted || is_wanted(item, argument))) {
                *mask &= ~cursor->bit;
                return true;
            }
        }
        rewind_cursor(cursor);
    }
    return false;
}

bool cursor_next(struct status_cursor *cursor, struct item *item)
{
    return cursor_next_if(cursor, item, NULL, NULL);
}
