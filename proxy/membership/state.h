/*
 * The control thread's state of the pools: who is in each, in what condition, and who serves. The
 * rest of this folder works on these types, each file on top of those listed before it:
 *
 *   health.c          marks a backend up or down by the results of its check
 *   hangup_probe.c    finds out whether a member hangs up on everyone
 *   member.c          creates a member, and finds it again once it has left
 *   backend_source.c  follows one item of a pool's `backends`, and the members that it stands for
 *   ejection.c        takes members out of service for a while if their connects fail
 *   rebalance.c       ends the surplus sessions of overloaded members
 *   selection.c       chooses which members serve, and whose sessions are cut
 *   membership.c      takes one pool through a reload, with renames.c
 *   memberships.c     does that for all pools, and tells the workers
 *
 * Every change marks its membership dirty, and a refresh then makes the new backend sets in one
 * batch. All functions of this folder are for the control thread.
 */
#pragma once

#include "base/name_map.h"
#include "check/verdict.h"
#include "discovery/discovery.h"
#include "upstream/pool.h"

/* What `ctl backend` has set. A member takes new sessions only while it is ADMIN_ENABLED. */
enum admin_state { ADMIN_ENABLED, ADMIN_DRAINING, ADMIN_DISABLED };

/* The control thread's state of one backend. Times are milliseconds of clock_now(). */
struct member {
    struct backend *backend; /* held */
    struct membership *membership;
    struct backend_source *source; /* NULL while it is departed; see member.h */
    struct check *check;           /* or NULL */
    struct check *next_check;      /* prepared for a reload, or NULL */
    char *found_host;              /* these four are from discovery; see struct found */
    int64_t found_weight;
    uint32_t found_rank;
    uint32_t found_siblings;

    enum admin_state admin_state;
    int64_t admin_weight;     /* set by `ctl backend` in place of the config's; or 0 */
    enum health health;       /* up or down; health.c sets it by the check's results */
    uint64_t question;        /* the check_question() that `health` and the next three answer */
    bool has_role;            /* when it last told its role, that was the one wanted */
    bool is_full;             /* its last check found it at its limit of connections */
    bool has_other_role;      /* its last check found a replica for a primary, or the reverse */
    char *last_failure;       /* why it last failed a check or was ejected; or NULL */
    int64_t failed_at;        /* when that was; 0 if it is not known */
    const char *timed_state;  /* the member_state() that `state_since` is of; NULL for none yet */
    int64_t state_since;      /* when that state began */
    int64_t ramp_since;       /* 0 unless it is starting slowly */
    int64_t ejected_until;    /* or when its last ejection ended */
    int64_t ejected_for;      /* the length of its last ejection */
    int64_t down_since;       /* 0 unless `on_down` or `on_remove` has yet to be carried out */
    const char *eject_reason; /* why the next refresh should eject it, or NULL */
    struct hangup_probe *hangup_probe; /* or NULL */
    bool is_ejected;                   /* its ejection is in force */
    bool may_return;    /* an edit took it out, and may prove only to have respelled its address */
    bool is_selected;   /* it is in the backend set being made */
    bool is_standby;    /* it is available, and others are preferred to it */
    int64_t fair_share; /* while rebalancing: the sessions that it may keep */
    int64_t surplus;    /* while rebalancing: the sessions still to be ended */
    uint64_t due_in;    /* a bit for each admin reply that has yet to list it */
    /* Its origin: the config's address that it belonged to in the process before a takeover. NULL
     * once a backend source has taken it. */
    char *inherited_from;
    uint64_t message_number;         /* in a takeover */
    TAILQ_ENTRY(member) link;        /* among the departed */
    LIST_ENTRY(member) address_link; /* while a backend source may reuse it */
    LIST_ENTRY(member) origin_link;  /* while it has `inherited_from` */
};

/* One item of a pool's `backends`, and the members that it resolves to. */
struct backend_source {
    struct watch watch;
    struct membership *membership;
    const struct backend_config *config;
    struct member **members; /* sorted by address */
    size_t member_count;
    int64_t created_at;
    struct backend_source *twin;    /* during a reload: the next with the same address */
    bool is_kept;                   /* during a reload: the new config still lists its address */
    bool is_new;                    /* prepared, and not yet in its membership */
    struct member *prepared_member; /* while it is new: the member for its fixed address */
    bool has_concluded;             /* a look-up has ended, well or badly */
    bool has_answer;                /* a look-up has succeeded, here or in the process before */
    uint64_t due_in;                /* as a member's */
    char *problem;                  /* of its last look-up, or NULL */
    int64_t problem_since;          /* the first of the look-ups that have failed in a row */
};

