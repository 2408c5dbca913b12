/* ctl backend: lists backends, and sets their admin state or weight. */
#include <stdlib.h>
#include <string.h>

#include "admin/request.h"
#include "admin/status.h"
#include "admin/target.h"
#include "admin/values.h"
#include "base/text.h"
#include "membership/member.h"

/* What the operator asks to set. */
struct change {
    enum { CHANGE_NONE, CHANGE_STATE, CHANGE_WEIGHT } kind;
    enum admin_state admin_state;
    int64_t weight; /* 0 for the config's */
};

static bool parse_change(const char *const *words, struct change *change)
{
    static const char *const verbs[] = {
        [ADMIN_ENABLED] = "enable", [ADMIN_DRAINING] = "drain", [ADMIN_DISABLED] = "disable"};

    *change = (struct change){.kind = CHANGE_NONE};
    if (!words[0])
        return true;
    if (strcmp(words[0], "weight") == 0 && words[1]) {
        bool resets = strcmp(words[1], "reset") == 0;

        change->kind = CHANGE_WEIGHT;
        change->weight = resets ? 0 : admin_parse_below(words[1], CONFIG_MAX_WEIGHT + 1);
        return resets || change->weight > 0;
    }
    for (size_t index = 0; index < ARRAY_SIZE(verbs); index++)
        if (strcmp(words[0], verbs[index]) == 0)
            *change = (struct change){CHANGE_STATE, (enum admin_state)index, 0};
    return change->kind == CHANGE_STATE && !words[1];
}

static void apply(struct member *member, const struct change *change)
{
    if (change->kind == CHANGE_STATE)
        member_set_admin_state(member, change->admin_state);
    else
        member->admin_weight = change->weight;
    membership_mark_dirty(member->membership);
    log_info("an operator has set backend %s of pool %s: it is %s, with weight %.15g",
             member->backend->name, member->membership->upstream->name, member_state(member),
             member_weight(member));
}

/* The reply, which lists the backends that are not up first. */
struct backend_list {
    struct admin_reply reply;
    struct status_cursor backends;
    bool has_target;
    struct target target;
    bool is_second_pass; /* only those that are up are left */
    size_t count;
};

static bool comes_next(const struct item *item, const void *argument)
{
    const struct backend_list *list = argument;

    return (!list->has_target || target_covers(&list->target, item->member->backend)) &&
           (list->is_second_pass || strcmp(member_state(item->member), "up") != 0);
}

static enum reply_progress write_row(struct admin_reply *reply, struct evbuffer *output)
{
    struct backend_list *list = (struct backend_list *)reply;
    struct item item;

    while (!cursor_next_if(&list->backends, &item, comes_next, list)) {
        if (list->is_second_pass)
            return reply_close(output);
        list->is_second_pass = true;
    }
    json_t *row = json_object();
    set_text(row, "pool", item.membership->upstream->name);
    status_add_backend(row, item.member);
    return reply_add_element(output, row, &list->count);
}

static enum reply_progress write_start(struct admin_reply *reply, struct evbuffer *output)
{
    cursor_start(&((struct backend_list *)reply)->backends, SCOPE_BACKEND, NULL);
    reply->step = write_row;
    return reply_open_array(output, json_object(), "backends");
}

static void destroy_list(struct admin_reply *reply)
{
    cursor_close(&((struct backend_list *)reply)->backends);
    free(reply);
}

/* A new reply for the target's backends, or for all if it is NULL. NULL if out of memory. */
static struct admin_reply *list_backends(struct instance *instance, const struct target *target)
{
    struct backend_list *list = calloc(1, sizeof(*list));

    if (!list || !cursor_open(&list->backends, instance)) {
        free(list);
        return NULL;
    }
    list->reply = (struct admin_reply){write_start, destroy_list};
    list->has_target = target;
    if (target)
        list->target = *target;
    return &list->reply;
}

/* A pool's name alone only lists: an order for all its backends would take it out of service. */
json_t *admin_backend(struct admin_request *request, const char *const *words)
{
    struct memberships *memberships = &request->instance->memberships;
    struct target target = target_parse(request->instance, words[0] ? words[0] : "");
    struct target_search search = {memberships, .target = words[0] ? &target : NULL};
    char problem[TEXT_LINE_SIZE];
    struct change change;

    if (!parse_change(words + (words[0] != NULL), &change))
        return admin_error("after the backend, give drain, disable, enable, or weight and a number "
                           "from 1 to 1000 or reset");
    if (words[0] && !target_exists(&target, memberships, problem)) {
        target = (struct target){target_find_pool(memberships, words[0]), .is_whole_pool = true};
        if (!target.upstream)
            return admin_error("%s", problem);
        if (change.kind != CHANGE_NONE)
            return admin_error("%s is a pool; give %s for one of its backends, as %s/NAME",
                               words[0], words[1], words[0]);
    }
    for (struct member *member;
         change.kind != CHANGE_NONE && (member = target_search_next(&search));)
        apply(member, &change);
    memberships_refresh(memberships);
    request->reply(request, list_backends(request->instance, search.target));
    return ADMIN_LATER;
}
