/* Drives a reply's steps, and writes JSON in parts, which jansson cannot do by itself. */
#include "admin/reply.h"

#include <stdlib.h>
#include <string.h>

#include "admin/values.h"

/* A reply that is one value, written in one step. */
struct json_reply {
    struct admin_reply reply;
    json_t *value;
};

enum reply_progress reply_fill(struct admin_reply *reply, struct evbuffer *output, size_t size)
{
    enum reply_progress progress = REPLY_MORE;

    while (progress == REPLY_MORE && evbuffer_get_length(output) < size)
        progress = reply->step(reply, output);
    return progress;
}

void reply_destroy(struct admin_reply *reply)
{
    if (reply)
        reply->destroy(reply);
}

enum reply_progress reply_add_text(struct evbuffer *output, const char *text)
{
    return evbuffer_add(output, text, strlen(text)) == 0 ? REPLY_MORE : REPLY_FAILED;
}

/* Writes and frees the value, but leaves out the last `withheld` bytes of its text. */
static enum reply_progress add_json(struct evbuffer *output, json_t *value, size_t withheld)
{
    char *text = json_dumps(value, JSON_STYLE | JSON_ENCODE_ANY);
    bool is_added = text && evbuffer_add(output, text, strlen(text) - withheld) == 0;

    free(text);
    json_decref(value);
    return is_added ? REPLY_MORE : REPLY_FAILED;
}

enum reply_progress reply_open_array(struct evbuffer *output, json_t *object, const char *name)
{
    if (json_object_set_new_nocheck(object, name, json_array()) == 0)
        return add_json(output, object, strlen("]}"));
    json_decref(object);
    return REPLY_FAILED;
}

enum reply_progress reply_open_array_once(struct evbuffer *output, json_t **object,
                                          const char *name)
{
    json_t *taken = *object;

    *object = NULL;
    return reply_open_array(output, taken, name);
}

enum reply_progress reply_add_element(struct evbuffer *output, json_t *value, size_t *count)
{
    if ((*count)++ == 0 || reply_add_text(output, ",") == REPLY_MORE)
        return add_json(output, value, 0);
    json_decref(value);
    return REPLY_FAILED;
}

enum reply_progress reply_close(struct evbuffer *output)
{
    return reply_add_text(output, "]}\n") == REPLY_MORE ? REPLY_DONE : REPLY_FAILED;
}

static enum reply_progress write_json(struct admin_reply *reply, struct evbuffer *output)
{
    json_t *value = json_incref(((struct json_reply *)reply)->value);

    return add_json(output, value, 0) == REPLY_MORE && reply_add_text(output, "\n") == REPLY_MORE
               ? REPLY_DONE
               : REPLY_FAILED;
}

static void destroy_json(struct admin_reply *reply)
{
    json_decref(((struct json_reply *)reply)->value);
    free(reply);
}

struct admin_reply *reply_from_json(json_t *value)
{
    struct json_reply *whole = value ? malloc(sizeof(*whole)) : NULL;

    if (!whole) {
        json_decref(value);
        return NULL;
    }
    *whole = (struct json_reply){{write_json, destroy_json}, value};
    return &whole->reply;
}
