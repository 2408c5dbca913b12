/*
 * The check of a PostgreSQL server. Without a password, a database or a role, it passes when the
 * server answers a StartupMessage by asking for authentication or by granting it, which it does not
 * while it starts or stops. Otherwise it logs in, asks for the role, and says goodbye.
 */
#include <arpa/inet.h>
#include <openssl/evp.h>
#include <string.h>

#include "check/scram.h"
#include "check/types.h"
#include "proto/postgres_start.h"

#define PROTOCOL_3_0 196608
#define MESSAGE_HEADER_SIZE 5
#define TOO_MANY_CONNECTIONS "53300"
/* PgBouncer gives most of its errors one code, so only the text tells that it is full. */
#define POOLER_IS_FULL "no more connections allowed"
/* The server's default, the user's name, is seldom a database. initdb makes this one. */
#define USUAL_DATABASE "postgres"
#define MD5_SIZE 16
#define MD5_TEXT_SIZE (2 * MD5_SIZE + 1)
#define MD5_SALT_SIZE 4

/* A query, because servers before 14 do not report in_hot_standby, and a pooler repeats what it
 * heard when it connected. A primary is fenced with default_transaction_read_only, but the same
 * setting on the check's own user or session says nothing about other clients. */
static const char role_query[] =
    "SELECT CASE WHEN pg_catalog.pg_is_in_recovery() THEN 'replica'"
    " WHEN pg_catalog.current_setting('default_transaction_read_only') = 'off' THEN 'primary'"
    " WHEN (SELECT source FROM pg_catalog.pg_settings WHERE name = 'default_transaction_read_only')"
    " IN ('user', 'database user', 'client', 'session') THEN 'primary'"
    " ELSE 'read-only' END";

static const struct {
    const char *word; /* from the query */
    enum role role;   /* the one that it passes for */
    const char *complaint;
} answers[] = {
    {"primary", ROLE_PRIMARY, "it is a primary, not a replica"},
    {"replica", ROLE_REPLICA, "it is a replica, not a primary"},
    {"read-only", ROLE_ANY, "it is a read-only primary: default_transaction_read_only is on"},
};

/* The codes of the Authentication messages. */
enum request {
    AUTH_OK = 0,
    AUTH_CLEAR_TEXT = 3,
    AUTH_MD5 = 5,
    AUTH_SASL = 10,
    AUTH_SASL_CONTINUE = 11,
    AUTH_SASL_FINAL = 12,
};

/* What one check remembers. */
struct login {
    enum { STARTED, SCRAM_BEGUN, SCRAM_PROVED, PASSWORD_SENT, LOGGED_IN } stage;
    struct scram scram;
    size_t answer; /* 1 + its index in `answers`, or 0 */
};

/* One message from the server, without its header. */
struct message {
    char type;
    const char *body;
    size_t length;
};

static void answer_header(struct reply *reply, char type, size_t body_size)
{
    reply_answer(reply, &type, 1);
    reply_answer(reply, &(uint32_t){htonl((uint32_t)(sizeof(uint32_t) + body_size))},
                 sizeof(uint32_t));
}

static enum judgement answer(struct reply *reply, char type, const char *body, size_t size)
{
    answer_header(reply, type, size);
    reply_answer(reply, body, size);
    return REPLY_ONGOING;
}

/* A field of an ErrorResponse, which is a run of them, each a letter and a string. "" if absent. */
static const char *error_field(const struct message *error, char letter)
{
    for (size_t at = 0; at < error->length;) {
        size_t length = strnlen(error->body + at, error->length - at);

        if (error->body[at] == letter && at + length < error->length)
            return error->body + at + 1;
        at += length + 1;
    }
    return "";
}

static enum judgement judge_error(const struct message *error, struct reply *reply)
{
    bool is_full = strcmp(error_field(error, 'C'), TOO_MANY_CONNECTIONS) == 0 ||
                   strstr(error_field(error, 'M'), POOLER_IS_FULL);

