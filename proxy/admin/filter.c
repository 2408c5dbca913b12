/* The table of filter keys, with a parser for each. */
#include "admin/filter.h"

#include <string.h>

#include "admin/request.h"
#include "net/socket.h"
#include "telemetry/fast_status.h"

/* What the parser of a key works on. */
struct parsing {
    struct filter *filter;
    const struct instance *instance;
};

/* Each parser returns NULL, or advice on what to write instead. */

static const char *parse_id(const struct parsing *parsing, const char *value)
{
    snprintf(parsing->filter->id, SESSION_ID_SIZE, "%s", value);
    return strlen(value) == SESSION_ID_SIZE - 1 && text_consists_of(value, DIGITS "abcdef")
               ? NULL
               : "an id has 32 hexadecimal digits";
}

static const char *keep_name(const struct parsing *parsing, enum record_name which,
                             const char *value)
{
    snprintf(parsing->filter->names[which], RECORD_NAME_SIZE, "%s", value);
    return NULL;
}

static const char *parse_listener(const struct parsing *parsing, const char *value)
{
    return keep_name(parsing, RECORD_LISTENER, value);
}

static const char *parse_pool(const struct parsing *parsing, const char *value)
{
    return keep_name(parsing, RECORD_POOL, value);
}

static const char *parse_sni(const struct parsing *parsing, const char *value)
{
    return keep_name(parsing, RECORD_SNI, value);
}

static const char *parse_backend(const struct parsing *parsing, const char *value)
{
    parsing->filter->has_target = true;
    parsing->filter->target = target_parse(parsing->instance, value);
    return NULL;
}

static const char *parse_client(const struct parsing *parsing, const char *value)
{
    return prefix_parse(&parsing->filter->client, value);
}

static const char *parse_state(const struct parsing *parsing, const char *value)
{
    snprintf(parsing->filter->state, RECORD_NAME_SIZE, "%s", value);
    return admin_find_word(value, record_states) >= 0
               ? NULL
               : "write preread, handshake, queued, connecting, open or half_closed";
}

static const char *parse_fast_path(const struct parsing *parsing, const char *value)
{
    for (int status = 0; status < FAST_STATUS_COUNT; status++)
        if (strcmp(fast_statuses[status].name, value) == 0)
            parsing->filter->fast_status = status;
    return parsing->filter->fast_status >= 0
               ? NULL
               : "write fast, off, new, armed, or a reason from the status's fast_outcomes";
}

static const char *parse_worker(const struct parsing *parsing, const char *value)
{
    parsing->filter->worker = admin_parse_below(value, (int64_t)parsing->instance->workers.count);
    return parsing->filter->worker >= 0 ? NULL : "there is no such worker; they count from 0";
}

static const char *parse_min_rate(const struct parsing *parsing, const char *value)
{
    parsing->filter->min_rate = admin_parse_below(value, INT64_MAX);
    return parsing->filter->min_rate >= 0 ? NULL : "write a number of bytes a second";
}

static const char *parse_outgoing_port(const struct parsing *parsing, const char *value)
{
    parsing->filter->outgoing_port = admin_parse_below(value, UINT16_MAX + 1);
    return parsing->filter->outgoing_port > 0 ? NULL : "write a port, from 1 to 65535";
}

static const char *parse_sort(const struct parsing *parsing, const char *value)
{
    int key = admin_find_word(value, (const char *[]){"age", "rate", "bytes", "queued", NULL});

    parsing->filter->sort = (enum sort_key)MAX(key, 0);
    return key >= 0 ? NULL : "write age, rate, bytes or queued";
}

static const char *parse_limit(const struct parsing *parsing, const char *value)
{
    parsing->filter->limit = admin_parse_below(value, MOST_LISTED + 1);
    return parsing->filter->limit >= 0 ? NULL : "write a number up to 100000";
}