/* The progress of `ctl rebalance` in one pool. */
struct rebalance {
    int64_t rate; /* sessions a second; 0 unless a pass is under way */
    int64_t since;
    int64_t ended;  /* sessions that the workers have been told to end */
    int64_t most;   /* sessions to end: the surplus that other backends have room for */
    size_t entries; /* the size of the first priority level when the pass was planned */
    int64_t next;   /* when the next step is due */
};

/* What a reload has prepared for a membership. All zeroes is nothing. */
struct membership_plan {
    struct backend_source **sources; /* kept and new ones; NULL for any that is not made yet */
    size_t source_count;
    /* For the next selection_refresh(), with `room` for that many candidates. */
    struct candidate *candidates;
    struct backend_set *backend_set;
    size_t room;
};

/* The control thread's state of one pool. It outlives reloads, and is retired once the config no
 * longer has the pool. */
struct membership {
    struct memberships *memberships;
    struct upstream *upstream;        /* held */
    const struct pool_config *config; /* both NULL once it is retired */
    const struct pool *pool;
    struct backend_source **sources; /* in the config's order */
    size_t source_count;
    TAILQ_HEAD(members, member) departed; /* members without a source */
    int64_t on_remove;                    /* the grace period of departed members, or NEVER */
    const char *next_name; /* while a reload that keeps the pool is prepared; or NULL */
    struct membership_plan plan;
    struct rebalance rebalance;
    struct member *active; /* with `failover`: the member that serves, or served last */
    /* The address that was active at the last reload, until its new member is known; or zeroes. */
    union address active_address;
    int64_t unavailable_since; /* 0 while it `has_available` */
    bool is_settled;           /* its first round of look-ups and checks is over */
    bool has_available;        /* some member is up, enabled and not ejected */
    bool is_ready;             /* it has had all that the process waits for before it is ready */
    bool tries_all;            /* all are down, and `when_all_down` has them tried anyway */
    bool may_eject;            /* one more backend, within `max_percent` */
    bool is_marked;            /* dirty: it waits for the next refresh */
    uint64_t loop_mark;        /* of the last search for a loop that passed it */
    uint64_t due_in;           /* as a member's */
    struct event *timer;       /* marks it when something is due */
    uint64_t message_number;   /* in a takeover */
    TAILQ_ENTRY(membership) link;
    TAILQ_ENTRY(membership) marked_link;
};

/* The memberships of all pools, and what they share. */
struct memberships {
    struct event_base *base;
    /* Has the workers end the sessions of backends that were cut. */
    void (*sweep)(struct memberships *memberships);
    /* Whether the pool's connections to `address` would loop back through this process. */
    bool (*leads_back)(struct memberships *memberships, const struct pool *pool,
                       const union address *address);

    struct resolver *resolver;
    const struct config *config;
    TAILQ_HEAD(, membership) all; /* the retired too */
    struct name_map by_name;
    struct departures *departures;
    TAILQ_HEAD(, membership) marked; /* the dirty memberships */
    struct event *refresh;           /* the timer that refreshes the dirty memberships */
    int64_t refreshed_at;
    bool are_ready;            /* all pools have been ready; it is never cleared */
    bool needs_sweep;          /* this refresh has cut or shed sessions */
    bool has_fallback_changed; /* a fallback pool's `has_available` has changed */
    uint64_t loop_marks;       /* the number of searches for a loop so far */
};

/* Has the next refresh, within a few milliseconds, make a new backend set for that pool. */
void membership_mark_dirty(struct membership *membership);
/* What keeps a configured pool from being ready now, as words to follow its name; or NULL. */
const char *membership_why_unready(const struct membership *membership);

/* An iterator over a pool's members in the config's order, without the departed. Set `membership`
 * and zero the rest. */
struct member_walk {
    const struct membership *membership;
    size_t source;
    size_t index;
};

/* The next member, or NULL after the last. */
struct member *member_walk_next(struct member_walk *walk);

/* The number of pools in the config; 0 before the first is in force. */
size_t memberships_count(const struct memberships *memberships);
/* The membership of the pool at that index of the config's `all_pools`. */
struct membership *memberships_at(const struct memberships *memberships, size_t index);
/* The membership of that name, also if it is retired, or NULL. */
struct membership *memberships_find(const struct memberships *memberships, const char *name);

/* Keeps a copy of `why` as the member's `last_failure`, and the time. */
void member_note_failure(struct member *member, const char *why);
/* Sets `state_since` to `now` if the member's state has changed since the last call. */
void member_time_state(struct member *member, int64_t now);
/* The weight of a member that has a source, slow start apart. It is a fraction if the addresses of
 * an SRV target cannot share its weight evenly. */
double member_weight(const struct member *member);
/* Whether the member is up and enabled, so that it would serve unless it is ejected. */
bool member_is_eligible(const struct member *member);

/* The state that users see: "unchecked", "up", "down", "ejected", "draining" or "disabled". */
const char *member_state(const struct member *member);
