/*
 * A session: a client's connection, and the one made to a backend for it. It goes through these
 * phases, each with a row in phases.c and a file:
 *
 *   PHASE_NEW        setup.c     admits the client and routes it
 *   PHASE_PREREAD    preread.c   reads a PROXY header or a ClientHello, if setup needs one
 *   PHASE_HANDSHAKE  handshake.c does the TLS handshake with the client, if its route has `tls`
 *   PHASE_DIALLING   dial.c      picks a backend and connects
 *   PHASE_QUEUED     queueing.c  waits for a backend with room
 *   PHASE_SECURING   handshake.c does that with the backend, if its pool has `tls`
 *   PHASE_RELAYING   relay.c     moves the bytes, and passes on half-closes and resets
 *   PHASE_FAST       fast.c      follows a session that the kernel carries, once arming.c is done
 *   PHASE_QUIESCING  quiesce.c   stops its I/O, to move to another worker or process
 *   PHASE_CLOSING    close.c     closes the sockets, counts and logs it
 *
 * A half-close is passed on by pass_on_half_close() in relay.c.
 *
 * Only the thread of its loop touches a session, and every function in session/ runs there unless
 * it says otherwise. Times are from clock_now(), in milliseconds, unless their name has a unit.
 *
 * A phase reaches the next only through session_enter(), and any may call session_end(). A session
 * is freed only from the loop, once the engine has let go of both sockets. So after a call that may
 * have ended it, the struct is still there: look at `phase`.
 */
#pragma once

#include "session/loop.h"

/* The order matters: a session in a phase before PHASE_RELAYING has not begun to relay. */
enum phase_id {
    PHASE_NEW,
    PHASE_PREREAD,
    PHASE_HANDSHAKE,
    PHASE_DIALLING,
    PHASE_QUEUED,
    PHASE_SECURING,
    PHASE_RELAYING,
    PHASE_FAST,
    PHASE_QUIESCING,
    PHASE_CLOSING,
    PHASE_COUNT
};

/* What a session does in one phase. A member that the phase has no use for is NULL. */
struct phase {
    void (*enter)(struct session *session);
    const struct io_handlers *on_io; /* for both sockets; `stopped` is session_on_stopped() */
    void (*on_deadline)(struct timer *timer); /* the session's one timer, which starts unset */
    void (*on_stop)(struct session *session); /* the engine has let go of what io_stop() named */
    void (*leave)(struct session *session);   /* gives back what only this phase holds */
};

extern const struct phase new_phase;
extern const struct phase preread_phase;
extern const struct phase handshake_phase;
extern const struct phase dialling_phase;
extern const struct phase queued_phase;
extern const struct phase securing_phase;
extern const struct phase relaying_phase;
extern const struct phase fast_phase;
extern const struct phase quiescing_phase;
extern const struct phase closing_phase;
extern const struct phase *const phases[PHASE_COUNT];

/* How far the stream from one peer has come. */
enum stream {
    STREAM_OPEN,
    STREAM_FIN_READ, /* its FIN has been read */
    STREAM_FIN_SENT, /* its FIN has been passed on */
    STREAM_CUT,      /* read to the end, and there was no FIN */
};

/* The part of a leg that goes with it to another process. */
struct leg_state {
    int64_t bytes_read;
    int unread; /* bytes that a Unix peer had not read at the last idle check; 0 after a write */
    uint8_t stream; /* enum stream */
    bool is_unix;
    bool was_reset; /* broken by anything but a write to a peer that had closed */
    bool broken;    /* nothing more reaches this peer; what it sent can still be read */
};

/* The bytes on their way from one peer to the other. In order: those of a send in flight, then
 * those in `pipe`, then `held`. Once it relays, all are encoded for the other leg. */
struct flow {
    struct pipe *pipe; /* only while it has bytes in it */
    struct bytes held;
    struct schedule schedule;
    int64_t paid_until_us;   /* under `bandwidth`: what it has read is used up by then */
    uint32_t quota;          /* the most that the next read takes */
    uint16_t last_read_kib;  /* the scheduler's estimate of the next read */
    uint8_t bulk_reads_left; /* small reads left before it is no longer bulk */
    bool backed_up;          /* the other socket must be writable before anything else happens */
};

#define STREAM_ENDED 1 /* in a codec's `ending` */

enum transport_kind { TRANSPORT_PLAIN, TRANSPORT_TLS, TRANSPORT_BRIDGE, TRANSPORT_COUNT };

/* The state of a transport other than the plain one. */
struct codec {
    struct bytes undecoded; /* read from the socket; they come before any that it still has */
    struct bytes facts;     /* of a client's handshake, for tls_fact() */
    int ending;             /* what decoding has found: STREAM_ENDED or a negative errno; else 0 */
    bool is_ready;          /* its handshake is over, and all of it is sent */
    bool has_replied;       /* decoding has added to the bytes that go to this leg */

    /* TLS. */
    struct tls_stream *tls;      /* NULL until a client's handshake has its first turn */
    struct tls_context *context; /* held, for that turn; or NULL */

