/* Every setting, as one row of a table. `make docs` writes docs/settings.md from these rows. */
#include "config/schema.h"

#include <string.h>

#include "base/log.h"
#include "base/syslog.h"
#include "base/util.h"
#include "config/preprocessor.h"

#define SECOND 1000LL
#define HOUR (3600 * SECOND)
#define YEAR (HOUR * 24 * 365)
#define BILLION 1000000000

#define ROWS(rows, type) .settings = (rows), .count = ARRAY_SIZE(rows), .struct_size = sizeof(type)
/* The schema of a list of plain values. */
#define VALUES(type, ...)                                                                          \
    (&(const struct schema){ROWS(((const struct setting[]){{"value", __VA_ARGS__}}), type),        \
                            .has_short_form = true})
#define TEXTS(kind) VALUES(struct config_text, kind, .offset = 0)
#define GIVEN(type) .notes_given = true, .given_offset = offsetof(struct type, given)
#define AT(type, member) .offset = offsetof(struct type, member)

static const char *const engines[] = {"auto", "io_uring", "epoll", NULL};
static const char *const steerings[] = {"auto", "bpf", "hash", NULL};
static const char *const zero_copies[] = {"auto", "splice", "send_zc", "off", NULL};

static const char *const proxy_versions[] = {"off", "v1", "v2", NULL};
static const char *const interceptions[] = {"off", "redirect", "tproxy", NULL};
static const char *const failbacks[] = {"cut", "keep", "never", NULL};
static const char *const last_resorts[] = {"queue", "refuse", "try_all", NULL};
static const char *const roles[] = {"any", "primary", "replica", NULL};
static const char *const tls_versions[] = {"1.2", "1.3", NULL};
static const char *const tls_starts[] = {"off", "postgres", NULL};
static const char *const log_destinations[] = {"stderr", "syslog", NULL};
static const char *const dns_families[] = {"both", "ipv4", "ipv6", NULL};

static const void *listener_defaults(const struct config *config)
{
    return config->defaults ? config->defaults->listener : NULL;
}

static const void *pool_defaults(const struct config *config)
{
    return config->defaults ? config->defaults->pool : NULL;
}

/* clang-format off */
#define TLS_VERSION_ROW                                                                            \
    {"min_version", SETTING_CHOICE, AT(tls_config, min_version), .by_default = "1.2",              \
     .words = tls_versions, .help = "The oldest version of TLS to accept"}
#define CLOSE_NOTIFY_ROW                                                                           \
    {"require_close_notify", SETTING_BOOLEAN, AT(tls_config, require_close_notify),                \
     .by_default = "true", .help = "A FIN without close_notify is a cut stream, and is passed on as a reset"}
#define KEY_FILE_ROW(type)                                                                         \
    {"key_file", SETTING_TEXT, AT(type, key_file), .may_be_off = true,                             \
     .help = "Its private key; without it, the key is in `cert_file`"}

static const struct setting server_tls_settings[] = {
    {"cert_file", SETTING_TEXT, AT(tls_config, cert_file), .may_be_off = true,
     .help = "A PEM file of a certificate and its chain, for every name that `cert_dir` lacks"},
    KEY_FILE_ROW(tls_config),
    {"cert_dir", SETTING_TEXT, AT(tls_config, cert_dir), .may_be_off = true,
     .help = "A folder of certificates and keys, which are chosen by the server name"},
    {"client_ca_file", SETTING_TEXT, AT(tls_config, ca_file), .may_be_off = true,
     .help = "Require a client certificate from the authorities in this PEM file"},
    {"crl_file", SETTING_TEXT, AT(tls_config, crl_file), .may_be_off = true,
     .help = "A PEM file of their revocation lists"},
    {"allow_clients", SETTING_LIST, AT(tls_config, allow_clients), .may_be_off = true,
     .schema = TEXTS(SETTING_CLIENT_NAME),
     .help = "Whole DNS names or URIs, one of which that certificate must have"},
    {"alpn", SETTING_LIST, AT(tls_config, alpn), .schema = TEXTS(SETTING_PROTOCOL),
     .may_be_off = true, .help = "The protocols to agree on, the preferred one first"},
    TLS_VERSION_ROW,
    CLOSE_NOTIFY_ROW,
};
const struct schema server_tls_schema = {
    "TLS for clients", ROWS(server_tls_settings, struct tls_config), GIVEN(tls_config)};

