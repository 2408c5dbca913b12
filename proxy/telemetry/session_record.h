/* A description of a session that may outlive it, for the access log and for listings. */
#pragma once

#include "net/peer.h"
#include "telemetry/close_reason.h"

#define SESSION_ID_SIZE 33
#define RECORD_NAME_SIZE 256

/* The names that a record holds, in their order. */
enum record_name {
    RECORD_LISTENER,
    RECORD_POOL,
    RECORD_BACKEND,
    RECORD_SNI,
    RECORD_TLS_VERSION,
    RECORD_TLS_CIPHER,
    RECORD_TLS_CLIENT,
    RECORD_NAME_COUNT
};

/* A session's state, as users see it. */
enum record_state {
    RECORD_PREREAD,
    RECORD_HANDSHAKE,
    RECORD_QUEUED,
    RECORD_CONNECTING,
    RECORD_OPEN,
    RECORD_HALF_CLOSED
};

/* The names of the states, by enum record_state, and ended by NULL. */
extern const char *const record_states[];

/* A session at one moment. It points to nothing but static strings, so it can be copied. */
struct session_record {
    uint32_t size; /* as much of the struct as is in use; a multiple of its alignment */
    uint16_t worker;
    uint8_t reason; /* enum close_reason, once it has ended */
    uint8_t retries;
    uint8_t fast_status; /* enum fast_status */
    const char *state;   /* one of `record_states` */
    uint64_t id[2];
    int64_t taken_at; /* when the record was made, on clock_now() */
    int64_t duration_ms;
    int64_t idle_ms;
    int64_t queue_ms;
    int64_t connect_us; /* -1 unless it has connected */
    int64_t bytes[2];   /* by the side that sent them */
    int64_t rate;       /* bytes a second, lately */
    int fds[2];         /* by side, at `taken_at`; -1 unless the session was relaying */
    struct peer client;
    char names[RECORD_NAME_COUNT * RECORD_NAME_SIZE]; /* one after another; see record_name() */
};

/* Stores the names, and sets `size`. NULL is an empty name, and a long one is cut. */
void record_set_names(struct session_record *record, const char *const names[RECORD_NAME_COUNT]);
/* One of the record's names; empty if it has none. */
const char *record_name(const struct session_record *record, enum record_name which);

/* Writes a session's id as 32 hexadecimal digits. Returns `text`. */
const char *session_id_format(const uint64_t id[2], char text[SESSION_ID_SIZE]);
