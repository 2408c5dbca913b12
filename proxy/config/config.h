/* The settings as plain data, and how to load them; the only header of config/ for other folders.
 * schema.c gives each setting's name, range, default and meaning. A field marked as derived is no
 * setting: loading works it out. Durations are milliseconds, and a choice is the index of its
 * word. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include "base/file_list.h"
#include "net/prefix_set.h"
#include "tls/context.h"

/* The value of a number that is set to "auto". A duration or a limit that is "off" is NEVER. */
#define CONFIG_AUTO (-1)
#define CONFIG_MAX_WEIGHT 1000
#define CONFIG_MAX_WORKERS 1024
#define CONFIG_MAX_FAST_SESSIONS 65536
#define CONFIG_MAX_FLAG_LISTENERS 64
#define CONFIG_MAX_WORDS 16
#define CONFIG_MASK "********"  /* printed in place of a secret */
#define CONFIG_STATUS_LIMIT 600 /* one past the highest HTTP status code */
#define CONFIG_SRV_SCHEME "srv:"
#define CONFIG_K8S_SCHEME "k8s:"

/* The values of the choices, in the order of their words in schema.c. */
enum engine_choice { ENGINE_AUTO, ENGINE_IO_URING, ENGINE_EPOLL };
enum steering_choice { STEERING_AUTO, STEERING_BPF, STEERING_HASH };
enum zero_copy { ZERO_COPY_AUTO, ZERO_COPY_SPLICE, ZERO_COPY_SEND_ZC, ZERO_COPY_OFF };
enum send_proxy { SEND_PROXY_OFF, SEND_PROXY_V1, SEND_PROXY_V2 };
enum original_destination { DESTINATION_OFF, DESTINATION_REDIRECT, DESTINATION_TPROXY };
enum failback { FAILBACK_CUT, FAILBACK_KEEP, FAILBACK_NEVER };
enum when_all_down { ALL_DOWN_QUEUE, ALL_DOWN_REFUSE, ALL_DOWN_TRY_ALL };
enum role { ROLE_ANY, ROLE_PRIMARY, ROLE_REPLICA };
enum starttls { STARTTLS_OFF, STARTTLS_POSTGRES };
enum log_destination { LOG_TO_STDERR, LOG_TO_SYSLOG };
enum dns_family { DNS_BOTH, DNS_IPV4, DNS_IPV6 };

/* The words for choices that higher folders implement. Each list is in the order of that folder's
 * table, and ends with NULL. */
struct config_words {
    const char *balancers[CONFIG_MAX_WORDS];
    const char *check_types[CONFIG_MAX_WORDS]; /* the check types */
};

/* A string from the config. */
struct config_text {
    const char *text; /* NULL if it was not set */
    unsigned line;    /* in the preprocessed text, for error messages */
};

/* A setting that takes a list of strings. */
struct text_list {
    struct config_text *items;
    size_t count;
};

/* The `pool` of a listener or a route: a pool's name, or an inline pool, which is written right
 * there and is given a name. */
struct pool_reference {
    struct config_text name;
    struct pool_config *inline_pool; /* NULL for a reference by name */
    size_t index;                    /* derived: in the config's `all_pools` */
};

/* The `tls` of a listener, a route or a pool. Each has only some of these settings. */
struct tls_config {
    uint64_t given; /* a bit for each row of its schema that the group sets itself */
    struct config_text cert_file;
    struct config_text key_file;
    struct config_text cert_dir;
    struct config_text ca_file; /* or `client_ca_file` */
    struct config_text crl_file;
    struct text_list allow_clients;
    struct config_text host;
    int64_t verify;
    struct text_list alpn;
    int64_t min_version;
    int64_t require_close_notify;
};

/* A certificate of ours, or a revocation list, whose end the operator must see coming. */
struct config_certificate {
    const char *file;
    const char *name;  /* its first; for a revocation list, its issuer's */
    const char *kind;  /* of its key, such as "EC" or "RSA"; or "CRL" */
    int64_t begins_at; /* seconds since 1970 */
    int64_t expires_at;
};