static const struct setting client_tls_settings[] = {
    {"verify", SETTING_BOOLEAN, AT(tls_config, verify), .by_default = "true",
     .help = "Require a trusted certificate for `host`"},
    {"ca_file", SETTING_TEXT, AT(tls_config, ca_file), .may_be_off = true,
     .help = "A PEM file of the authorities to trust, in place of the system's"},
    {"host", SETTING_WORD, AT(tls_config, host), .may_be_off = true,
     .help = "The SNI and the verified name; without it, the backend as written"},
    {"cert_file", SETTING_TEXT, AT(tls_config, cert_file), .may_be_off = true,
     .help = "A PEM file of the client certificate to present, and its chain"},
    KEY_FILE_ROW(tls_config),
    {"alpn", SETTING_LIST, AT(tls_config, alpn), .schema = TEXTS(SETTING_PROTOCOL),
     .may_be_off = true,
     .help = "The protocols to offer; only the client's, if it has agreed on one of them"},
    TLS_VERSION_ROW,
    CLOSE_NOTIFY_ROW,
};
static const struct schema client_tls_schema = {
    "TLS to backends", ROWS(client_tls_settings, struct tls_config)};

static const struct setting route_settings[] = {
    {"sni", SETTING_LIST, AT(route_config, sni), .schema = TEXTS(SETTING_SERVER_NAME),
     .help = "Server names; `*.` stands for one or more labels, and `\"\"` for TLS without a name"},
    {"alpn", SETTING_LIST, AT(route_config, alpn), .schema = TEXTS(SETTING_PROTOCOL),
     .help = "Protocols, one of which the client offers"},
    {"from", SETTING_LIST, AT(route_config, from), .schema = TEXTS(SETTING_PREFIX),
     .help = "Prefixes of the real client"},
    {"pool", SETTING_POOL, AT(route_config, pool), .schema = &pool_schema,
     .help = "A pool's name, or a pool"},
    {"refuse", SETTING_BOOLEAN, AT(route_config, refuse), .by_default = "false",
     .help = "Reset the connection instead"},
    {"tls", SETTING_GROUP, AT(route_config, tls), .schema = &server_tls_schema, .may_be_off = true,
     .is_inherited = true,
     .help = "What differs from the listener's `tls`; `off` passes TLS through"},
};
const struct schema route_schema = {
    "A route", ROWS(route_settings, struct route_config), .is_named = true, GIVEN(route_config)};

static const struct setting per_client_settings[] = {
    {"max_connections", SETTING_NUMBER, AT(per_client_config, max_connections), .by_default = "off",
     .min = 1, .max = BILLION, .may_be_off = true, .help = "Sessions of one client at a time"},
    {"rate", SETTING_RATE, AT(per_client_config, rate), .by_default = "off",
     .min = 1, .max = 1000000, .may_be_off = true,
     .help = "Its new connections a second, or in another period, as in `\"10/m\"`"},
    {"burst", SETTING_NUMBER, AT(per_client_config, burst), .by_default = "auto",
     .min = 1, .max = 100000, .may_be_auto = true,
     .help = "How many it may open at once; `auto` is the number in `rate`"},
    {"exempt", SETTING_LIST, AT(per_client_config, exempt), .schema = TEXTS(SETTING_PREFIX),
     .may_be_off = true, .help = "Networks to which these limits do not apply"},
};
static const struct schema per_client_schema = {
    "Limits for each client", ROWS(per_client_settings, struct per_client_config)};