    /* A bridge. */
    int outer_fd; /* our copy of the TLS connection's socket; -1 in the process that ciphers */
    bool is_outer_unix;
    uint8_t header_length; /* the bytes of a frame's header that have been read */
    uint32_t frame_left;   /* the bytes of the frame still to come; or its header so far */
};

/* One socket, and what is read from it. */
struct leg {
    struct io_socket socket; /* its fd is -1 while there is no connection */
    struct session *session;
    struct flow flow;
    struct leg_state state;
    struct codec *codec;                /* NULL for the plain transport */
    uint32_t unreported[RELAYED_PATHS]; /* bytes read, and not yet in the shared counters */
    uint8_t transport;                  /* enum transport_kind */
    bool is_paced;        /* its listener has a `bandwidth`; kept here to spare reads a look */
    bool has_early_input; /* read at once when the relay starts: bytes were waiting at the dial */
};

/* The plain values of a session, which go with it to another process. */
struct session_state {
    uint64_t id[2]; /* the process that accepted it, and a serial number */
    int64_t opened_at;
    int64_t last_progress; /* when bytes last moved, or a stream ended */
    int64_t inspect_at;    /* when to look next for a vanished peer */
    uint32_t queue_ms;     /* time spent in queues */
    uint32_t connect_us;   /* how long the connect took; 0 until it has succeeded */
    float rate;            /* bytes a second, over the last report */
    struct peer client;    /* the real one; of kind PEER_ANY until something needs it */
    uint8_t family;        /* of the client's socket */
    uint8_t retries;
    bool had_backlog; /* a send queue was not empty at the last inspection */
    uint8_t reason;   /* enum close_reason: what it will end with, unless something cuts it short */
    bool keepalive;   /* TCP keepalive is set on both sockets */
    uint8_t fast_status;    /* enum fast_status */
    uint8_t fast_countdown; /* steps of traffic until arming_advance(); 0 for never */
    uint8_t fast_tries;     /* that have failed, to arm it or to see it */
};

/* What a session holds of the things that workers share. */
struct session_slots {
    struct listener *listener;
    struct backend *backend; /* NULL before and between connect attempts */
    struct client *client;   /* NULL without per-client limits */
    uint32_t backend_cuts;   /* the backend's `cuts` when the slot was taken */
    bool has_listener_slot;  /* it counts under the listener's max_connections */
    bool is_client_counted;  /* as a new session, in a loop's `top_clients` */
    uint8_t client_weight;   /* the sessions that it stands for there; 0 if left out */
};

/* The listening socket on which a connection was accepted, and the config that applies there. */
struct accept_context {
    struct snapshot *snapshot;
    const struct policy *policy; /* in that snapshot */
    int family;
    struct peer bound; /* the listening socket's address */
    bool is_activated; /* it is systemd's, and outlives this process */
};

/* How far a PostgreSQL client has come with `starttls`. The numbers are part of the takeover
 * format. */
enum postgres_step { POSTGRES_UNANSWERED, POSTGRES_REFUSED_GSS, POSTGRES_AGREED };

/* A session's state in PHASE_PREREAD, and in PHASE_HANDSHAKE. */
struct preread {
    bool expects_header; /* a PROXY header comes next, or else a ClientHello */
    size_t needed;       /* parsing again is pointless with fewer bytes */
    size_t charged;      /* bytes counted in the loop's `preread_bytes` */
    int64_t began;       /* its wait for the client */
    TAILQ_ENTRY(setup) link;
};

/* A session's state in PHASE_HANDSHAKE and PHASE_SECURING. */
struct handshake {
    struct bytes output;       /* that the socket has yet to take */
    char *protocol;            /* that ALPN must choose for the client; or NULL */
    bool is_over;              /* but for `output` */
    bool awaits_consent;       /* the backend has been asked for TLS, and has yet to answer */
    struct setup_queue *queue; /* the loop's in which it waits for its next step; or NULL */
    TAILQ_ENTRY(setup) link;
};

/* A session's state in PHASE_DIALLING and PHASE_QUEUED, across all its connect attempts. */
struct dial {
    const struct pool *routed;   /* the pool that routing chose */
    const struct pool *pool;     /* this attempt's pool: `routed`, or a fallback */
    struct backend *destination; /* of an intercepted connection, in place of the pool's */
    struct request request;      /* what the balancer picks by */
    int retries_left;
    int pauses;          /* index of the next pause between rounds */
    bool has_failed;     /* a connect has failed since the last pause */
    bool lacks_ports;    /* a backend was skipped for lack of ports in this round */
    bool holds_ack;      /* this attempt has bytes to send with its handshake */
    int error;           /* of the attempt being abandoned */
    int64_t due;         /* the end of this attempt, or of the pause before the next */
    int64_t give_up_at;  /* the end of waiting for a resource of this host, or 0 */
    uint64_t source_bit; /* this attempt's, in the backend's `sources_without_ports` */
    int64_t began_ns;    /* when this attempt began */

    bool has_begun; /* it has entered PHASE_DIALLING before */
    /* For PHASE_QUEUED, the pool to wait at. From there, the slot that it was given, if any. */
    struct pick pick;

