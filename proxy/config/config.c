/* Frees a loaded config, and answers questions about its values. */
#include "config/config.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"

void config_free(struct config *config)
{
    for (size_t index = 0; config && index < config->listeners.count; index++) {
        prefix_set_release(config->listeners.items[index].proxy_rules);
        prefix_set_release(config->listeners.items[index].access_rules);
        prefix_set_release(config->listeners.items[index].exempt_clients);
    }
    for (size_t index = 0; config && index < config->tls_contexts.count; index++)
        tls_context_release(config->tls_contexts.items[index]);
    if (config) {
        free(config->tls_contexts.items);
        free(config->certificates.items);
    }
    while (config && config->allocations) {
        struct allocation *allocation = config->allocations;

        config->allocations = allocation->next;
        free(allocation);
    }
    free(config);
}

int config_certificate_compare(const void *first_certificate, const void *second_certificate)
{
    const struct config_certificate *first = first_certificate;
    const struct config_certificate *second = second_certificate;

    return strcmp(first->file, second->file) ?: strcmp(first->name, second->name) ?: strcmp(first->kind, second->kind);
}

bool config_pool_is_doubtful(const struct config *config, const struct pool_config *pool,
                             char *line, size_t size)
{
    if (pool->check || pool->backends.count == 0 ||
        strcmp(config->words.balancers[pool->balance], "failover") != 0)
        return false;
    snprintf(line, size,
             "pool %s has balance = \"failover\" and no check, so it stays with a backend that has "
             "died; add one, as in check = {};",
             pool->name.text);
    return true;
}

bool config_certificate_is_stale(const struct config_certificate *certificate, char *line,
                                 size_t size)
{
    int64_t now = clock_wall() / 1000;
    bool has_expired = certificate->expires_at < now;
    char when[CLOCK_TEXT_SIZE];

    if (!has_expired && certificate->begins_at <= now)
        return false;
    clock_format(1000 * (has_expired ? certificate->expires_at : certificate->begins_at), when);
    snprintf(line, size, "%s: the %s \"%s\" %s %.19sZ", certificate->file,
             strcmp(certificate->kind, "CRL") == 0 ? "revocation list of" : "certificate for",
             certificate->name, has_expired ? "has expired, at" : "is not valid until", when);
    return true;
}

struct endpoint config_endpoint(const struct config_text *address)
{
    struct endpoint endpoint;
    const char *problem = endpoint_parse(&endpoint, address->text);

    assert(!problem);
    return endpoint;
}

const struct uring_requirement *config_uring_requirement(const struct config *config)
{
    static const struct uring_requirement send_zc = {"zero_copy", "\"send_zc\""};
    static const struct uring_requirement sqpoll = {"sqpoll", "true"};

    if (config->zero_copy == ZERO_COPY_SEND_ZC)
        return &send_zc;
    return config->sqpoll ? &sqpoll : NULL;
}

const char *config_service_name(const char *address)
{
    if (strncmp(address, CONFIG_SRV_SCHEME, strlen(CONFIG_SRV_SCHEME)) != 0)
        return NULL;
    const char *name = address + strlen(CONFIG_SRV_SCHEME);
    return text_consists_of(name, DIGITS "*") ? NULL : name; /* or else a host called srv */
}

bool config_k8s_address(const char *address, struct k8s_address *parts)
{
    int length = 0;

    sscanf(address, CONFIG_K8S_SCHEME "%63[a-z0-9-]/%63[a-z0-9-]:%63[a-z0-9-]%n", parts->space,
           parts->service, parts->port, &length);
    if (length == 0 || address[length])
        return false;
    unsigned long port = strtoul(parts->port, NULL, 10);
    return !text_consists_of(parts->port, DIGITS) || (port > 0 && port <= UINT16_MAX);
}

int64_t config_fast_path_wish(const struct config *config)
{
    int64_t wish = false;

    for (size_t index = 0; index < config->listeners.count && wish != true; index++)
        wish = config->listeners.items[index].fast_path ?: wish;
    return wish;
}