static const struct setting listener_settings[] = {
    {"bind", SETTING_LIST, AT(listener_config, binds), .schema = TEXTS(SETTING_BIND),
     .example = "\":8080\"", .help = "One address to listen on, or several; a port may be a range, as in `:8000-8099`"},
    {"free_bind", SETTING_BOOLEAN, AT(listener_config, free_bind), .by_default = "false",
     .help = "Bind an address that this host does not have yet"},
    {"socket_mode", SETTING_MODE, AT(listener_config, socket_mode), .by_default = "0660",
     .max = 0777, .help = "The permissions of a Unix socket's file"},
    {"socket_owner", SETTING_TEXT, AT(listener_config, socket_owner),
     .help = "Its owner: `user`, `user:group` or `:group`"},
    {"pool", SETTING_POOL, AT(listener_config, pool), .schema = &pool_schema, .may_be_off = true,
     .help = "Where sessions go that no route matches: a pool's name, or a pool"},
    {"routes", SETTING_LIST, AT(listener_config, routes), .schema = &route_schema,
     .may_be_off = true, .help = "Routes by server name, protocol and client address"},
    {"tls", SETTING_GROUP, AT(listener_config, tls), .schema = &server_tls_schema,
     .may_be_off = true, .help = "Terminate [TLS](tls.md)"},
    {"starttls", SETTING_CHOICE, AT(listener_config, starttls), .by_default = "off",
     .words = tls_starts, .help = "Answer a client that asks for TLS in this protocol's way"},
    {"original_destination", SETTING_CHOICE, AT(listener_config, original_destination),
     .by_default = "off", .words = interceptions,
     .help = "Forward to where the client was going before a firewall rule sent it here"},
    {"require_proxy_from", SETTING_LIST, AT(listener_config, require_proxy_from),
     .schema = TEXTS(SETTING_PREFIX), .may_be_off = true,
     .help = "Networks that must send a PROXY header, and are believed"},
    {"allow_direct", SETTING_BOOLEAN, AT(listener_config, allow_direct), .by_default = "false",
     .help = "Serve other peers as themselves, instead of refusing them"},
    {"allow", SETTING_LIST, AT(listener_config, allow), .schema = TEXTS(SETTING_PREFIX),
     .may_be_off = true, .help = "Networks to serve; all others are then refused"},
    {"deny", SETTING_LIST, AT(listener_config, deny), .schema = TEXTS(SETTING_PREFIX),
     .may_be_off = true, .help = "Networks to refuse"},
    {"allow_file", SETTING_TEXT, AT(listener_config, allow_file), .may_be_off = true,
     .help = "A file with more for `allow`"},
    {"deny_file", SETTING_TEXT, AT(listener_config, deny_file), .may_be_off = true,
     .help = "A file with more for `deny`"},
    {"max_connections", SETTING_NUMBER, AT(listener_config, max_connections), .by_default = "off",
     .min = 1, .max = BILLION, .may_be_off = true, .help = "Sessions past which it refuses"},
    {"per_client", SETTING_GROUP, AT(listener_config, per_client), .schema = &per_client_schema,
     .may_be_off = true, .help = "Limits for each IPv4 address and each IPv6 /64"},
    {"bandwidth", SETTING_BANDWIDTH, AT(listener_config, bandwidth), .by_default = "off",
     .min = KIB, .max = 100LL * BILLION, .may_be_off = true,
     .help = "The limit for each direction of each session"},
    {"preread_timeout", SETTING_DURATION, AT(listener_config, preread_timeout), .by_default = "5s",
     .min = 1, .max = HOUR, .help = "For the PROXY header, the ClientHello and a TLS handshake together"},
    {"idle_timeout", SETTING_DURATION, AT(listener_config, idle_timeout), .by_default = "1h",
     .min = 1, .max = YEAR, .may_be_off = true,
     .help = "Reset a session in which no bytes moved for this long"},
    {"half_close_timeout", SETTING_DURATION, AT(listener_config, half_close_timeout),
     .by_default = "auto", .min = 1, .max = YEAR, .may_be_auto = true, .may_be_off = true,
     .help = "The same, once one direction has ended; `auto` is `idle_timeout`, at most 1h"},
    {"dead_peer_timeout", SETTING_DURATION, AT(listener_config, dead_peer_timeout),
     .by_default = "2m", .min = 2 * SECOND, .max = YEAR, .may_be_off = true,
     .help = "Drop a vanished client or backend within this time; a slow reader stays"},
    {"max_age", SETTING_DURATION, AT(listener_config, max_age), .by_default = "off",
     .min = 1, .max = YEAR, .may_be_off = true,
     .help = "Reset a session at this age, give or take a tenth"},
    {"fast_path", SETTING_BOOLEAN, AT(listener_config, fast_path), .by_default = "false",
     .may_be_auto = true,
     .help = "Have the kernel carry sessions that last, past this host's firewall; `auto` does if the "
             "host allows"},
    {"fast_path_max_rtt", SETTING_DURATION, AT(listener_config, fast_path_max_rtt),
     .by_default = "1ms", .min = 1, .max = HOUR, .may_be_off = true,
     .help = "Sessions with a client or a backend farther away than this stay on the relay"},
};
static const struct schema listener_schema = {
    "A listener", ROWS(listener_settings, struct listener_config), .is_named = true,
    .defaults = listener_defaults};