/* One item of a listener's `routes`. Like every struct that has a name, it must begin with that,
 * since the reader stores it there. */
struct route_config {
    struct config_text name; /* derived: its path in the file */
    struct text_list sni;
    struct text_list alpn;
    struct text_list from;
    struct pool_reference pool;
    int64_t refuse;
    struct tls_config *tls; /* NULL if it is off, or left out */
    uint64_t given;         /* as in a tls_config */
};

/* One combination of a route's values. NULL and the empty prefix stand for any. */
struct route_key {
    const char *name;     /* the server name, normalised */
    const char *protocol; /* for ALPN */
    const struct route_config *route;
    struct tls_context *tls; /* the route's under this listener; NULL if it does not terminate */
    struct prefix from;
};

/* A listener's limits for each client. */
struct per_client_config {
    int64_t max_connections;
    int64_t rate; /* for config_rate(); or NEVER */
    int64_t burst;
    struct text_list exempt;
};

/* One member of `listeners`. */
struct listener_config {
    struct config_text name;
    struct text_list binds;
    int64_t free_bind;
    int64_t socket_mode;
    struct config_text socket_owner;
    struct pool_reference pool;
    struct {
        struct route_config *items;
        size_t count;
    } routes;
    struct tls_config *tls; /* or NULL */
    int64_t starttls;
    int64_t original_destination;
    struct text_list require_proxy_from;
    int64_t allow_direct;
    struct text_list allow;
    struct text_list deny;
    struct config_text allow_file;
    struct config_text deny_file;
    int64_t max_connections;
    struct per_client_config *per_client; /* or NULL */
    int64_t bandwidth;                    /* bytes a second, or NEVER */
    int64_t preread_timeout;
    int64_t idle_timeout;
    int64_t half_close_timeout;
    int64_t dead_peer_timeout;
    int64_t max_age;
    int64_t fast_path; /* false, true or CONFIG_AUTO */
    int64_t fast_path_max_rtt;

    /* Derived. */
    size_t address_count;            /* in `binds`, with each port of a range */
    struct tls_context *tls_context; /* for what no route matches; or NULL */
    /* From `require_proxy_from`; the config holds a reference. NULL if there are none. */
    struct prefix_set *proxy_rules;
    /* From `allow`, `deny` and their files; held like `proxy_rules`, or NULL. */
    struct prefix_set *access_rules;
    struct prefix_set *exempt_clients; /* from `per_client.exempt`; likewise */
    struct {
        struct route_key *items; /* sorted by name, those without one first */
        size_t count;
    } route_keys;
};

/* One item of a pool's `backends`. It may resolve to many addresses. */
struct backend_config {
    struct config_text address;
    struct config_text name;
    int64_t weight;
    int64_t backup;
    int64_t max_connections;
    int64_t check_port;

    const char *label; /* derived: its name or address, made unique in its pool */
};

/* A run of bytes, which may include NUL. */
struct config_bytes {
    const char *data; /* NULL if not set */
    size_t length;
};

/* One step of a send_expect check. */
struct step_config {
    struct config_text name; /* derived: its path in the file */
    struct config_text send;
    struct config_text send_hex;
    struct config_text expect;
    struct config_text expect_hex;

    /* Derived, from the text or the hex setting. */
    struct config_bytes sent;
    struct config_bytes expected;
};

/* A pool's health check. */
struct check_config {
    int64_t type;
    int64_t interval;
    int64_t fast_interval;
    int64_t timeout;
    int64_t rise;
    int64_t fall;
    int64_t fall_on_mismatch; /* stays CONFIG_AUTO with a `role` */
    int64_t port;
    int64_t send_proxy;
    int64_t tls;
    int64_t verify;
    struct config_text ca_file;
    struct config_text cert_file;
    struct config_text key_file;
    struct config_text host;
    struct config_text method;
    struct config_text path;
    struct text_list status;
    struct config_text expect;
    struct {
        struct step_config *items;
        size_t count;
    } steps;
    struct config_text user;
    struct config_text password;
    struct config_text password_file;
    struct config_text database;
    int64_t role;

