/* Makes sure that a check's settings fit its type, and derives what running the check needs. */
#include "config/checks.h"

#include <string.h>

#include "base/text.h"
#include "config/tls.h"
#include "config/values.h"

#define LONGEST_EXPECTED 4096

/* The check that is being loaded, and its context. */
struct checking {
    struct loader *loader;
    const struct pool_config *pool;
    struct check_config *check;
    const struct check_config *defaults; /* or NULL */
};

static bool is_type(const struct checking *checking, const char *name)
{
    return strcmp(checking->loader->config->words.check_types[checking->check->type], name) == 0;
}

static void complain(const struct checking *checking, unsigned line, const char *name,
                     const char *problem)
{
    source_error(checking->loader->source, line ? line : checking->pool->name.line,
                 "pool %s: check.%s %s", checking->pool->name.text, name, problem);
}

static bool is_inherited(const struct checking *checking, const struct setting *setting)
{
    return checking->defaults &&
           memcmp((const char *)checking->check + setting->offset,
                  (const char *)checking->defaults + setting->offset, sizeof(int64_t)) == 0;
}

static const struct setting *check_setting(const char *name)
{
    return schema_find(schema_find(&pool_schema, "check")->schema, name);
}

/* Clears a setting unless it `applies`, and reports it unless it came from the defaults. A `path`
 * on a tcp check would be a check that tests less than its author thinks. */
static void limit_to(const struct checking *checking, const char *name, bool applies,
                     const char *needs)
{
    const struct setting *setting = check_setting(name);
    void *field = (char *)checking->check + setting->offset;

    if (applies || memcmp(field, &(int64_t){0}, sizeof(int64_t)) == 0)
        return;
    if (!is_inherited(checking, setting))
        complain(checking,
                 setting->schema || setting_is_number(setting->type)
                     ? 0
                     : ((const struct config_text *)field)->line,
                 name, needs);
    memset(field, 0, setting_size(setting));
}

static void drop_foreign_settings(const struct checking *checking)
{
    static const char *const of_http[] = {"method", "path", "status", "expect"};
    static const char *const of_login[] = {"user", "password", "password_file", "role"};
    static const char *const of_tls[] = {"ca_file", "cert_file", "key_file"};
    bool is_http = is_type(checking, "http");
    bool has_tls = checking->check->tls == true || (checking->check->tls && checking->pool->tls);
    bool is_sql = is_type(checking, "postgres") || is_type(checking, "mysql");

    for (size_t index = 0; index < ARRAY_SIZE(of_http); index++)
        limit_to(checking, of_http[index], is_http, "needs type = \"http\"");
    for (size_t index = 0; index < ARRAY_SIZE(of_login); index++)
        limit_to(checking, of_login[index], is_sql || is_type(checking, "redis"),
                 "needs type = \"postgres\", \"mysql\" or \"redis\"");
    limit_to(checking, "database", is_sql, "needs type = \"postgres\" or \"mysql\"");
    limit_to(checking, "steps", is_type(checking, "send_expect"), "needs type = \"send_expect\"");
    for (size_t index = 0; index < ARRAY_SIZE(of_tls); index++)
        limit_to(checking, of_tls[index], has_tls, "needs tls = true");
    limit_to(checking, "key_file", checking->check->cert_file.text, "needs cert_file");
    limit_to(checking, "host", is_http || has_tls, "needs type = \"http\" or tls = true");
}

/* On the backend's own port, the check's settings go over the pool's. An HTTP check speaks
 * HTTP/1.1, whatever the pool offers. */
static void inherit_pool_tls(const struct checking *checking, const char *owner)
{
    struct check_config *check = loader_allocate(checking->loader, 1, sizeof(*check));
    struct tls_config tls = *checking->pool->tls;

    if (!check)
        return;
    *check = *checking->check;
    checking->check->on_own_port = check;
    if (check->verify != CONFIG_AUTO)
        tls.verify = check->verify;
    if (check->ca_file.text)
        tls.ca_file = check->ca_file;
    if (check->cert_file.text) {
        tls.cert_file = check->cert_file;
        tls.key_file = check->key_file;
    }
    if (is_type(checking, "http"))
        tls.alpn.count = 0;
    check->cert_file = tls.cert_file;
    check->host = check->host.text ? check->host : tls.host;
    check->tls = false;
    check->is_in_pool_tls = true;
    check->pool_starttls = checking->pool->starttls;
    check->tls_context = load_client_tls(checking->loader, owner, &tls);
}

static void load_tls(const struct checking *checking)
{
    struct check_config *check = checking->check;
    struct tls_config own = {.cert_file = check->cert_file,
                             .key_file = check->key_file,
                             .ca_file = check->ca_file,
                             .verify = check->verify != false,
                             .min_version = TLS_VERSION_OF_LIBRARY};
    char owner[TEXT_LINE_SIZE];

    snprintf(owner, sizeof(owner), "pool %s: check", checking->pool->name.text);
    if (check->tls == true)
        check->tls_context = load_client_tls(checking->loader, owner, &own);
    if (check->tls && checking->pool->tls)
        inherit_pool_tls(checking, owner);
}