static const struct setting backend_settings[] = {
    {"address", SETTING_ADDRESS, AT(backend_config, address), .example = "\"127.0.0.1:8080\"",
     .help = "`host:port`, `[v6]:port`, `host:*` for the port that the client connected to, "
             "`unix:/path`, `srv:NAME` or `k8s:NAMESPACE/SERVICE:PORT`"},
    {"name", SETTING_TEXT, AT(backend_config, name),
     .help = "What the log and the status call it, instead of its address"},
    {"weight", SETTING_NUMBER, AT(backend_config, weight), .by_default = "1", .min = 1,
     .max = CONFIG_MAX_WEIGHT,
     .help = "Its share of new sessions"},
    {"backup", SETTING_BOOLEAN, AT(backend_config, backup), .by_default = "false",
     .help = "Serve only while no other backend is usable"},
    {"max_connections", SETTING_NUMBER, AT(backend_config, max_connections), .by_default = "off",
     .min = 1, .max = BILLION, .may_be_off = true,
     .help = "Its sessions at a time, connects included; further clients go elsewhere or wait"},
    {"check_port", SETTING_NUMBER, AT(backend_config, check_port), .by_default = "auto",
     .min = 1, .max = UINT16_MAX, .may_be_auto = true,
     .help = "The port to check; `auto` is the check's `port`"},
};
static const struct schema backend_schema = {
    "A backend", ROWS(backend_settings, struct backend_config), .has_short_form = true};

static const struct setting step_settings[] = {
    {"send", SETTING_TEXT, AT(step_config, send), .is_secret = true, .help = "Text to send"},
    {"send_hex", SETTING_HEX, AT(step_config, send_hex), .is_secret = true,
     .help = "The same, as pairs of hexadecimal digits"},
    {"expect", SETTING_TEXT, AT(step_config, expect),
     .help = "Text that must arrive, after what the step before expected"},
    {"expect_hex", SETTING_HEX, AT(step_config, expect_hex),
     .help = "The same, as pairs of hexadecimal digits"},
};
static const struct schema step_schema = {
    "A step", ROWS(step_settings, struct step_config), .is_named = true};