    /* Derived. */
    struct tls_context *tls_context; /* NULL if it runs without TLS */
    /* The same check within its pool's TLS, for a backend's own port; or NULL. */
    const struct check_config *on_own_port;
    bool is_in_pool_tls;   /* this is that one: TLS comes first, whatever the type */
    int64_t pool_starttls; /* and this comes before it */
    const char *secret;    /* the password, from either setting */
    bool *passes_status;   /* for HTTP: by status code, up to CONFIG_STATUS_LIMIT */
};

/* A pool's passive check: when failed connects take a backend out, and for how long. */
struct eject_config {
    int64_t failures;
    int64_t duration;
    int64_t max_percent;
};

/* One member of `pools`, or an inline pool. */
struct pool_config {
    struct config_text name;
    struct {
        struct backend_config *items;
        size_t count;
    } backends;
    int64_t balance;
    int64_t failback;
    struct config_text fallback;
    int64_t when_all_down;
    int64_t connect_timeout;
    int64_t retries;
    int64_t queue_timeout;
    int64_t max_queue;
    struct check_config *check; /* or NULL */
    struct eject_config *eject; /* or NULL */
    /* Grace periods for a backend's sessions: 0 cuts them at once, and NEVER keeps them. They stay
     * CONFIG_AUTO only if the check has role = "primary". */
    int64_t on_down;
    int64_t on_remove;
    int64_t required;
    int64_t slow_start;
    int64_t send_proxy;
    int64_t send_tlvs;
    struct {
        int64_t *items;
        size_t count;
    } forward_tlvs;
    struct text_list source;
    struct tls_config *tls; /* or NULL */
    int64_t starttls;

    /* Derived. */
    struct tls_context *tls_context; /* or NULL */
    bool takes_client_port;          /* a backend's port is * */
    bool from_client;                /* `source` is "client" */
    bool for_intercepted; /* a listener with `original_destination` takes its settings from it */
    size_t index;         /* in `all_pools` */
    bool is_fallback;     /* some pool has this one as its `fallback` */
    struct pool_config *fallback_pool; /* or NULL */
    struct pool_config *next_inline;   /* the loader's list of inline pools */
};

/* The values for what a listener or a pool leaves out. Either may be NULL. */
struct defaults_config {
    struct listener_config *listener;
    struct pool_config *pool;
};

/* One block of a config's memory. */
struct allocation {
    struct allocation *next;
    max_align_t data[];
};

/* A whole config: the settings of the top level, and everything below them. */
struct config {
    int64_t workers;
    int64_t engine;
    int64_t steering;
    int64_t zero_copy;
    int64_t sqpoll;
    int64_t pin_workers;
    int64_t fast_path_sessions;
    int64_t max_connections;
    struct config_text user;
    struct config_text admin_socket;
    struct config_text status_listen;
    struct config_text access_log;
    int64_t log;
    int64_t syslog_facility;
    int64_t log_level;
    int64_t log_format;
    int64_t sandbox;
    int64_t watch_config;
    int64_t shutdown_delay;
    int64_t drain_timeout;
    struct text_list dns_servers;
    int64_t dns_family;
    int64_t dns_hold;
    struct {
        struct listener_config *items;
        size_t count;
    } listeners;
    struct {
        struct pool_config *items;
        size_t count;
    } pools;
    struct defaults_config *defaults;