static void load_password_file(const struct checking *checking)
{
    const struct config_text *file = &checking->check->password_file;
    char path[PATH_MAX];

    source_resolve(checking->loader->source, file->line, file->text, path);
    struct text_buffer buffer = {0};
    const char *problem = source_read_file(checking->loader->source, path, false,
                                           &(size_t){TEXT_FILE_MAX_SIZE}, &buffer);
    if (problem) {
        source_error(checking->loader->source, file->line,
                     "pool %s: cannot read check.password_file %s: %s", checking->pool->name.text,
                     path, problem);
    } else {
        char *text = buffer.text;
        size_t length = strcspn(text, "\r\n");

        if (length == 0 || text[length + strspn(text + length, " \t\r\n")])
            complain(checking, file->line, "password_file",
                     "must have the password on its one line");
        text[length] = '\0';
        checking->check->secret = loader_copy_text(checking->loader, text);
    }
    text_buffer_clear(&buffer);
}

static void load_login(const struct checking *checking)
{
    struct check_config *check = checking->check;

    /* A check's own `password` or `password_file` replaces the other one from the defaults. */
    if (check->password.text && check->password_file.text) {
        bool own_file = !is_inherited(checking, check_setting("password_file"));

        if (own_file != is_inherited(checking, check_setting("password")))
            complain(checking, check->password.line, "password",
                     "and password_file are both set; remove one");
        (own_file ? &check->password : &check->password_file)->text = NULL;
    }
    check->secret = check->password.text;
    if (check->password_file.text)
        load_password_file(checking);
    if (is_type(checking, "postgres") && !check->user.text)
        complain(checking, 0, "user", "is missing: add it, as in user = \"postgres\";");
    if (is_type(checking, "mysql") && !check->user.text &&
        (check->role != ROLE_ANY || check->secret || check->database.text))
        complain(checking, 0, "user",
                 "is missing: role, password and database need it, as in user = \"millrace\";");
    if (is_type(checking, "redis") && check->user.text && !check->password.text &&
        !check->password_file.text)
        complain(checking, check->user.line, "user", "needs password or password_file");
}

static void load_http(const struct checking *checking)
{
    static struct config_text usual_status = {.text = "200-399"};
    struct check_config *check = checking->check;

    check->method.text = check->method.text ? check->method.text : "GET";
    check->path.text = check->path.text ? check->path.text : "/";
    if (!check->status.items)
        check->status = (struct text_list){&usual_status, 1};
    check->passes_status = loader_allocate(checking->loader, CONFIG_STATUS_LIMIT, sizeof(bool));
    for (size_t index = 0; check->passes_status && index < check->status.count; index++)
        if (check->status.items[index].text)
            parse_statuses(check->status.items[index].text, check->passes_status);
    if (check->expect.text && strcmp(check->method.text, "HEAD") == 0)
        complain(checking, check->expect.line, "expect", "needs a body, which HEAD does not get");
    if (check->expect.text && strlen(check->expect.text) > LONGEST_EXPECTED)
        complain(checking, check->expect.line, "expect", "may have 4096 bytes at most");
}

static struct config_bytes bytes_of(const struct checking *checking, const struct config_text *text,
                                    const struct config_text *hex)
{
    if (text->text && hex->text)
        complain(checking, hex->line, "steps", "has a step in both forms; make two steps of it");
    if (!hex->text)
        return (struct config_bytes){text->text, text->text ? strlen(text->text) : 0};
    char *data = loader_allocate(checking->loader, strlen(hex->text), 1);
    return (struct config_bytes){data, parse_hex(hex->text, data)};
}

static void load_steps(const struct checking *checking)
{
    const struct check_config *check = checking->check;
    bool had_errors = checking->loader->source->error_count > 0;

    if (!check->steps.items)
        complain(checking, 0, "steps",
                 "is missing: add it, as in steps = ({ expect = \"220\"; });");
    for (size_t index = 0; check->steps.items && index < check->steps.count; index++) {
        struct step_config *step = &check->steps.items[index];

        step->sent = bytes_of(checking, &step->send, &step->send_hex);
        step->expected = bytes_of(checking, &step->expect, &step->expect_hex);
        /* After a mistake, a setting that was given may be unset. */
        if (!step->sent.data && !step->expected.data && !had_errors)
            complain(checking, step->name.line, "steps", "has an empty step; give send or expect");
        if (step->expected.length > LONGEST_EXPECTED)
            complain(checking, step->name.line, "steps", "may expect 4096 bytes at most in a step");
    }
}

void load_check(struct loader *loader, struct pool_config *pool)
{
    const struct pool_config *defaults = pool_schema.defaults(loader->config);
    struct check_config *check = loader_allocate(loader, 1, sizeof(*check));
    struct checking checking = {loader, pool, check, defaults ? defaults->check : NULL};

    if (!check)
        return;
    *check = *pool->check; /* which may be that of the defaults */
    pool->check = check;
    if (check->timeout == CONFIG_AUTO)
        check->timeout = check->interval;
    if (check->fast_interval == CONFIG_AUTO)
        check->fast_interval = check->interval;
    drop_foreign_settings(&checking);
    if (check->fall_on_mismatch == CONFIG_AUTO && check->role == ROLE_ANY)
        check->fall_on_mismatch = check->fall;
    load_login(&checking);
    if (check->host.text && strlen(check->host.text) > HOST_SIZE + strlen(":65535"))
        complain(&checking, check->host.line, "host", "may have 260 bytes at most");
    if (is_type(&checking, "http"))
        load_http(&checking);
    if (is_type(&checking, "send_expect"))
        load_steps(&checking);
    load_tls(&checking);
}