static const struct setting check_settings[] = {
    {"type", SETTING_CHOICE, AT(check_config, type), .by_default = "tcp",
     .words_offset = offsetof(struct config_words, check_types),
     .help = "What to ask the backend"},
    {"interval", SETTING_DURATION, AT(check_config, interval), .by_default = "2s",
     .min = 10, .max = 24 * HOUR, .help = "From the start of one check to the next"},
    {"fast_interval", SETTING_DURATION, AT(check_config, fast_interval), .by_default = "auto",
     .min = 10, .max = 24 * HOUR, .may_be_auto = true,
     .help = "The same, while a backend is on its way up or down; `auto` is the interval"},
    {"timeout", SETTING_DURATION, AT(check_config, timeout), .by_default = "auto",
     .min = 1, .max = 24 * HOUR, .may_be_auto = true,
     .help = "For the connect, and for each answer; `auto` is the interval"},
    {"rise", SETTING_NUMBER, AT(check_config, rise), .by_default = "2", .min = 1, .max = 1000,
     .help = "Passes in a row that bring a backend up"},
    {"fall", SETTING_NUMBER, AT(check_config, fall), .by_default = "3", .min = 1, .max = 1000,
     .help = "Failures in a row that take it down"},
    {"fall_on_mismatch", SETTING_NUMBER, AT(check_config, fall_on_mismatch), .by_default = "auto",
     .min = 1, .max = 1000, .may_be_auto = true,
     .help = "The same, when the last failure is a wrong reply rather than none; `auto` is `fall`, "
             "but 1 for another `role`"},
    {"port", SETTING_NUMBER, AT(check_config, port), .by_default = "auto",
     .min = 1, .max = UINT16_MAX, .may_be_auto = true,
     .help = "The port to check; `auto` is the backend's"},
    {"send_proxy", SETTING_CHOICE, AT(check_config, send_proxy), .by_default = "auto",
     .words = proxy_versions, .may_be_auto = true,
     .help = "Begin with a PROXY header; `auto` is the pool's setting on the backend's own port"},
    {"tls", SETTING_BOOLEAN, AT(check_config, tls), .by_default = "auto", .may_be_auto = true,
     .help = "Check over TLS; `auto` does on the backend's own port, if the pool has `tls`"},
    {"verify", SETTING_BOOLEAN, AT(check_config, verify), .by_default = "auto", .may_be_auto = true,
     .help = "With `tls`: require a trusted certificate for `host`; `auto` does, unless the check "
             "inherits `verify = false`"},
    {"ca_file", SETTING_TEXT, AT(check_config, ca_file), .may_be_off = true,
     .help = "With `tls`: a PEM file of the authorities to trust, in place of the system's"},
    {"cert_file", SETTING_TEXT, AT(check_config, cert_file), .may_be_off = true,
     .help = "With `tls`: a PEM file of the client certificate to present, and its chain"},
    KEY_FILE_ROW(check_config),
    {"host", SETTING_WORD, AT(check_config, host), .may_be_off = true,
     .help = "The Host header, the SNI and the verified name; without it, the backend as written"},
    {"method", SETTING_WORD, AT(check_config, method),
     .help = "For `http`: the method; without it, `GET`"},
    {"path", SETTING_URL_PATH, AT(check_config, path),
     .help = "For `http`: the path and query; without it, `/`"},
    {"status", SETTING_LIST, AT(check_config, status), .schema = TEXTS(SETTING_STATUSES),
     .help = "For `http`: the codes and ranges that pass; without it, `200-399`"},
    {"expect", SETTING_TEXT, AT(check_config, expect),
     .help = "For `http`: text that the body must contain"},
    {"steps", SETTING_LIST, AT(check_config, steps), .schema = &step_schema,
     .help = "For `send_expect`: the dialogue"},
    {"user", SETTING_TEXT, AT(check_config, user), .help = "For `postgres`, `mysql` and `redis`: who logs in"},
    {"password", SETTING_TEXT, AT(check_config, password), .is_secret = true,
     .help = "For the same: the password"},
    {"password_file", SETTING_TEXT, AT(check_config, password_file),
     .help = "For the same: a file with the password on its one line"},
    {"database", SETTING_TEXT, AT(check_config, database),
     .help = "For `postgres` and `mysql`: the database to log in to"},
    {"role", SETTING_CHOICE, AT(check_config, role), .by_default = "any", .words = roles,
     .help = "For `postgres`, `mysql` and `redis`: the role that passes"},
};
static const struct schema check_schema = {
    "A check", ROWS(check_settings, struct check_config)};

static const struct setting eject_settings[] = {
    {"failures", SETTING_NUMBER, AT(eject_config, failures), .by_default = "3", .min = 1, .max = 1000,
     .help = "Failed connects in a row that eject a backend, or hang-ups that have it probed"},
    {"duration", SETTING_DURATION, AT(eject_config, duration), .by_default = "10s",
     .min = 1, .max = 24 * HOUR,
     .help = "For how long; it doubles with each relapse, up to 16 times this"},
    {"max_percent", SETTING_NUMBER, AT(eject_config, max_percent), .by_default = "50", .max = 100,
     .help = "The most that may be ejected at a time, of the backends that are up"},
};
static const struct schema eject_schema = {
    "Ejection", ROWS(eject_settings, struct eject_config)};

