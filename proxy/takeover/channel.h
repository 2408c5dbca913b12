/*
 * The connection between the two processes of a takeover. Its calls block, and fail if the peer
 * makes no progress for `timeout_ms`. The first failure sticks, and ends all sending and receiving.
 */
#pragma once

#include "base/bytes.h"
#include "proto/fields.h"

#define TAKEOVER_FORMAT 3    /* the highest; 2 lacks TLS, and 1 the fast path too */
#define CHANNEL_MOST_FDS 250 /* the kernel takes 253 at once */

/* The types of message, which docs/takeover-format.md describes. */
enum message_type {
    MESSAGE_DESCRIPTORS = 1,
    MESSAGE_BINDING = 2,
    MESSAGE_POOL = 3,
    MESSAGE_BACKEND = 4,
    MESSAGE_OFFER_END = 5,
    MESSAGE_PREPARED = 6,
    MESSAGE_LISTENER = 7,
    MESSAGE_SESSION = 8,
    MESSAGE_COUNTS = 9,
    MESSAGE_STATE_END = 10,
    MESSAGE_READY = 11,
    MESSAGE_COMMIT = 12,
    MESSAGE_FAST_PATH = 13,
    MESSAGE_FAST_DEVICE = 14,
    MESSAGE_TICKET_KEYS = 15,
    MESSAGE_TYPES
};

/* One end of the connection. Set the first two members and zero the rest. */
struct channel {
    int fd;
    int timeout_ms;
    const char *problem;  /* the first failure, or NULL */
    struct fields output; /* messages that are not sent yet */
    size_t message_start; /* in `output`, of the message being written */
    uint8_t *input;
    size_t input_start; /* of the bytes in `input` that are not consumed yet */
    size_t input_end;
    size_t input_capacity;
    struct bytes fds; /* received, and not yet taken */
};

/* Marks the channel as failed, unless it is already. The text is not copied. */
void channel_fail(struct channel *channel, const char *problem);
/* Frees the buffers, and closes the descriptors that came and were not taken. Leaves `fd` open. */
void channel_close(struct channel *channel);

/* Starts a message, and returns where to put its fields. */
struct fields *channel_begin(struct channel *channel, enum message_type type);
/* Completes the message. It is sent with a later one, or at the flush. */
void channel_end(struct channel *channel);
/* Sends all that is buffered. */
void channel_flush(struct channel *channel);
/* Sends a message without fields, and flushes. */
void channel_signal(struct channel *channel, enum message_type type);
/* Sends up to CHANNEL_MOST_FDS descriptors with their numbers; they stay the caller's. False, with
 * none sent, if one of them is closed. */
bool channel_send_fds(struct channel *channel, const int *fds, size_t count);

/* Reads the line that comes before the first message. After a failure it is cut short, or empty. */
void channel_receive_line(struct channel *channel, char *line, size_t size);
/* Reads a message, and returns its type, or 0 after a failure. The fields last until the next
 * call. */
unsigned channel_receive(struct channel *channel, struct fields *fields);
/* Reads a message, and fails the channel unless it is of that type. */
void channel_await(struct channel *channel, enum message_type type);
/* Returns the next descriptor that came, which is then the caller's. If there is none, fails the
 * channel and returns -1. */
int channel_take_fd(struct channel *channel);
