/* ctl ban, unban and bans. A ban is in force before the workers look through their sessions, so a
 * session that they miss, being on its way between two of them, meets it on arrival. */
#include <errno.h>
#include <stdlib.h>

#include "admin/networks.h"
#include "admin/values.h"
#include "admin/worker_query.h"
#include "base/clock.h"

/* The search for a banned network's sessions. */
struct ban_query {
    struct worker_query query;
    struct ban ban;
};

/* One worker's part of it. */
struct ban_part {
    struct subquery subquery;
    int64_t ended;
};

static enum close_reason end_if_banned(struct session_visitor *visitor,
                                       const struct session_record *record,
                                       const struct backend *backend)
{
    struct ban_part *part = (struct ban_part *)visitor;

    (void)backend;
    if (!prefix_contains(&((struct ban_query *)part->subquery.query)->ban.prefix, &record->client))
        return VISITOR_KEEP;
    part->ended++;
    return CLOSE_BANNED;
}

static void set_network(json_t *object, const char *name, const struct prefix *network)
{
    char text[NETWORK_TEXT_SIZE];

    set_text(object, name, network_format(network, text));
}

static void set_remaining(json_t *object, const struct ban *ban, int64_t now)
{
    set_value(object, "remaining_seconds",
              ban->until == NEVER ? json_null() : json_real((double)(ban->until - now) / 1e3));
}

static struct admin_reply *report_ban(struct worker_query *query, json_t *head)
{
    const struct ban *ban = &((struct ban_query *)query)->ban;
    int64_t ended = 0;

    for (size_t worker = 0; worker < query->part_count; worker++) {
        const struct ban_part *part = worker_query_result(query, worker);

        ended += part ? part->ended : 0;
    }
    set_network(head, "banned", &ban->prefix);
    set_remaining(head, ban, ban->since);
    set_number(head, "sessions_ended", ended);
    return reply_from_json(head);
}

/* Returns NULL, or what is wrong with the word. */
static const char *parse_network(struct prefix *network, const char *word)
{
    const char *remedy = prefix_parse(network, word);

    return remedy || network->kind != PEER_UNIX ? remedy : "only IP addresses can be banned";
}

json_t *admin_ban(struct admin_request *request, const char *const *words)
{
    static const struct worker_query_kind kind = {
        sizeof(struct ban_query),
        sizeof(struct ban_part),
        {.visit = end_if_banned, .needs_real_client = true},
        .answer = report_ban};
    struct ban ban = {.since = clock_now()};
    const char *remedy = parse_network(&ban.prefix, words[0]);
    char text[NETWORK_TEXT_SIZE];
    int64_t duration = NEVER;
    json_t *refusal;

    if (remedy)
        return admin_error("%s: %s", words[0], remedy);
    if (words[1] && (!config_parse_duration(words[1], &duration) || duration <= 0))
        return admin_error("%s: write a duration above zero, such as 30s, 10m or 12h; without one, "
                           "the ban lasts until ctl unban",
                           words[1]);
    ban.until = MIN(ban.since + MIN(duration, NEVER), NEVER);
    struct worker_query *query = worker_query_create(request, &kind, &refusal);
    if (!query)
        return refusal;
    int error = bans_add(&request->instance->shared.bans, &ban, ban.since);
    if (error) {
        worker_query_free(query);
        return admin_error("there is no %s for more bans; ban a wider network, or use deny_file",
                           error == -ENOSPC ? "room" : "memory");
    }
    log_info("an operator has banned %s %s%s", network_format(&ban.prefix, text),
             words[1] ? "for " : "until it is unbanned", words[1] ?: "");
    ((struct ban_query *)query)->ban = ban;
    return worker_query_start(query);
}

json_t *admin_unban(struct admin_request *request, const char *const *words)
{
    struct bans *bans = &request->instance->shared.bans;
    int64_t now = clock_now();
    char text[NETWORK_TEXT_SIZE];
    struct prefix network;
    const char *remedy = parse_network(&network, words[0]);

    if (remedy)
        return admin_error("%s: %s", words[0], remedy);
    bool was_banned = bans_remove(bans, &network, now);
    const struct ban *wider = bans_covering(bans, &network, now);
    if (!was_banned && wider)
        return admin_error("%s has no ban of its own, but is within the banned %s; unban that",
                           words[0], network_format(&wider->prefix, text));
    if (!was_banned)
        return admin_error("%s is not banned; millrace ctl bans lists what is", words[0]);
    log_info("an operator has unbanned %s", network_format(&network, text));
    json_t *reply = json_object();
    set_network(reply, "unbanned", &network);
    if (wider)
        set_network(reply, "still_banned_by", &wider->prefix);
    return reply;
}

/* The reply of ctl bans. Its position is a prefix, so the list may change between two steps. */
struct ban_list {
    struct admin_reply reply;
    const struct bans *bans;
    struct prefix last;
    size_t written;
};

static enum reply_progress write_ban(struct admin_reply *reply, struct evbuffer *output)
{
    struct ban_list *list = (struct ban_list *)reply;
    int64_t now = clock_now();
    const struct ban *ban = bans_after(list->bans, &list->last, now);

    if (!ban)
        return reply_close(output);
    json_t *row = json_object();
    list->last = ban->prefix;
    set_network(row, "client", &ban->prefix);
    set_seconds(row, "age_seconds", (now - ban->since) * 1000);
    set_remaining(row, ban, now);
    return reply_add_element(output, row, &list->written);
}

static enum reply_progress write_count(struct admin_reply *reply, struct evbuffer *output)
{
    const struct bans *bans = ((struct ban_list *)reply)->bans;
    int64_t now = clock_now();
    json_t *head = json_object();
    int64_t count = 0;

    for (size_t index = 0; index < bans->count; index++)
        count += now < bans->items[index].until;
    set_number(head, "count", count);
    reply->step = write_ban;
    return reply_open_array(output, head, "bans");
}

static void destroy_list(struct admin_reply *reply)
{
    free(reply);
}

json_t *admin_bans(struct admin_request *request, const char *const *words)
{
    struct ban_list *list = malloc(sizeof(*list));

    (void)words;
    if (!list)
        return NULL;
    *list = (struct ban_list){{write_count, destroy_list}, .bans = &request->instance->shared.bans};
    request->reply(request, &list->reply);
    return ADMIN_LATER;
}
