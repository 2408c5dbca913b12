/* A reply that is written step by step as its client reads it, so that its size costs no memory. */
#pragma once

#include <event2/buffer.h>
#include <jansson.h>
#include <stdbool.h>

/* The result of writing a part of a reply. */
enum reply_progress { REPLY_MORE, REPLY_DONE, REPLY_FAILED };

/* A streamed reply: the first member of a larger struct, which has the position. Anything may
 * change between two steps, so that struct must not point into the config or the pools. */
struct admin_reply {
    /* Appends one row or so, or nothing. It fails only for lack of memory. */
    enum reply_progress (*step)(struct admin_reply *reply, struct evbuffer *output);
    void (*destroy)(struct admin_reply *reply);
};

/* A reply that writes a value of bounded size as one line. Takes ownership of the value. NULL if
 * out of memory, or if the value is NULL. */
struct admin_reply *reply_from_json(json_t *value);
/* Takes steps until the output holds `size` bytes or the reply ends. */
enum reply_progress reply_fill(struct admin_reply *reply, struct evbuffer *output, size_t size);
/* Frees a reply, finished or not. Takes NULL too. */
void reply_destroy(struct admin_reply *reply);

/* The next four write JSON in parts, and return REPLY_MORE or REPLY_FAILED. They free the
 * value, which may be NULL after a failed allocation. */

/* Writes an object up to the opening bracket of a last member, an array of that name. */
enum reply_progress reply_open_array(struct evbuffer *output, json_t *object, const char *name);
/* The same for an object that the reply has kept for its first step. Sets `*object` to NULL. */
enum reply_progress reply_open_array_once(struct evbuffer *output, json_t **object,
                                          const char *name);
/* Writes an element of the open array, and counts it. Zero `count` before the first. */
enum reply_progress reply_add_element(struct evbuffer *output, json_t *value, size_t *count);
/* Writes the text as it is. */
enum reply_progress reply_add_text(struct evbuffer *output, const char *text);
/* Closes the array, the outermost object and the line. Returns REPLY_DONE or REPLY_FAILED. */
enum reply_progress reply_close(struct evbuffer *output);