/* The keys. find_key() relies on id and backend being the first two. */
static const struct key {
    const char *name;
    const char *(*parse)(const struct parsing *parsing, const char *value);
    bool selects; /* it narrows which sessions match */
} keys[] = {
    {"id", parse_id, true},
    {"backend", parse_backend, true},
    {"listener", parse_listener, true},
    {"pool", parse_pool, true},
    {"sni", parse_sni, true},
    {"client", parse_client, true},
    {"state", parse_state, true},
    {"fast_path", parse_fast_path, true},
    {"worker", parse_worker, true},
    {"min_rate", parse_min_rate, true},
    {"outgoing_port", parse_outgoing_port, true},
    {"sort", parse_sort, false},
    {"limit", parse_limit, false},
};

static const struct key *find_key(const char *word)
{
    size_t length = strcspn(word, "=");

    if (!word[length])
        return &keys[!text_consists_of(word, DIGITS "abcdef") || length < SESSION_ID_SIZE / 2];
    for (const struct key *key = keys; key < keys + ARRAY_SIZE(keys); key++)
        if (strlen(key->name) == length && strncmp(key->name, word, length) == 0)
            return key;
    return NULL;
}

bool filter_parse(struct filter *filter, const struct instance *instance, const char *const *words,
                  char problem[TEXT_LINE_SIZE])
{
    bool given[ARRAY_SIZE(keys)] = {0};

    *filter = (struct filter){.fast_status = -1, .worker = -1, .limit = -1};
    for (; *words; words++) {
        const struct key *key = find_key(*words);
        const char *value = strchr(*words, '=') ? strchr(*words, '=') + 1 : *words;
        const char *remedy =
            "the filters are id, listener, pool, backend, client, sni, state, "
            "fast_path, worker, min_rate and outgoing_port; sessions also takes sort and limit";

        if (key && (given[key - keys] || !*value))
            remedy = "give each filter once, with a value";
        else if (key)
            remedy = key->parse(&(struct parsing){filter, instance}, value);
        if (remedy) {
            text_print(problem, "%s: %s", *words, remedy);
            return false;
        }
        given[key - keys] = true;
        filter->is_selective |= key->selects;
    }
    return true;
}

bool filter_matches(const struct filter *filter, const struct session_record *record,
                    const struct backend *backend)
{
    char id[SESSION_ID_SIZE];

    for (enum record_name which = 0; which < RECORD_NAME_COUNT; which++)
        if (*filter->names[which] && (which == RECORD_SNI ? strcasecmp : strcmp)(
                                         filter->names[which], record_name(record, which)) != 0)
            return false;
    return (!*filter->id || strcmp(filter->id, session_id_format(record->id, id)) == 0) &&
           (!*filter->state || strcmp(filter->state, record->state) == 0) &&
           (!filter->has_target || target_covers(&filter->target, backend)) &&
           (filter->fast_status < 0 || filter->fast_status == record->fast_status) &&
           (filter->worker < 0 || filter->worker == record->worker) &&
           record->rate >= filter->min_rate && prefix_contains(&filter->client, &record->client) &&
           (!filter->outgoing_port ||
            (record->fds[BACKEND] >= 0 &&
             socket_local(record->fds[BACKEND]).port == filter->outgoing_port));
}

bool filter_names_exist(const struct filter *filter, const struct instance *instance,
                        char problem[TEXT_LINE_SIZE])
{
    const char *listener = filter->names[RECORD_LISTENER];
    const char *pool = filter->names[RECORD_POOL];
    const struct target *target = &filter->target;

    if (*listener && !snapshot_find_named(instance->snapshot, listener)) {
        text_print(problem, "there is no listener %s; millrace ctl status lists them", listener);
        return false;
    }
    if (*pool && !target_find_pool(&instance->memberships, pool)) {
        text_print(problem, "there is no pool %s; millrace ctl status lists them", pool);
        return false;
    }
    if (!filter->has_target || target_exists(target, &instance->memberships, problem))
        return true;
    if (!target->upstream && target_find_pool(&instance->memberships, target->name))
        text_print(problem, "there is no backend %s; for that pool, write pool=%s", target->name,
                   target->name);
    else if (!target->upstream && !prefix_parse(&(struct prefix){0}, target->name))
        text_print(problem, "there is no backend %s; for a client, write client=%s", target->name,
                   target->name);
    return false;
}