    reply->quote = error_field(error, 'M');
    reply->quote_length = strlen(reply->quote);
    return is_full ? REPLY_FULL : REPLY_WRONG;
}

/* Takes the next message. REPLY_RIGHT if it is whole and of one of the `types`; REPLY_ONGOING for
 * a notice or a parameter's value, which may come at any time. */
static enum judgement take_message(const struct step *step, struct reply *reply, const char *types,
                                   struct message *message)
{
    snprintf(reply->complaint, sizeof(reply->complaint), "expected %s", step->meaning);
    if (reply->length == 0)
        return REPLY_INCOMPLETE;
    char type = reply->data[0];
    if (!type || !(strchr(types, type) || strchr("ENS", type)))
        return REPLY_WRONG;
    if (reply->length < MESSAGE_HEADER_SIZE)
        return REPLY_INCOMPLETE;
    size_t size = 1 + (size_t)be32_at(reply->data + 1);
    if (size < MESSAGE_HEADER_SIZE || size > LONGEST_REPLY)
        return REPLY_WRONG;
    if (reply->length < size)
        return REPLY_INCOMPLETE;
    *message =
        (struct message){type, reply->data + MESSAGE_HEADER_SIZE, size - MESSAGE_HEADER_SIZE};
    reply->taken = size;
    if (type == 'E')
        return judge_error(message, reply);
    return strchr(types, type) ? REPLY_RIGHT : REPLY_ONGOING;
}

/* The step's data is how the right reply begins. The server may send an error in its place. */
static enum judgement judge_offer(const struct step *step, const struct check_config *config,
                                  struct reply *reply)
{
    struct message error;

    return reply->length > 0 && reply->data[0] == 'E' ? take_message(step, reply, "", &error)
                                                      : judge_at_start(step, config, reply);
}

/* The MD5 of a text and a salt, in hexadecimal. */
static bool hash_md5(const char *text, const char *salt, size_t salt_size, char hex[MD5_TEXT_SIZE])
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    uint8_t digest[MD5_SIZE];
    bool is_done = context && EVP_DigestInit(context, EVP_md5()) &&
                   EVP_DigestUpdate(context, text, strlen(text)) &&
                   EVP_DigestUpdate(context, salt, salt_size) &&
                   EVP_DigestFinal(context, digest, NULL);

    EVP_MD_CTX_free(context);
    for (size_t index = 0; is_done && index < MD5_SIZE; index++)
        snprintf(hex + 2 * index, sizeof("ff"), "%02x", digest[index]);
    return is_done;
}

static enum judgement answer_md5(const struct check_config *config, const char *salt,
                                 struct reply *reply)
{
    char stored[MD5_TEXT_SIZE];
    char response[sizeof("md5") - 1 + MD5_TEXT_SIZE] = "md5";

    if (!hash_md5(config->secret, config->user.text, strlen(config->user.text), stored) ||
        !hash_md5(stored, salt, MD5_SALT_SIZE, response + strlen("md5")))
        return reply_refuse(reply, REPLY_WRONG,
                            "it asks for MD5, which OpenSSL does not give here");
    return answer(reply, 'p', response, sizeof(response));
}

static enum judgement fail_scram(struct reply *reply, const char *problem)
{
    reply->out_of_memory |= problem == scram_out_of_memory;
    return reply_refuse(reply, REPLY_WRONG, problem);
}

static enum judgement begin_scram(struct login *login, struct reply *reply)
{
    char ours[SCRAM_MESSAGE_SIZE];
    const char *problem = scram_begin(&login->scram, ours);

    if (problem)
        return fail_scram(reply, problem);
    uint32_t length = htonl((uint32_t)strlen(ours));
    answer_header(reply, 'p', sizeof(SCRAM_MECHANISM) + sizeof(length) + strlen(ours));
    reply_answer(reply, SCRAM_MECHANISM, sizeof(SCRAM_MECHANISM));
    reply_answer(reply, &length, sizeof(length));
    reply_answer(reply, ours, strlen(ours));
    login->stage = SCRAM_BEGUN;
    return REPLY_ONGOING;
}

