/* The HTTP check: one HTTP/1.1 request, judged by its status and, with `expect`, by its body. */
#include <string.h>

#include "check/types.h"
#include "proto/http_reply.h"

static enum judgement complain(struct reply *reply, const char *expected, enum judgement judgement)
{
    snprintf(reply->complaint, sizeof(reply->complaint), "expected %s", expected);
    return judgement;
}

static enum judgement reject_status(const struct check_config *config, struct reply *reply,
                                    size_t line_at)
{
    size_t used = (size_t)snprintf(reply->complaint, sizeof(reply->complaint), "expected status");

    for (size_t index = 0; index < config->status.count && used < sizeof(reply->complaint); index++)
        used += (size_t)snprintf(reply->complaint + used, sizeof(reply->complaint) - used, "%s %s",
                                 index ? "," : "", config->status.items[index].text);
    reply->quote += line_at;
    for (reply->quote_length = 0; !strchr("\r\n", reply->quote[reply->quote_length]);)
        reply->quote_length++;
    return REPLY_WRONG;
}

static enum judgement judge(const struct step *step, const struct check_config *config,
                            struct reply *reply)
{
    static char body[LONGEST_REPLY];
    struct http_reply parsed;
    enum parse_result result = http_reply_parse(reply->data, reply->length, &parsed, body);

    if (result == PARSE_FOREIGN || result == PARSE_INVALID)
        return complain(reply,
                        config->tls_context ? "an HTTP/1 response"
                                            : "an HTTP/1 response (for HTTPS, set tls = true)",
                        REPLY_WRONG);
    if (!parsed.status)
        return complain(reply, "an HTTP response", REPLY_INCOMPLETE);
    if (!config->passes_status[parsed.status])
        return reject_status(config, reply, parsed.status_at);
    if (!config->expect.text)
        return REPLY_RIGHT;
    *reply =
        (struct reply){body, parsed.body_length, .quote = body, .quote_length = parsed.body_length};
    enum judgement judgement = judge_anywhere(step, config, reply);
    strncat(reply->complaint, " in the body",
            sizeof(reply->complaint) - strlen(reply->complaint) - 1);
    return judgement == REPLY_INCOMPLETE && result == PARSE_DONE ? REPLY_WRONG : judgement;
}

static void write_script(struct script *script, const struct check_config *config, const char *host)
{
    const char *method = config->method.text;
    const char *expected = config->expect.text ? config->expect.text : "";
    bool has_body = strcmp(method, "POST") == 0 || strcmp(method, "PUT") == 0;

    script_print(script,
                 "%s %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: millrace/" MILLRACE_VERSION "\r\n"
                 "%sConnection: close\r\n\r\n",
                 method, config->path.text, host, has_body ? "Content-Length: 0\r\n" : "");
    script_expect(script, judge, expected, strlen(expected), NULL);
}

const struct check_type http_check = {.name = "http", .write = write_script};