static const struct setting pool_settings[] = {
    {"backends", SETTING_LIST, AT(pool_config, backends), .schema = &backend_schema,
     .may_be_off = true, .help = "Addresses, or groups; a pool for `original_destination` has none"},
    {"balance", SETTING_CHOICE, AT(pool_config, balance), .by_default = "auto",
     .words_offset = offsetof(struct config_words, balancers), .may_be_auto = true,
     .help = "How a backend is chosen; `auto` is `round_robin`, or `failover` if the check has "
             "`role = \"primary\"`"},
    {"failback", SETTING_CHOICE, AT(pool_config, failback), .by_default = "never",
     .words = failbacks,
     .help = "With `failover`, when an earlier backend recovers: `cut` the later one's sessions, "
             "`keep` them, or `never` go back"},
    {"fallback", SETTING_TEXT, AT(pool_config, fallback), .may_be_off = true,
     .help = "The name of a pool to use while this one has no usable backend"},
    {"when_all_down", SETTING_CHOICE, AT(pool_config, when_all_down), .by_default = "queue",
     .words = last_resorts,
     .help = "Without any usable backend; `try_all` ignores the checks, and suspends cuts"},
    {"connect_timeout", SETTING_DURATION, AT(pool_config, connect_timeout), .by_default = "3s",
     .min = 1, .max = HOUR,
     .help = "For each connect attempt, and again for its TLS handshake"},
    {"retries", SETTING_NUMBER, AT(pool_config, retries), .by_default = "3", .max = 100,
     .help = "Further attempts after a failed connect, on another backend if there is one"},
    {"queue_timeout", SETTING_DURATION, AT(pool_config, queue_timeout), .by_default = "5s",
     .min = 1, .max = 24 * HOUR, .help = "How long a client waits for a usable backend with room"},
    {"max_queue", SETTING_NUMBER, AT(pool_config, max_queue), .by_default = "1024", .max = 1000000,
     .help = "Clients that may wait; further ones are reset"},
    {"check", SETTING_GROUP, AT(pool_config, check), .schema = &check_schema, .may_be_off = true,
     .help = "A health check; without one, every backend counts as up"},
    {"eject", SETTING_GROUP, AT(pool_config, eject), .schema = &eject_schema, .by_default = "{}",
     .may_be_off = true, .help = "Rest a backend after failed connects"},
    {"on_down", SETTING_GRACE, AT(pool_config, on_down), .by_default = "auto", .max = YEAR,
     .may_be_auto = true,
     .help = "For the open sessions of a backend that fails its check; `auto` keeps them, except "
             "those of a former primary"},
    {"on_remove", SETTING_GRACE, AT(pool_config, on_remove), .by_default = "auto", .max = YEAR,
     .may_be_auto = true, .help = "For those of one that leaves the pool; `auto` is `on_down`"},
    {"required", SETTING_BOOLEAN, AT(pool_config, required), .by_default = "false",
     .help = "The process is not ready until this pool has had a usable backend"},
    {"slow_start", SETTING_DURATION, AT(pool_config, slow_start), .by_default = "off",
     .max = 24 * HOUR, .may_be_off = true,
     .help = "Raise the weight of a new or recovered backend over this time"},
    {"send_proxy", SETTING_CHOICE, AT(pool_config, send_proxy), .by_default = "off",
     .words = proxy_versions, .help = "Begin each connection with a PROXY header"},
    {"send_tlvs", SETTING_BOOLEAN, AT(pool_config, send_tlvs), .by_default = "false",
     .help = "Add the server name, the session's id, the client's TLS and a checksum to a v2 header"},
    {"forward_tlvs", SETTING_LIST, AT(pool_config, forward_tlvs), .may_be_off = true,
     .schema = VALUES(int64_t, SETTING_NUMBER, .max = UINT8_MAX),
     .help = "The types of incoming TLVs to pass on in a v2 header"},
    {"source", SETTING_LIST, AT(pool_config, source), .schema = TEXTS(SETTING_SOURCE),
     .may_be_off = true, .help = "Local addresses to connect from, or `client`"},
    {"tls", SETTING_GROUP, AT(pool_config, tls), .schema = &client_tls_schema, .may_be_off = true,
     .help = "Speak [TLS](tls.md) to the backends"},
    {"starttls", SETTING_CHOICE, AT(pool_config, starttls), .by_default = "off",
     .words = tls_starts, .help = "Ask them for it in this protocol's way"},
};
const struct schema pool_schema = {
    "A pool", ROWS(pool_settings, struct pool_config), .is_named = true,
    .defaults = pool_defaults};