/* Answers the server's choice of a method. `data` is what follows the request's code. */
static enum judgement begin_login(const struct check_config *config, uint32_t request,
                                  const char *data, size_t length, struct reply *reply)
{
    struct login *login = reply->state;
    bool is_scram =
        request == AUTH_SASL && memmem(data, length, SCRAM_MECHANISM, sizeof(SCRAM_MECHANISM));
    bool is_md5 = request == AUTH_MD5 && length == MD5_SALT_SIZE;

    if (!is_scram && !is_md5 && request != AUTH_CLEAR_TEXT)
        return reply_refuse(reply, REPLY_WRONG,
                            "it asks for a kind of login that checks lack; in pg_hba.conf give the "
                            "user scram-sha-256, md5, cert or trust");
    if (!config->secret)
        return reply_refuse(reply, REPLY_WRONG,
                            "it asks for a password; set password or password_file");
    if (is_scram)
        return begin_scram(login, reply);
    login->stage = PASSWORD_SENT;
    if (is_md5)
        return answer_md5(config, data, reply);
    if (!reply->is_private)
        return reply_refuse(reply, REPLY_WRONG,
                            "it asks for the password in clear text; set tls = true, or give the "
                            "user scram-sha-256 in pg_hba.conf");
    return answer(reply, 'p', config->secret, strlen(config->secret) + 1);
}

static enum judgement authenticate(const struct step *step, const struct check_config *config,
                                   const struct message *message, struct reply *reply)
{
    struct login *login = reply->state;
    char ours[SCRAM_MESSAGE_SIZE];

    if (message->length < sizeof(uint32_t))
        return REPLY_WRONG;
    uint32_t request = be32_at(message->body);
    const char *data = message->body + sizeof(uint32_t);
    size_t length = message->length - sizeof(uint32_t);

    if (request == AUTH_OK && (login->stage == STARTED || login->stage == PASSWORD_SENT)) {
        login->stage = LOGGED_IN;
        return REPLY_ONGOING;
    }
    if (login->stage == STARTED)
        return begin_login(config, request, data, length, reply);
    if (login->stage == SCRAM_BEGUN && request == AUTH_SASL_CONTINUE) {
        const char *problem =
            scram_prove(&login->scram, step->memory, config->secret, data, length, ours);

        login->stage = SCRAM_PROVED;
        return problem ? fail_scram(reply, problem) : answer(reply, 'p', ours, strlen(ours));
    }
    if (login->stage == SCRAM_PROVED && request == AUTH_SASL_FINAL) {
        const char *problem = scram_verify(&login->scram, data, length);

        login->stage = PASSWORD_SENT;
        return problem ? fail_scram(reply, problem) : REPLY_ONGOING;
    }
    return reply_refuse(reply, REPLY_WRONG, "it skips or repeats a step of the login");
}

static bool is_ascii(const char *text)
{
    while (*text && (unsigned char)*text < 0x80)
        text++;
    return !*text;
}

/* Up to the first ReadyForQuery: a server can still find itself full after AuthenticationOk. */
static enum judgement judge_login(const struct step *step, const struct check_config *config,
                                  struct reply *reply)
{
    const struct login *login = reply->state;
    struct message message = {0};
    enum judgement judgement =
        take_message(step, reply, login->stage == LOGGED_IN ? "KZ" : "R", &message);

    if (judgement == REPLY_WRONG && login->stage == SCRAM_PROVED && !is_ascii(config->secret))
        snprintf(reply->complaint, sizeof(reply->complaint),
                 "expected %s (a password that is not ASCII must be written as SASLprep leaves it, "
                 "in Unicode's form NFKC)",
                 step->meaning);
    if (judgement != REPLY_RIGHT)
        return judgement;
    if (message.type == 'R')
        return authenticate(step, config, &message, reply);
    return message.type == 'Z' ? REPLY_RIGHT : REPLY_ONGOING;
}

