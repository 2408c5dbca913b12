/* Builds a policy from a listener's config, whose prefix sets it shares, and applies its rules. */
#include "routing/policy.h"

bool policy_open(struct policy *policy, struct listener *listener,
                 const struct listener_config *config, struct pool *const *pools)
{
    policy->listener = listener_retain(listener);
    policy->pool = config->pool.name.text ? pools[config->pool.index] : NULL;
    policy->original_destination = (enum original_destination)config->original_destination;
    policy->allow_direct = config->allow_direct || config->require_proxy_from.count == 0;
    policy->denies_unlisted = config->allow.count > 0 || config->allow_file.text;
    if (config->per_client && !listener->clients && !(listener->clients = clients_create()))
        return false;
    policy->clients = config->per_client ? listener->clients : NULL;
    policy->proxies = prefix_set_retain(config->proxy_rules);
    policy->access = prefix_set_retain(config->access_rules);
    policy->exempt = prefix_set_retain(config->exempt_clients);
    if (!routes_open(&policy->routes, config, pools))
        return false;
    policy->tls = tls_context_retain(config->tls_context);
    policy->starttls = (enum starttls)config->starttls;
    bool terminates = policy->tls || policy->routes.terminate;
    policy->tls_legs =
        terminates + (policy->routes.originate || (policy->pool && policy->pool->may_use_tls));
    policy->routes.need_hello |=
        terminates || policy->starttls || (policy->pool && policy->pool->needs_name);
    policy->needs_client =
        policy->routes.need_client || policy->proxies || policy->access || config->per_client;
    return true;
}

void policy_close(struct policy *policy)
{
    routes_close(&policy->routes);
    tls_context_release(policy->tls);
    prefix_set_release(policy->proxies);
    prefix_set_release(policy->access);
    prefix_set_release(policy->exempt);
    listener_release(policy->listener);
}

enum peer_trust policy_trust(const struct policy *policy, const struct peer *peer)
{
    if (prefix_set_find(policy->proxies, peer) != PREFIX_UNLISTED)
        return PEER_SENDS_HEADER;
    return policy->allow_direct ? PEER_DIRECT : PEER_REFUSED;
}

bool policy_allows(const struct policy *policy, const struct peer *client)
{
    enum prefix_verdict verdict = prefix_set_find(policy->access, client);

    return verdict == PREFIX_UNLISTED ? !policy->denies_unlisted : verdict == PREFIX_ALLOWED;
}

bool policy_limits(const struct policy *policy, const struct peer *client)
{
    return policy->clients && client->kind != PEER_UNIX &&
           prefix_set_find(policy->exempt, client) == PREFIX_UNLISTED;
}