/* `pool` is read first, since an inline pool in defaults.listener takes its defaults from it. */
static const struct setting defaults_settings[] = {
    {"pool", SETTING_GROUP, AT(defaults_config, pool), .schema = &pool_schema,
     .is_defaults = true, .help = "Settings for every pool that leaves them out"},
    {"listener", SETTING_GROUP, AT(defaults_config, listener), .schema = &listener_schema,
     .is_defaults = true, .help = "Settings for every listener that leaves them out"},
};
static const struct schema defaults_schema = {
    "Defaults", ROWS(defaults_settings, struct defaults_config)};

static const struct setting top_settings[] = {
    {"workers", SETTING_NUMBER, AT(config, workers), .by_default = "auto",
     .min = 1, .max = CONFIG_MAX_WORKERS, .may_be_auto = true,
     .is_fixed = true,
     .help = "Worker threads; `auto` is the allowed CPUs, or the cgroup quota rounded up if less, "
             "within its memory limit"},
    {"engine", SETTING_CHOICE, AT(config, engine), .by_default = "auto", .words = engines,
     .is_fixed = true,
     .help = "How workers wait for sockets"},
    {"steering", SETTING_CHOICE, AT(config, steering), .by_default = "auto", .words = steerings,
     .is_fixed = true,
     .help = "How connections are spread over workers"},
    {"zero_copy", SETTING_CHOICE, AT(config, zero_copy), .by_default = "auto", .words = zero_copies,
     .is_fixed = true,
     .help = "`auto` suits the path to the traffic; the others force one for messages of any size"},
    {"sqpoll", SETTING_BOOLEAN, AT(config, sqpoll), .by_default = "false",
     .is_fixed = true,
     .help = "A kernel thread for each worker polls its ring. It needs io_uring and a spare CPU"},
    {"pin_workers", SETTING_BOOLEAN, AT(config, pin_workers), .by_default = "auto",
     .may_be_auto = true,
     .is_fixed = true,
     .help = "Keep each worker on one CPU; `auto` does with one worker for each CPU and no quota"},
    {"max_connections", SETTING_NUMBER, AT(config, max_connections), .by_default = "auto",
     .min = 1, .max = BILLION, .may_be_auto = true,
     .help = "Sessions at which accepting pauses; `auto` follows descriptor and memory limits"},
    {"fast_path_sessions", SETTING_NUMBER, AT(config, fast_path_sessions), .by_default = "auto",
     .min = 1, .max = CONFIG_MAX_FAST_SESSIONS, .may_be_auto = true, .is_fixed = true,
     .help = "The sessions that the fast path has room for; `auto` is `max_connections`. Once the "
             "fast path is loaded, only a restart resizes it"},
    {"user", SETTING_TEXT, AT(config, user), .is_fixed = true,
     .help = "The user to run as, by name or number"},
    {"sandbox", SETTING_BOOLEAN, AT(config, sandbox), .by_default = "true", .is_fixed = true,
     .help = "After start-up, give up capabilities and system calls that serving does not need"},
    {"admin_socket", SETTING_TEXT, AT(config, admin_socket), .by_default = "auto", .may_be_off = true,
     .help = "The path of the socket for `millrace ctl`"},
    {"status_listen", SETTING_SINGLE_BIND, AT(config, status_listen), .may_be_off = true,
     .help = "The address of the read-only status port"},
    {"access_log", SETTING_TEXT, AT(config, access_log), .may_be_off = true,
     .help = "`stdout`, `stderr`, `syslog` or a file, for a JSON line about each session"},
    {"log", SETTING_CHOICE, AT(config, log), .by_default = "stderr", .words = log_destinations,
     .help = "Where the log goes; under systemd, `syslog` is the journal"},
    {"syslog_facility", SETTING_CHOICE, AT(config, syslog_facility), .by_default = "daemon",
     .words = syslog_facility_names, .help = "Of both logs, where they go to `syslog`"},
    {"log_level", SETTING_CHOICE, AT(config, log_level), .by_default = "info",
     .words = log_level_names, .help = "`debug` adds a line for each session that ends"},
    {"log_format", SETTING_CHOICE, AT(config, log_format), .by_default = "text",
     .words = log_format_names, .help = "Of the log"},
    {"watch_config", SETTING_BOOLEAN, AT(config, watch_config), .by_default = "false",
     .help = "Reload when this file, or one that it names, changes"},
    {"shutdown_delay", SETTING_DURATION, AT(config, shutdown_delay), .by_default = "0s", .max = YEAR,
     .help = "How long SIGTERM keeps accepting, while no longer ready"},
    {"drain_timeout", SETTING_DURATION, AT(config, drain_timeout), .by_default = "25s", .max = YEAR,
     .help = "How long it then waits for sessions; the rest are reset over its last fifth"},
    {"dns_servers", SETTING_LIST, AT(config, dns_servers), .schema = TEXTS(SETTING_DNS_SERVER),
     .may_be_off = true, .help = "Name servers, as `ip:port` or `ip`, in place of the system's"},
    {"dns_family", SETTING_CHOICE, AT(config, dns_family), .by_default = "both",
     .words = dns_families, .help = "Which addresses of a name become backends"},
    {"dns_hold", SETTING_DURATION, AT(config, dns_hold), .by_default = "30s", .max = YEAR,
     .help = "How long a name must stay empty or unknown before its backends go"},
    {"listeners", SETTING_NAMED, AT(config, listeners), .schema = &listener_schema,
     .example = "{ web = { bind = \":8080\"; pool = \"web\"; }; }", .help = "Listeners, by name"},
    {"pools", SETTING_NAMED, AT(config, pools), .schema = &pool_schema,
     .help = "Pools, by name"},
    {"defaults", SETTING_GROUP, AT(config, defaults), .schema = &defaults_schema,
     .is_defaults = true, .help = "Settings that listeners and pools have in common"},
};
/* clang-format on */

