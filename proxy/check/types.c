/* The table of check types, the two that need no file of their own, and the steps that all
 * share. */
#include "check/types.h"

#include "proto/proxy_header.h"

static void write_steps(struct script *script, const struct check_config *config, const char *host)
{
    (void)host;
    for (size_t index = 0; index < config->steps.count; index++) {
        const struct step_config *step = &config->steps.items[index];

        if (step->sent.data)
            script_send(script, step->sent.data, step->sent.length);
        if (step->expected.data)
            script_expect(script, judge_anywhere, step->expected.data, step->expected.length, NULL);
    }
}

static const struct check_type tcp_check = {.name = "tcp"};
static const struct check_type send_expect_check = {.name = "send_expect", .write = write_steps};

static const struct check_type *const types[] = {&tcp_check,      &send_expect_check, &http_check,
                                                 &postgres_check, &mysql_check,       &redis_check};

const struct check_type *check_type_at(size_t index)
{
    return index < ARRAY_SIZE(types) ? types[index] : NULL;
}

/* The specification has a check send LOCAL in version 2, and its own addresses in version 1. */
static void write_proxy_header(struct script *script, enum send_proxy version)
{
    static uint8_t header[PROXY_HEADER_MAX_SIZE];
    struct peer nobody = {.kind = PEER_UNIX};

    if (version == SEND_PROXY_V1)
        script_send_proxy_v1(script);
    else
        script_send(
            script, header,
            proxy_header_finish_v2(header, proxy_header_begin_v2(header, &nobody, &nobody), false));
}

bool check_write_script(struct script *script, const struct check_config *config,
                        enum send_proxy send_proxy, const char *host)
{
    const struct check_type *type = types[config->type];

    if (send_proxy != SEND_PROXY_OFF)
        write_proxy_header(script, send_proxy);
    if (config->pool_starttls == STARTTLS_POSTGRES)
        postgres_ask_for_tls(script);
    if (config->is_in_pool_tls || (config->tls == true && !type->starts_tls))
        script_start_tls(script);
    if (type->write)
        type->write(script, config, host);
    if (config->tls_context && config->cert_file.text)
        script_confirm_tls(script);
    return !script->out_of_memory;
}
