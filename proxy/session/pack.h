/* Turns a quiesced session into plain values that another process can be told, and back. The
 * control thread does both. */
#pragma once

#include "session/quiesce.h"

/* What a session has learnt before it relays. The members are those of `struct setup`. */
struct packed_setup {
    bool expects_header;
    bool is_direct;
    struct peer server;
    struct peer original_destination;
    struct bytes tlvs;
    int64_t place; /* its position in a queue, as in `struct dial` */
    uint8_t postgres;
};

/* A leg whose TLS another process keeps. The members are those of `struct codec`. */
struct packed_bridge {
    int fd; /* -1 if the leg is plain */
    struct bytes undecoded;
    struct bytes facts;
    bool is_ready;
    bool has_ended;
    uint8_t header_length;
    uint32_t frame_left;
};

/* All of a session but its listener, backend and client, which each process has of its own. Arrays
 * are indexed by the side that is read. */
struct packed_session {
    int fds[2]; /* the backend's is -1 unless it relays */
    struct bytes unsent[2];
    struct leg_state legs[2];
    struct buffer_history buffers[2];
    struct packed_bridge bridges[2];
    struct session_state state;
    uint32_t header_shift_or_pair; /* by its `fast_status` */
    bool has_listener_slot;
    char *server_name;
    struct packed_setup setup;
};

/* Fills in `packed`, which borrows the transfer's descriptors and memory. A TLS leg is described as
 * a bridge, which is prepared in the transfer. Returns 0 or a negative errno. */
int session_pack(struct transfer *transfer, struct packed_session *packed);
/* Closes the other process's ends of new bridges. Call it after session_pack(), even if that has
 * failed, once they have been sent. */
void session_finish_packing(const struct transfer *transfer, const struct packed_session *packed);
/* After a takeover has failed: frees the transfer's bridges, if it has any. */
void session_cancel_packing(struct transfer *transfer);
/* After its commit: moves the TLS legs into their bridges, and starts those on the loop that the
 * transfer came from. The transfer is left to be discarded. It cannot fail. */
void session_commit_packing(struct transfer *transfer);
/* Fills in a zeroed transfer, which takes over the descriptors and memory of `packed`. The caller
 * then sets the session's slots. False if out of memory; the transfer can still be discarded. */
bool session_unpack(struct transfer *transfer, struct packed_session *packed);