_Static_assert(ARRAY_SIZE(listener_settings) < FOLD_SIZE && ARRAY_SIZE(top_settings) < FOLD_SIZE,
               "a valid group of settings must never be folded");

const struct schema config_schema = {"Top level", ROWS(top_settings, struct config)};

const struct setting *schema_find(const struct schema *schema, const char *name)
{
    for (size_t index = 0; index < schema->count; index++)
        if (strcmp(schema->settings[index].name, name) == 0)
            return &schema->settings[index];
    return NULL;
}

bool setting_is_given(const struct schema *schema, const struct setting *setting, const void *group)
{
    uint64_t given;

    memcpy(&given, (const char *)group + schema->given_offset, sizeof(given));
    return given >> (setting - schema->settings) & 1;
}

bool setting_is_number(enum setting_type type)
{
    return type <= SETTING_CHOICE;
}

size_t setting_size(const struct setting *setting)
{
    if (setting_is_number(setting->type))
        return sizeof(int64_t);
    if (!setting->schema)
        return sizeof(struct config_text);
    if (setting->type == SETTING_POOL)
        return sizeof(struct pool_reference);
    return setting->type == SETTING_GROUP ? sizeof(void *) : sizeof(struct config_list);
}

const char *const *setting_words(const struct setting *setting, const struct config_words *words)
{
    if (setting->words)
        return setting->words;
    return (const void *)((const char *)words + setting->words_offset);
}

static bool is_same(const struct setting *setting, const void *first, const void *second)
{
    if (setting_is_number(setting->type))
        return *(const int64_t *)first == *(const int64_t *)second;
    return strcmp(((const struct config_text *)first)->text ?: "",
                  ((const struct config_text *)second)->text ?: "") == 0;
}

const char *config_find_fixed_change(const struct config *before, const struct config *after)
{
    for (const struct setting *row = top_settings; row < top_settings + ARRAY_SIZE(top_settings);
         row++)
        if (row->is_fixed &&
            !is_same(row, (const char *)before + row->offset, (const char *)after + row->offset))
            return row->name;
    return NULL;
}