    struct queue_entry *queue_entry; /* while it is in a queue */
    int64_t place;         /* its position there: when it first had to wait, in ns; or 0 */
    int64_t waiting_since; /* when the present wait began */
};

/* What a session needs only until it relays. */
struct setup {
    struct session *session;
    struct snapshot *snapshot; /* held, for `policy` and the pool */
    const struct policy *policy;
    /* Each is of kind PEER_ANY until something needs it. */
    struct peer server; /* what the client connected to */
    struct peer original_destination;
    bool is_direct;    /* it was taken as its own client, and no PROXY header was read */
    struct bytes tlvs; /* of the incoming PROXY header */
    uint8_t postgres;  /* enum postgres_step */
    bool passes_tls;   /* the client speaks TLS, and we do not terminate it */
    int reserved;      /* bytes of the memory budget, for its handshakes */

    struct preread preread;
    struct handshake handshake;
    struct dial dial;
};

/* A client's connection and its backend's. Every idle session costs this much: keep it small. */
struct session {
    struct session_loop *loop;
    enum phase_id phase;
    union {
        /* Bytes of a PROXY header taken from the client's stream, less those of one put in. */
        int32_t header_shift;
        uint32_t pair; /* in its place from the arming on: its number in the fast path's maps */
    };
    struct session_state state;
    struct leg legs[2]; /* by `enum side` */
    struct session_slots slots;
    struct credit *credit;     /* or NULL */
    char *server_name;         /* from its ClientHello, or NULL */
    struct timer timer;        /* runs the phase's `on_deadline` */
    struct setup *setup;       /* until it relays */
    int64_t flushing_since;    /* 0 until only the kernel's send queues are left to wait for */
    int64_t unreported_since;  /* 0 while every byte has been reported */
    struct transfer *transfer; /* in PHASE_QUIESCING */
    TAILQ_ENTRY(session) link;
};

/* Whether the session has both its connections, and is neither moving nor closing. */
static inline bool session_is_established(const struct session *session)
{
    return session->phase == PHASE_RELAYING || session->phase == PHASE_FAST;
}

/* The session that has that socket. */
static inline struct session *session_of(struct io_socket *socket)
{
    return CONTAINER_OF(socket, struct leg, socket)->session;
}

/* Whether the leg is the client's or the backend's. */
static inline enum side leg_side(const struct leg *leg)
{
    return leg == &leg->session->legs[CLIENT] ? CLIENT : BACKEND;
}

/* The session's other leg, to which this leg's bytes go. */
static inline struct leg *leg_other(const struct leg *leg)
{
    return &leg->session->legs[!leg_side(leg)];
}

/* The socket that leads to the leg's peer, which for a bridge is not the one that is read. */
static inline int leg_outer_fd(const struct leg *leg)
{
    return leg->codec && leg->codec->outer_fd >= 0 ? leg->codec->outer_fd : leg->socket.fd;
}

/* Whether backend_cut() has hit the backend since the session took its slot there. */
static inline bool session_is_cut(const struct session *session)
{
    return session->slots.backend && session->slots.backend->cuts != session->slots.backend_cuts;
}

/* Creates a session of that loop in PHASE_NEW. It takes over what `quiesced` owns, or if that is
 * NULL has no sockets and no slots yet. NULL if out of memory. */
struct session *session_create(struct session_loop *loop, const struct session *quiesced);
/* Leaves the present phase and enters that one, which may at once go on to another. */
void session_enter(struct session *session, enum phase_id phase);
/* Every session ends here. Both peers get a reset, unless `close_reasons` marks the reason as
 * `whole`. Does nothing to a session that is closing already. */
void session_end(struct session *session, enum close_reason reason);

/* Asks the engine to let go of both sockets. The phase's `on_stop` follows when it has. */
void session_stop_io(struct session *session);
/* The `stopped` handler of every phase. */
void session_on_stopped(struct io_socket *socket);
/* Takes the session out of its loop's list, so that no order or listing finds it any more. */
void session_unlist(struct session *session);
/* Frees the struct alone, once it is unlisted, stopped and without credit. */
void session_free(struct session *session);
/* Leaves the present phase, and frees `setup`. The session must enter another phase, or end. */
void session_leave_setup(struct session *session);
/* Frees the session's `setup`, if it still has one. */
void session_free_setup(struct session *session);
/* Frees the leg's codec, if it has one, and makes it plain. Any thread may call it. */
void leg_free_codec(struct leg *leg);
/* Closes a connect attempt that the engine has let go of, and frees its slot on the backend. */
void session_drop_backend(struct session *session);
/* Releases a session's listener, backend and client, and frees its slot under max_connections. Any
 * thread may call it. */
void session_slots_release(const struct session_slots *slots, struct session_shared *shared);
/* Counts a session's end under `reason`, releases its slots, and wakes the loop's paused
 * acceptors. */
void session_count_ending(struct session_loop *loop, const struct session_slots *slots,
                          enum close_reason reason);

/* The real client's address: from its PROXY header, or else from its socket. */
const struct peer *session_client(struct session *session);
