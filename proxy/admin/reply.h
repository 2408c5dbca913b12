/* A reply that is written step by step as its client reads it, so that its size costs no memory. */
#pragma once

#include <event2/buffer.h>
#include <jansson.h>
#include <stdbool.h>

enum reply_progress { REPLY_MORE, REPLY_DONE, REPLY_FAILED };

/* The first member of a larger struct, which has the position. Anything may change between two
 * steps, so that struct must not point into the config or the pools. */
struct admin_reply {
    /* Appends one row or so, or nothing. It fails only for lack of memory. */
    enum reply_progress (*step)(struct admin_reply *reply, struct evbuffer *output);
    void (*destroy)(struct admin_reply *reply);
};

/* Takes over a value of bounded size, and writes it as one line. NULL if out of memory, or if the
 * value is NULL. */
struct admin_reply *reply_from_json(json_t *value);
/* Takes steps until the output holds `size` bytes or the reply ends. */
enum reply_progress reply_fill(struct admin_reply *reply, struct evbuffer *output, size_t size);
/* Takes NULL too. */
void reply_destroy(struct admin_reply *reply);

/* These write JSON in parts, and return REPLY_MORE or REPLY_FAILED. They take over the value, which
 * may be NULL after a failed allocation. */

/* An object up to the opening bracket of a last member, an array of that name. */
enum reply_progress reply_open_array(struct evbuffer *output, json_t *object, const char *name);
/* An element of the open array. Zero `count` before the first. */
enum reply_progress reply_add_element(struct evbuffer *output, json_t *value, size_t *count);
enum reply_progress reply_add_text(struct evbuffer *output, const char *text);
/* Closes the array, the outermost object and the line. Returns REPLY_DONE or REPLY_FAILED. */
enum reply_progress reply_close(struct evbuffer *output);
