/*
 * The clients of the admin socket or of the status port: how many there may be, who makes room for
 * a newcomer, and how much memory a reply may take on its way out.
 *
 * Some places are always open to newcomers, so no number of idle or slow clients keeps a probe
 * waiting. Clients are dropped only from a timer, never in the middle of another's command.
 */
#pragma once

#include <event2/bufferevent.h>
#include <sys/queue.h>
#include <sys/types.h>

#include "admin/reply.h"

enum visitor_phase {
    VISITOR_ASKING,  /* its request is not complete */
    VISITOR_WAITING, /* for us, so it is never dropped */
    VISITOR_READING,
    VISITOR_REJECTED, /* it is dropped at the next review */
};

struct visitor {
    struct crowd *crowd;
    struct bufferevent *stream;
    enum visitor_phase phase;
    int64_t connected_at;
    int64_t active_at; /* when it connected, got its reply, or last took a part of that */
    int64_t bytes_taken;
    unsigned reviews; /* that it has seen; each is in another turn of the loop */
    pid_t pid;        /* of a Unix client, or 0 */

    struct admin_reply *reply; /* NULL unless some of it is still to be written */
    size_t piece_size;         /* 0 before the first piece */
    int64_t charged;           /* to the ledger */
    int64_t borrowed;          /* from the ledger, for larger buffers */
    TAILQ_ENTRY(visitor) link;
};

struct crowd_rules {
    size_t places;
    size_t safe_readers; /* that many, those that have taken most, never have to make room */
    /* Whether the connection has ended unannounced. May be NULL. */
    bool (*is_over)(const struct visitor *visitor);
    /* Ends the connection, and calls crowd_leave(). */
    void (*drop)(struct visitor *visitor);
};

/* Starts as all zeroes. Doorways that have it as their argument are paused while it is full. */
struct crowd {
    const struct crowd_rules *rules;
    TAILQ_HEAD(, visitor) visitors;
    size_t count;
    bool is_full;
    struct event *review;
};

/* Does nothing if it is open. False if out of memory. */
bool crowd_open(struct crowd *crowd, struct event_base *base, const struct crowd_rules *rules);
/* Drops every visitor. */
void crowd_close(struct crowd *crowd);

/* Fills in the visitor. The stream needs its socket by the end of this turn of the loop. False if
 * out of memory. */
bool crowd_join(struct crowd *crowd, struct visitor *visitor, struct bufferevent *stream);
/* Call it before the stream is freed. */
void crowd_leave(struct visitor *visitor);

/* Notes that the request is answered. Takes over the reply, which is NULL for an answer that the
 * caller writes at once. */
void visitor_answer(struct visitor *visitor, struct admin_reply *reply);
/* Appends the reply's next piece to an empty buffer. Call it again once the socket has taken that,
 * for as long as it returns REPLY_MORE. */
enum reply_progress visitor_next_piece(struct visitor *visitor, struct evbuffer *output);
