/* A route from the defaults serves many listeners, so what it inherits is worked out for each. */
#include "config/tls.h"

#include <string.h>

#include "base/text.h"
#include "config/schema.h"
#include "config/tls_files.h"

/* Writes each item and a newline. */
static const char *join(struct text_buffer *buffer, const struct text_list *list)
{
    for (size_t index = 0; index < list->count; index++) {
        const char *text = list->items[index].text;

        if (text) {
            text_buffer_add(buffer, text, strlen(text));
            text_buffer_add(buffer, "\n", 1);
        }
    }
    return buffer->text ?: "";
}

static struct tls_context *load_context(const struct tls_reading *reading)
{
    const struct tls_config *config = reading->config;
    bool verifies = reading->is_server ? config->ca_file.text != NULL : config->verify;
    struct text_buffer lists[2] = {0};
    char host[HOST_SIZE];
    struct tls_settings settings = {
        .is_server = reading->is_server,
        .own = config->cert_file.text ? tls_read_pair(reading) : NULL,
        .folder = config->cert_dir.text ? tls_read_folder(reading) : NULL,
        .authorities = verifies || config->ca_file.text ? tls_read_authorities(reading) : NULL,
        .allowed_names = join(&lists[0], &config->allow_clients),
        .protocols = join(&lists[1], &config->alpn),
        .host = config->host.text ? host : NULL,
        .min_version = (enum tls_version)config->min_version,
        .requires_close_notify = config->require_close_notify};

    if (config->host.text)
        host_strip(config->host.text, host, sizeof(host));
    if (!verifies)
        settings.authorities = NULL;
    if (lists[0].has_failed || lists[1].has_failed)
        loader_run_out(reading->loader);
    struct tls_context *context = reading->loader->source->error_count == 0
                                      ? tls_find_context(reading->loader, &settings)
                                      : NULL;
    text_buffer_clear(&lists[0]);
    text_buffer_clear(&lists[1]);
    return context;
}

struct tls_context *load_client_tls(struct loader *loader, const char *owner,
                                    const struct tls_config *config)
{
    return load_context(&(struct tls_reading){loader, owner, config, .is_server = false});
}

void load_pool_tls(struct loader *loader, struct pool_config *pool)
{
    const struct tls_config *tls = pool->tls;
    char owner[TEXT_LINE_SIZE];

    if (!tls)
        return;
    snprintf(owner, sizeof(owner), "pool %s: tls", pool->name.text);
    if (tls->key_file.text && !tls->cert_file.text)
        source_error(loader->source, tls->key_file.line, "%s.key_file needs cert_file", owner);
    /* OpenSSL would take a leading dot for any name below it. */
    if (tls->host.text && (strlen(tls->host.text) >= HOST_SIZE || strchr(".:", *tls->host.text) ||
                           strpbrk(tls->host.text, "*/")))
        source_error(loader->source, tls->host.line,
                     "%s.host = \"%.300s\": write one name or IP address, as in \"db.example.com\"",
                     owner, tls->host.text);
    pool->tls_context = load_client_tls(loader, owner, tls);
}

static bool is_given(const struct tls_config *tls, const char *name)
{
    return setting_is_given(&server_tls_schema, schema_find(&server_tls_schema, name), tls);
}

/* Clears a setting that lacks the one it needs, and reports it unless it was inherited. */
static void require(const struct tls_reading *reading, struct tls_config *tls, unsigned line,
                    const char *name, const char *needed)
{
    const struct setting *setting = schema_find(&server_tls_schema, name);
    const struct setting *other = schema_find(&server_tls_schema, needed);
    char *field = (char *)tls + setting->offset;

    if (*(void **)(void *)((char *)tls + other->offset) || !*(void **)(void *)field)
        return;
    if (is_given(tls, name) || !is_given(tls, needed))
        source_error(reading->loader->source, line, "%s.%s needs %s", reading->owner, name, needed);
    memset(field, 0, setting_size(setting));
}

static struct tls_context *load_server_tls(struct loader *loader, const struct config_text *name,
                                           struct tls_config tls)
{
    char owner[TEXT_LINE_SIZE];
    struct tls_reading reading = {loader, owner, &tls, .is_server = true};

    snprintf(owner, sizeof(owner), "listener %s: tls", name->text);
    require(&reading, &tls, name->line, "key_file", "cert_file");
    require(&reading, &tls, name->line, "crl_file", "client_ca_file");
    require(&reading, &tls, name->line, "allow_clients", "client_ca_file");
    if (!tls.cert_file.text && !tls.cert_dir.text)
        source_error(loader->source, name->line,
                     "%s has no certificate; add one, as in cert_file = \"site.pem\"; or cert_dir",
                     owner);
    return load_context(&reading);
}

/* A pool's `starttls` without `tls` can only ask for a client whose own TLS passes through.
 * Anywhere else it would look like encryption, and be none. */
static void check_starttls(struct loader *loader, const struct listener_config *listener,
                           const struct pool_reference *reference, bool terminates)
{
    const struct config *config = loader->config;
    bool passes_through = listener->starttls && !terminates;
    const struct pool_config *pool = reference->index < config->all_pools.count
                                         ? config->all_pools.items[reference->index]
                                         : NULL;

    /* Until then, the fallbacks may form a circle. */
    for (; pool && loader->source->error_count == 0; pool = pool->fallback_pool) {
        if (pool->starttls && !pool->tls && !passes_through)
            source_error(
                loader->source, pool->name.line,
                "pool %s: starttls needs tls for the clients of listener %s; add it, as in "
                "tls = {};",
                pool->name.text, listener->name.text);
        if (pool->tls && passes_through)
            source_error(loader->source, pool->name.line,
                         "pool %s has tls, and listener %s passes its clients' own TLS through to "
                         "it; terminate that, or remove the pool's tls",
                         pool->name.text, listener->name.text);
    }
}

void load_listener_tls(struct loader *loader, struct listener_config *listener)
{
    const struct tls_config *tls = listener->tls;

    /* Without a pool of its own, it may leave the certificates to its routes. */
    if (tls && (listener->pool.name.text || tls->cert_file.text || tls->cert_dir.text))
        listener->tls_context = load_server_tls(loader, &listener->name, *tls);
    check_starttls(loader, listener, &listener->pool, tls);
}

static struct tls_config inherit(const struct tls_config *own, const struct tls_config *outer)
{
    struct tls_config tls = *own;
    const struct schema *schema = &server_tls_schema;

    for (const struct setting *row = schema->settings;
         outer && row < schema->settings + schema->count; row++)
        if (!setting_is_given(schema, row, own))
            memcpy((char *)&tls + row->offset, (const char *)outer + row->offset,
                   setting_size(row));
    /* The listener's folder would go before the route's own certificate. */
    if (own->cert_file.text && !is_given(own, "cert_dir"))
        tls.cert_dir.text = NULL;
    return tls;
}

struct tls_context *load_route_tls(struct loader *loader, const struct listener_config *listener,
                                   const struct route_config *route)
{
    bool is_own = setting_is_given(&route_schema, schema_find(&route_schema, "tls"), route);
    const struct tls_config *tls = is_own ? route->tls : listener->tls;

    if (route->refuse)
        return NULL;
    check_starttls(loader, listener, &route->pool, tls);
    if (!tls || (!is_own && (listener->tls_context || loader->source->error_count > 0)))
        return tls ? listener->tls_context : NULL;
    return load_server_tls(loader, &route->name, inherit(tls, listener->tls));
}
