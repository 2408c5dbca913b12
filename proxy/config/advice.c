/* An exact match, among our names anywhere or those of other proxies, comes before a near one. */
#include "config/advice.h"

#include <string.h>

#define MOST_MEANINGS 4
#define DEEPEST_GROUP 3 /* as in pools.NAME.check.steps */
#define PLACE_SIZE 128

/* Names from HAProxy and nginx, and plain guesses, with the settings that they may mean. */
static const struct synonym {
    const char *names; /* each between spaces, with _ for - */
    const char *meanings[MOST_MEANINGS];
} synonyms[] = {
    {" maxconn max_conns worker_connections limit_conn ", {"max_connections"}},
    {" server servers backend upstream upstreams targets ",
     {"backends", "address", "pool", "pools"}},
    {" listen frontend frontends listener ", {"bind", "listeners"}},
    {" port address addr ", {"bind", "address"}},
    {" proxy_pass default_backend ", {"pool"}},
    {" use_backend acl map ssl_preread ", {"routes"}},
    {" server_name servername ", {"sni"}},
    {" timeout timeouts ", {"idle_timeout", "preread_timeout", "connect_timeout", "queue_timeout"}},
    {" proxy_timeout timeout_client timeout_server timeout_tunnel client_timeout server_timeout "
     "read_timeout send_timeout ",
     {"idle_timeout"}},
    {" proxy_connect_timeout timeout_connect ", {"connect_timeout"}},
    {" timeout_queue ", {"queue_timeout"}},
    {" timeout_client_fin timeout_server_fin ", {"half_close_timeout"}},
    {" inspect_delay proxy_protocol_timeout ssl_handshake_timeout ", {"preread_timeout"}},
    {" keepalive so_keepalive tcpka clitcpka srvtcpka ", {"dead_peer_timeout"}},
    {" hard_stop_after worker_shutdown_timeout ", {"drain_timeout"}},
    {" nbthread nbproc threads worker_processes ", {"workers"}},
    {" cpu_map worker_cpu_affinity ", {"pin_workers"}},
    {" proxy_next_upstream_tries redispatch ", {"retries"}},
    {" maxqueue ", {"max_queue"}},
    {" algorithm lb_policy least_conn hash ", {"balance"}},
    {" health_check healthcheck httpchk tcp_check ", {"check"}},
    {" inter ", {"interval"}},
    {" fastinter downinter ", {"fast_interval"}},
    {" passes ", {"rise"}},
    {" fails ", {"fall"}},
    {" uri url ", {"path"}},
    {" max_fails error_limit ", {"failures"}},
    {" fail_timeout ", {"duration"}},
    {" on_marked_down ", {"on_down"}},
    {" proxy_protocol send_proxy_v2 ", {"send_proxy", "require_proxy_from"}},
    {" accept_proxy set_real_ip_from ", {"require_proxy_from"}},
    {" proxy_bind usesrc ", {"source"}},
    {" ssl proxy_ssl ", {"tls"}},
    {" crt cert certificate ssl_certificate proxy_ssl_certificate ", {"cert_file"}},
    {" key ssl_certificate_key proxy_ssl_certificate_key ", {"key_file"}},
    {" ssl_client_certificate ", {"client_ca_file"}},
    {" ssl_protocols ssl_min_ver ", {"min_version"}},
    {" proxy_download_rate proxy_upload_rate limit_rate ", {"bandwidth"}},
    {" limit_req rate_limit conn_rate ", {"rate"}},
    {" error_log ", {"log"}},
    {" resolver resolvers nameserver nameservers ", {"dns_servers"}},
    {" stats stats_socket ", {"admin_socket", "status_listen"}},
};

/* NULL if the name is not in the table. */
static const char *const *meanings_of(const char *name)
{
    char word[PLACE_SIZE];

    snprintf(word, sizeof(word), " %s ", name);
    for (char *dash = word; (dash = strchr(dash, '-'));)
        *dash = '_';
    for (size_t index = 0; index < ARRAY_SIZE(synonyms); index++)
        if (strcasestr(synonyms[index].names, word))
            return synonyms[index].meanings;
    return NULL;
}

/* Appends to `place` the path of a setting that is exactly `depth` groups below the schema. */
static bool find_below(const struct schema *schema, const char *name, int depth,
                       char place[PLACE_SIZE])
{
    size_t used = strlen(place);

    if (depth == 0) {
        snprintf(place + used, PLACE_SIZE - used, "%s", name);
        return schema_find(schema, name);
    }
    for (const struct setting *row = schema->settings; row < schema->settings + schema->count;
         row++) {
        if (!row->schema || !row->schema->title || row->is_defaults)
            continue;
        snprintf(place + used, PLACE_SIZE - used, "%s%s.", row->name,
                 row->type == SETTING_NAMED  ? ".NAME"
                 : row->type == SETTING_LIST ? "[]"
                                             : "");
        if (find_below(row->schema, name, depth - 1, place))
            return true;
    }
    return false;
}

static void append(char advice[TEXT_LINE_SIZE], const char *before, const char *name)
{
    size_t used = strlen(advice);

    snprintf(advice + used, TEXT_LINE_SIZE - used, "%s%s", before, name);
}

/* Lists those of the names that are that deep below the schema. False if none is. */
static bool list_found(const struct schema *schema, const char *const *names, int depth,
                       char found[TEXT_LINE_SIZE])
{
    for (size_t index = 0; index < MOST_MEANINGS && names[index]; index++) {
        char place[PLACE_SIZE] = "";

        if (find_below(schema, names[index], depth, place))
            append(found, *found ? " or " : "", place);
    }
    return *found;
}

/* Looks in the group's own subgroups, and then through the whole config, the shallowest first. */
static bool find_elsewhere(const struct schema *schema, const char *const *names,
                           char found[TEXT_LINE_SIZE])
{
    bool is_found = list_found(schema, names, 1, found);

    for (int depth = 0; !is_found && depth <= DEEPEST_GROUP; depth++) {
        is_found = list_found(&config_schema, names, depth, found);
        if (is_found && depth == 0)
            append(found, " ", "at the top level");
    }
    return is_found;
}

void advise_on_name(const struct schema *schema, const char *name, char advice[TEXT_LINE_SIZE])
{
    const char *const own[MOST_MEANINGS] = {name};
    const char *const *meanings = meanings_of(name);
    struct suggestion suggestion = {.typed = name};
    char found[TEXT_LINE_SIZE] = "";

    for (size_t index = 0; index < schema->count; index++)
        suggestion_offer(&suggestion, schema->settings[index].name);
    bool is_slip = suggestion.nearest && suggestion.distance <= 1;
    bool is_found = meanings && list_found(schema, meanings, 0, found);
    if (!is_found && !is_slip)
        is_found = find_elsewhere(schema, meanings ?: own, found);
    if (is_found || suggestion.nearest) {
        text_print(advice, "did you mean %s?", is_found ? found : suggestion.nearest);
        return;
    }
    *advice = '\0';
    for (size_t index = 0; index < schema->count; index++)
        append(advice, index ? ", " : "here you can set ", schema->settings[index].name);
}