/* A DataRow has the number of its columns, and then each one's length and text. */
static size_t find_answer(const struct message *row)
{
    size_t text_at = sizeof(uint16_t) + sizeof(uint32_t);

    for (size_t index = 0; index < ARRAY_SIZE(answers); index++)
        if (row->length == text_at + strlen(answers[index].word) &&
            memcmp(row->body + text_at, answers[index].word, row->length - text_at) == 0)
            return 1 + index;
    return 0;
}

/* The verdict waits for ReadyForQuery, or a pooler would discard its connection to the server. */
static enum judgement judge_role(const struct step *step, const struct check_config *config,
                                 struct reply *reply)
{
    struct login *login = reply->state;
    struct message message = {0};
    enum judgement judgement = take_message(step, reply, "TDCZ", &message);

    if (judgement == REPLY_RIGHT && message.type == 'D')
        login->answer = find_answer(&message);
    if (judgement == REPLY_RIGHT && message.type != 'Z')
        return REPLY_ONGOING;
    if (judgement == REPLY_INCOMPLETE || judgement == REPLY_ONGOING)
        return judgement;
    if (judgement == REPLY_RIGHT && login->answer &&
        answers[login->answer - 1].role == config->role)
        return REPLY_RIGHT;
    answer_header(reply, 'X', 0);
    if (judgement != REPLY_RIGHT)
        return judgement;
    return login->answer
               ? reply_refuse(reply, REPLY_OTHER_ROLE, answers[login->answer - 1].complaint)
               : reply_refuse(reply, REPLY_WRONG, "its answer names no role");
}

static void send_number(struct script *script, size_t number)
{
    script_send(script, &(uint32_t){htonl((uint32_t)number)}, sizeof(uint32_t));
}

/* `words` are the names and values of the parameters. */
static void send_startup(struct script *script, const char *const *words, size_t count)
{
    size_t size = 2 * sizeof(uint32_t) + 1;

    for (size_t index = 0; index < count; index++)
        size += strlen(words[index]) + 1;
    send_number(script, size);
    send_number(script, PROTOCOL_3_0);
    for (size_t index = 0; index < count; index++)
        script_send(script, words[index], strlen(words[index]) + 1);
    script_send(script, "", 1);
}

/* The judges take the password and the role from the config. Both are the steps' data as well, so
 * that a reload which changes them makes another script, with an empty cache. */
static void write_login(struct script *script, const struct check_config *config)
{
    const char *password = config->secret ?: "";

    script->state_size = sizeof(struct login);
    script_expect(script, judge_login, password, strlen(password), "PostgreSQL to accept a login");
    script_remember(script, sizeof(struct scram_cache));
    if (config->role != ROLE_ANY) {
        script_send(script, "Q", 1);
        send_number(script, sizeof(uint32_t) + sizeof(role_query));
        script_send(script, role_query, sizeof(role_query));
        script_expect(script, judge_role, &(char){(char)config->role}, 1,
                      "PostgreSQL to tell its role");
    }
    script_send(script, "X", 1);
    send_number(script, sizeof(uint32_t));
}

void postgres_ask_for_tls(struct script *script)
{
    script_send(script, POSTGRES_TLS_REQUEST, POSTGRES_REQUEST_SIZE);
    script_expect(script, judge_offer, "S", 1, "PostgreSQL to agree to TLS (ssl = on)");
}

static void write_script(struct script *script, const struct check_config *config, const char *host)
{
    bool logs_in = config->secret || config->database.text || config->role != ROLE_ANY;
    const char *database = config->database.text ?: USUAL_DATABASE;
    const char *words[] = {"user",   config->user.text,  "database",
                           database, "application_name", "millrace"};

    (void)host;
    if (config->tls == true) {
        postgres_ask_for_tls(script);
        script_start_tls(script);
    }
    send_startup(script, words, logs_in ? ARRAY_SIZE(words) : 2);
    if (logs_in)
        write_login(script, config);
    else
        script_expect(script, judge_offer, "R\0\0", 3, "PostgreSQL to accept a login");
}

const struct check_type postgres_check = {"postgres", write_script, .starts_tls = true,
                                          .hashes_password = true};