    /* Derived: the named pools, then the inline ones. */
    struct {
        struct pool_config **items;
        size_t count;
    } all_pools;
    struct {
        struct config_certificate *items; /* on the heap; sorted, and no two compare equal */
        size_t count;
    } certificates;
    struct {
        struct tls_context **items; /* on the heap; a reference to each that is pointed to above */
        size_t count;
    } tls_contexts;
    const char *admin_location;      /* `admin_socket` as "auto", "off" or a path */
    const char *access_log_location; /* `access_log` for access_log_open(); or NULL */
    struct config_words words;
    struct allocation *allocations; /* everything that the fields above point to */
};

/* Loads a file and its includes, for the caller to config_free(). Writes every mistake to `errors`,
 * one a line, and returns NULL if there was any. Each file that is read goes into `files`, which
 * may be NULL. */
struct config *config_from_file(const char *path, const struct config_words *words, FILE *errors,
                                struct file_list *files);

/* What the command line can say in place of a file. */
struct config_flags {
    const char *binds;               /* addresses, separated by commas or spaces */
    const char *backends;            /* likewise */
    const char *status;              /* the status port's address, or NULL */
    const char *fast_path;           /* that setting of every listener, or NULL */
    const char *admin_socket;        /* or NULL */
    const struct config_flags *next; /* the `binds` and `backends` of a further listener, or NULL */
};

/* Makes a config of listeners that have a pool each. Fails as config_from_file() does. */
struct config *config_from_flags(const struct config_flags *flags, const struct config_words *words,
                                 FILE *errors);
/* Like config_from_file(), but loads only `admin_socket` and `status_listen`. So mistakes
 * elsewhere, or secrets that the caller cannot read, do not keep a command from reaching the
 * running proxy. */
struct config *config_admin_addresses_from_file(const char *path, FILE *errors);
/* Frees the config and all that it points to. NULL is allowed. */
void config_free(struct config *config);

/* The name of a setting that differs and that only a new process can change, or NULL. */
const char *config_find_fixed_change(const struct config *before, const struct config *after);

/* Writes every setting, as a file that loads to the same values, secrets apart. */
void config_print(const struct config *config, FILE *output);

/* Orders two struct config_certificate by file, name and kind, as for qsort(). */
int config_certificate_compare(const void *first_certificate, const void *second_certificate);
/* Writes why a pool that has loaded cannot do what it is set to. False if it can. */
bool config_pool_is_doubtful(const struct config *config, const struct pool_config *pool,
                             char *line, size_t size);
/* Writes what is wrong with a certificate at this time, with its file. False if nothing is. */
bool config_certificate_is_stale(const struct config_certificate *certificate, char *line,
                                 size_t size);

/* So many events in a period. */
struct rate {
    int64_t count;
    int64_t period;
};

/* Unpacks the value of a rate that is not "off". A plain number stands for so many a second. */
struct rate config_rate(int64_t value);
/* Parses a duration such as "1.5s" or "1m30s" into milliseconds. False if the text is not one. */
bool config_parse_duration(const char *text, int64_t *value);
/* The name in a backend's `srv:NAME`; NULL for any other address. */
const char *config_service_name(const char *address);

#define K8S_NAME_SIZE 64

/* A port of a Kubernetes Service. */
struct k8s_address {
    char space[K8S_NAME_SIZE]; /* the namespace */
    char service[K8S_NAME_SIZE];
    char port[K8S_NAME_SIZE]; /* a name or a number */
};

/* The parts of a backend's `k8s:NAMESPACE/SERVICE:PORT`; false for any other address. */
bool config_k8s_address(const char *address, struct k8s_address *parts);
/* Parses a bind address, or a backend's address that is neither srv: nor k8s:. The address must
 * have passed loading, so this cannot fail. */
struct endpoint config_endpoint(const struct config_text *address);

/* A setting that only io_uring can honour, as it would be written in a file. */
struct uring_requirement {
    const char *name;
    const char *value;
};

/* The first setting of the config that needs io_uring, or NULL. */
const struct uring_requirement *config_uring_requirement(const struct config *config);
/* The strongest `fast_path` of any listener: true, else CONFIG_AUTO, else false. */
int64_t config_fast_path_wish(const struct config *config);
