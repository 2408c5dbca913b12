/*
 * The check for MySQL and MariaDB: logs in, asks for read_only and Galera's state, and quits.
 *
 * A server counts each login that is broken off or malformed towards max_connect_errors, and then
 * blocks the whole host. It does not count one that it denies. So every login is played to its end,
 * even one that cannot succeed: anonymously if the connection must not carry the credentials, and
 * with a well-formed wrong answer if the server names a plugin that is not implemented here.
 */
#include <endian.h>
#include <string.h>

#include "check/mysql_password.h"
#include "check/types.h"

#define ANONYMOUS_USER "millrace_probe" /* the user name of a check that has none */
#define HEADER_SIZE 4
#define LONGEST_PACKET (16 * KIB)
/* Each answer renews the timeout, and each byte has a result parsed anew. */
#define MOST_LOGIN_PACKETS 16
#define MOST_RESULT_PACKETS 8
#define ED25519_SIGNATURE_SIZE 64
#define UTF8MB4_GENERAL_CI 45
#define GALERA_SYNCED "4"

/* The first byte of a packet, or the second of PACKET_MORE. */
enum {
    PACKET_OK = 0,
    PACKET_MORE = 1,
    PACKET_GREETING = 10,
    PACKET_SWITCH = 0xfe, /* during the login */
    PACKET_EOF = 0xfe,    /* in a result */
    PACKET_ERROR = 0xff,
    SHA2_FAST_PATH_PASSED = 3,
    SHA2_WANTS_PASSWORD = 4,
    COM_QUIT = 1,
    COM_QUERY = 3,
};

enum {
    CLIENT_LONG_PASSWORD = 1 << 0, /* to MariaDB: none of its extensions */
    CLIENT_CONNECT_WITH_DB = 1 << 3,
    CLIENT_PROTOCOL_41 = 1 << 9,
    CLIENT_SSL = 1 << 11,
    CLIENT_SECURE_CONNECTION = 1 << 15,
    CLIENT_PLUGIN_AUTH = 1 << 19,
};

/* Too many connections: in all, of any one user, and by the limits of this account. */
static const uint16_t full_errors[] = {1040, 1203, 1226};
/* How a working server turns an anonymous login away. It treats an unknown user like one of its
 * accounts, so besides "access denied" (1045, 1698) these include a plugin that cannot be used
 * (1251, 1275, 1524), a demand for TLS (3159), and a locked or expired account (1862, 3118, 4150,
 * 4151). */
static const uint16_t denials[] = {1045, 1698, 1251, 1275, 1524, 3159, 1862, 3118, 4150, 4151};

/* Authentication plugins. The check can log in with those before OLD_PASSWORD. */
enum plugin { NATIVE, CACHING_SHA2, SHA256, OLD_PASSWORD, DIALOG, CLEAR_PASSWORD, UNKNOWN_PLUGIN };
static const char *const plugin_names[] = {"mysql_native_password",
                                           "caching_sha2_password",
                                           "sha256_password",
                                           "mysql_old_password",
                                           "dialog",
                                           "mysql_clear_password"};

/* What one check remembers. */
struct login {
    enum { AWAITS_GREETING, AWAITS_TLS, AWAITS_VERDICT, AWAITS_KEY } phase;
    uint32_t capabilities;
    uint8_t sequence; /* of the next packet to send */
    unsigned packets;
    enum plugin plugin;
    char plugin_name[64];
    uint8_t nonce[MYSQL_NONCE_SIZE];
    bool is_anonymous;    /* it logs in as ANONYMOUS_USER, with no password */
    const char *obstacle; /* why the check fails however the login ends; or NULL */
};

/* The unread part of a packet. */
struct span {
    const uint8_t *data;
    size_t length;
};

/* Returns the next `count` bytes, or NULL if there are fewer; nothing is then left. */
static const uint8_t *take(struct span *span, size_t count)
{
    const uint8_t *taken = count <= span->length ? span->data : NULL;

    count = MIN(count, span->length);
    *span = (struct span){span->data + count, span->length - count};
    return taken;
}

/* A little-endian number; 0 if it is cut short. */
static uint32_t take_number(struct span *span, size_t size)
{
    const uint8_t *bytes = take(span, size);
    uint32_t number = 0;

    if (bytes)
        memcpy(&number, bytes, size);
    return le32toh(number);
}

/* Takes a string, up to a zero byte or the end. */
static struct span take_string(struct span *span)
{
    struct span string = {span->data, strnlen((const char *)span->data, span->length)};

    take(span, string.length + 1);
    return string;
}

static bool spells(struct span span, const char *text)
{
    return span.length == strlen(text) && memcmp(span.data, text, span.length) == 0;
}

static enum judgement complain(struct reply *reply, enum judgement judgement, const char *complaint,
                               struct span quote)
{
    snprintf(reply->complaint, sizeof(reply->complaint), "%s", complaint);
    reply->quote = (const char *)quote.data;
    reply->quote_length = quote.length;
    return judgement;
}

/* Takes one packet off the stream. REPLY_RIGHT gives a payload of at least one byte. */
static enum judgement take_packet(struct span *stream, struct span *payload, uint8_t *sequence)
{
    if (stream->length < HEADER_SIZE)
        return REPLY_INCOMPLETE;
    payload->length = take_number(stream, 3);
    *sequence = (uint8_t)take_number(stream, 1);
    if (payload->length == 0 || payload->length > LONGEST_PACKET)
        return REPLY_WRONG;
    payload->data = take(stream, payload->length);
    return payload->data ? REPLY_RIGHT : REPLY_INCOMPLETE;
}

/* Begins a packet. The payload of that length must follow. */
static void answer_header(struct reply *reply, size_t length)
{
    struct login *login = reply->state;
    uint32_t header = htole32((uint32_t)length | (uint32_t)login->sequence++ << 24);

    reply_answer(reply, &header, sizeof(header));
}

static enum judgement answer_packet(struct reply *reply, const void *payload, size_t length)
{
    answer_header(reply, length);
    reply_answer(reply, payload, length);
    return REPLY_ONGOING;
}

static void quit(struct reply *reply)
{
    reply_answer(reply, (uint8_t[]){1, 0, 0, 0, COM_QUIT}, HEADER_SIZE + 1);
}

static bool is_among(uint32_t code, const uint16_t *codes, size_t count)
{
    while (count > 0 && codes[count - 1] != code)
        count--;
    return count > 0;
}

static uint32_t error_code(struct span packet)
{
    take(&packet, 1);
    return take_number(&packet, 2);
}

/* An error is its code, perhaps "#" and an SQL state of five bytes, and a message. */
static enum judgement judge_error(struct reply *reply, struct span packet, const char *refused)
{
    uint32_t code = error_code(packet);
    bool is_full = is_among(code, full_errors, ARRAY_SIZE(full_errors));
    char complaint[sizeof(reply->complaint)];

    take(&packet, 3);
    if (packet.length > 0 && *packet.data == '#')
        take(&packet, 6);
    snprintf(complaint, sizeof(complaint), "it refused %s with error %u", refused, code);
    return complain(reply, is_full ? REPLY_FULL : REPLY_WRONG, complaint, packet);
}

static void set_plugin(struct login *login, struct span name)
{
    login->plugin = NATIVE;
    while (login->plugin < UNKNOWN_PLUGIN && !spells(name, plugin_names[login->plugin]))
        login->plugin++;
    snprintf(login->plugin_name, sizeof(login->plugin_name), "%.*s", (int)name.length, name.data);
}

/* The password to send, or NULL if the login has none. */
static const char *password_of(const struct login *login, const struct check_config *config)
{
    return !login->is_anonymous && config->secret && *config->secret ? config->secret : NULL;
}

/* Writes the proof for NATIVE or CACHING_SHA2. Returns the length, which is 0 without a
 * password. */
static size_t scramble(const struct check_config *config, struct reply *reply,
                       uint8_t proof[MYSQL_LONGEST_SCRAMBLE])
{
    const struct login *login = reply->state;
    const char *password = password_of(login, config);

    if (!password)
        return 0;
    size_t length = login->plugin == NATIVE ? mysql_scramble_native(password, login->nonce, proof)
                                            : mysql_scramble_sha2(password, login->nonce, proof);
    reply->out_of_memory |= length == 0;
    return length;
}

/* Begins a packet with what a request for TLS and a login share. `rest` bytes must follow. */
static void answer_capabilities(struct reply *reply, size_t rest)
{
    const struct login *login = reply->state;
    uint32_t fields[8] = {htole32(login->capabilities), htole32(LONGEST_REPLY),
                          htole32(UTF8MB4_GENERAL_CI)};

    answer_header(reply, sizeof(fields) + rest);
    reply_answer(reply, fields, sizeof(fields));
}

static enum judgement send_login(const struct check_config *config, struct reply *reply)
{
    struct login *login = reply->state;

    login->is_anonymous = !config->user.text || login->obstacle || reply->is_untrusted;
    login->phase = AWAITS_VERDICT;
    const char *user = login->is_anonymous ? ANONYMOUS_USER : config->user.text;
    const char *database =
        login->is_anonymous || !config->database.text ? "" : config->database.text;
    const char *plugin = plugin_names[login->plugin];
    uint8_t proof[1 + MYSQL_LONGEST_SCRAMBLE];

    proof[0] = (uint8_t)scramble(config, reply, proof + 1);
    struct span fields[] = {
        {(const uint8_t *)user, strlen(user) + 1},
        {proof, 1U + proof[0]},
        {(const uint8_t *)database,
         login->capabilities & CLIENT_CONNECT_WITH_DB ? strlen(database) + 1 : 0},
        {(const uint8_t *)plugin, strlen(plugin) + 1},
    };
    size_t length = 0;
    for (size_t index = 0; index < ARRAY_SIZE(fields); index++)
        length += fields[index].length;
    answer_capabilities(reply, length);
    for (size_t index = 0; index < ARRAY_SIZE(fields); index++)
        reply_answer(reply, fields[index].data, fields[index].length);
    return REPLY_ONGOING;
}

/* REPLY_RIGHT leads to the TLS handshake. */
static enum judgement judge_greeting(const struct check_config *config, struct reply *reply,
                                     struct span packet)
{
    struct login *login = reply->state;
    uint32_t version = take_number(&packet, 1);

    take_string(&packet); /* the server's version */
    take(&packet, 4);     /* the connection's number */
    const uint8_t *nonce_start = take(&packet, 8);
    take(&packet, 1);
    uint32_t offered = take_number(&packet, 2);
    take(&packet, 3); /* the character set and the status */
    offered |= take_number(&packet, 2) << 16;
    size_t nonce_size = take_number(&packet, 1);
    take(&packet, 10);
    const uint8_t *nonce_end = take(&packet, MAX(nonce_size, MYSQL_NONCE_SIZE + 1) - 8);
    if (version != PACKET_GREETING || !nonce_start || !nonce_end || !(offered & CLIENT_PROTOCOL_41))
        return REPLY_WRONG;
    memcpy(login->nonce, nonce_start, 8);
    memcpy(login->nonce + 8, nonce_end, MYSQL_NONCE_SIZE - 8);
    /* The server asks for a switch if the account has another plugin. To begin with NATIVE would
     * count as an error in MariaDB, if the account's password is in the old format. */
    login->plugin = offered & CLIENT_PLUGIN_AUTH ? CACHING_SHA2 : NATIVE;
    login->capabilities = CLIENT_LONG_PASSWORD | CLIENT_PROTOCOL_41 | CLIENT_SECURE_CONNECTION |
                          CLIENT_PLUGIN_AUTH | (config->database.text ? CLIENT_CONNECT_WITH_DB : 0);
    if (config->tls == true && !(offered & CLIENT_SSL))
        login->obstacle = "it does not offer TLS";
    if (config->tls != true || login->obstacle)
        return send_login(config, reply);
    login->capabilities |= CLIENT_SSL;
    login->phase = AWAITS_TLS;
    answer_capabilities(reply, 0);
    return REPLY_RIGHT;
}

/* The SHA-2 plugins take the password itself over TLS or a Unix socket. Otherwise it waits for the
 * server's RSA key, which each of them is asked for with a byte of its own. */
static enum judgement send_password(const struct check_config *config, struct reply *reply)
{
    struct login *login = reply->state;
    const char *password = password_of(login, config);

    if (!password)
        return answer_packet(reply, "", 1);
    if (reply->is_private)
        return answer_packet(reply, password, strlen(password) + 1);
    login->phase = AWAITS_KEY;
    return answer_packet(reply, login->plugin == SHA256 ? "\1" : "\2", 1);
}

static enum judgement send_encrypted_password(const struct check_config *config,
                                              struct reply *reply, struct span key)
{
    struct login *login = reply->state;
    uint8_t cipher[MYSQL_LONGEST_CIPHER];
    size_t length = mysql_encrypt_password(password_of(login, config), login->nonce, key.data,
                                           key.length, cipher);

    login->phase = AWAITS_VERDICT;
    if (length > 0)
        return answer_packet(reply, cipher, length);
    login->obstacle = "cannot encrypt the password with its RSA key; set tls = true";
    return answer_packet(reply, "", 1);
}

/* Of MariaDB's plugins, ed25519 counts any answer but one as long as a signature as a broken
 * handshake, parsec any that leads on to its second round, and mysql_old_password any but an empty
 * one. */
static enum judgement send_wrong_answer(struct reply *reply)
{
    static const uint8_t zeroes[ED25519_SIGNATURE_SIZE];
    const struct login *login = reply->state;

    return answer_packet(reply, zeroes, login->plugin == OLD_PASSWORD ? 0 : sizeof(zeroes));
}

/* Ends a check that has met a working server, and has not logged in as a user. */
static enum judgement judge_without_login(struct reply *reply)
{
    const struct login *login = reply->state;
    struct span plugin = {(const uint8_t *)login->plugin_name, strlen(login->plugin_name)};

    if (login->obstacle)
        return complain(reply, REPLY_WRONG, login->obstacle, (struct span){plugin.data, 0});
    if (login->is_anonymous) /* the runner tells why a certificate was rejected */
        return reply->is_untrusted ? REPLY_WRONG : REPLY_RIGHT;
    return complain(
        reply, REPLY_WRONG,
        "expected a user with caching_sha2_password, sha256_password or mysql_native_password",
        plugin);
}

static enum judgement switch_plugin(const struct check_config *config, struct reply *reply,
                                    struct span packet)
{
    struct login *login = reply->state;
    uint8_t proof[MYSQL_LONGEST_SCRAMBLE];

    login->phase = AWAITS_VERDICT;
    set_plugin(login, take_string(&packet));
    /* PAM takes seconds over a wrong password, and may lock the account. It counts no hang-up. */
    if (login->plugin == DIALOG || login->plugin == CLEAR_PASSWORD)
        return judge_without_login(reply);
    if (login->plugin >= OLD_PASSWORD)
        return send_wrong_answer(reply);
    const uint8_t *nonce = take(&packet, MYSQL_NONCE_SIZE);
    if (!nonce)
        return REPLY_WRONG;
    memcpy(login->nonce, nonce, MYSQL_NONCE_SIZE);
    if (login->plugin == SHA256)
        return send_password(config, reply);
    return answer_packet(reply, proof, scramble(config, reply, proof));
}

/* The packet is an OK or an error. */
static enum judgement judge_verdict(struct reply *reply, struct span packet)
{
    const struct login *login = reply->state;
    bool is_in = *packet.data == PACKET_OK;
    bool is_denied = !is_in && is_among(error_code(packet), denials, ARRAY_SIZE(denials));

    if (is_in && !login->is_anonymous && !login->obstacle)
        return REPLY_RIGHT;
    if (is_in)
        quit(reply);
    if (is_in || login->obstacle ||
        (is_denied && (login->is_anonymous || login->plugin >= OLD_PASSWORD)))
        return judge_without_login(reply);
    return judge_error(reply, packet, "the login");
}

static enum judgement judge_authentication(const struct check_config *config, struct reply *reply,
                                           struct span packet)
{
    const struct login *login = reply->state;

    if (*packet.data == PACKET_OK || *packet.data == PACKET_ERROR)
        return judge_verdict(reply, packet);
    uint32_t kind = take_number(&packet, 1);
    if (kind == PACKET_SWITCH)
        return switch_plugin(config, reply, packet);
    if (login->plugin >= OLD_PASSWORD)
        return send_wrong_answer(reply);
    if (kind == PACKET_MORE && login->phase == AWAITS_KEY)
        return send_encrypted_password(config, reply, packet);
    if (kind != PACKET_MORE || login->plugin != CACHING_SHA2)
        return REPLY_WRONG;
    uint32_t request = take_number(&packet, 1);
    if (request == SHA2_WANTS_PASSWORD)
        return send_password(config, reply);
    return request == SHA2_FAST_PATH_PASSED ? REPLY_ONGOING : REPLY_WRONG;
}

/* Judges one packet of the login. With TLS it is two steps, around the handshake. */
static enum judgement judge_login(const struct step *step, const struct check_config *config,
                                  struct reply *reply)
{
    struct login *login = reply->state;
    struct span stream = {(const uint8_t *)reply->data, reply->length};
    struct span packet;
    uint8_t sequence;

    (void)step;
    complain(reply, REPLY_WRONG,
             login->phase == AWAITS_GREETING ? "expected MySQL's greeting"
                                             : "expected MySQL to answer the login",
             stream);
    if (login->phase == AWAITS_TLS)
        return send_login(config, reply);
    enum judgement judgement = take_packet(&stream, &packet, &sequence);
    if (judgement != REPLY_RIGHT)
        return judgement;
    if (++login->packets > MOST_LOGIN_PACKETS)
        return REPLY_WRONG;
    reply->taken = reply->length - stream.length;
    login->sequence = (uint8_t)(sequence + 1);
    if (login->phase != AWAITS_GREETING)
        return judge_authentication(config, reply, packet);
    return *packet.data == PACKET_ERROR ? judge_error(reply, packet, "the connection")
                                        : judge_greeting(config, reply, packet);
}

/* A result is a count of columns, their definitions, an EOF, the rows, and an EOF. With
 * REPLY_RIGHT, `value` is the last column of the last row, and has no data if there is no row. Each
 * value is taken to be short enough for a length of one byte. */
static enum judgement read_result(const struct step *step, struct reply *reply, struct span *value)
{
    struct span stream = {(const uint8_t *)reply->data, reply->length};
    bool is_in_rows = false;

    *value = (struct span){0};
    snprintf(reply->complaint, sizeof(reply->complaint), "expected %s", step->meaning);
    for (int count = 0; count < MOST_RESULT_PACKETS; count++) {
        struct span packet;
        enum judgement judgement = take_packet(&stream, &packet, &(uint8_t){0});

        if (judgement != REPLY_RIGHT)
            return judgement;
        if (*packet.data == PACKET_ERROR)
            return judge_error(reply, packet, "the query");
        if (count == 0 && *packet.data == PACKET_OK)
            return REPLY_WRONG;
        if (*packet.data == PACKET_EOF && is_in_rows) {
            reply->taken = reply->length - stream.length;
            return REPLY_RIGHT;
        }
        while (is_in_rows && packet.length > 0) {
            value->length = take_number(&packet, 1);
            if (!(value->data = take(&packet, value->length)))
                return REPLY_WRONG;
        }
        is_in_rows = is_in_rows || *packet.data == PACKET_EOF;
    }
    return REPLY_WRONG;
}

/* read_only is 0 or 1, or in newer MariaDB a word, of which only OFF allows writes. */
static enum judgement judge_role(const struct step *step, const struct check_config *config,
                                 struct reply *reply)
{
    struct span value;
    enum judgement judgement = read_result(step, reply, &value);

    if (judgement == REPLY_RIGHT && (!value.data || value.length == 0))
        judgement = REPLY_WRONG;
    if (judgement == REPLY_RIGHT &&
        (spells(value, "0") || spells(value, "OFF")) != (config->role == ROLE_PRIMARY))
        judgement = complain(reply, REPLY_OTHER_ROLE,
                             config->role == ROLE_PRIMARY
                                 ? "it is a replica, not a primary: read_only is on"
                                 : "it is a primary, not a replica: read_only is off",
                             (struct span){value.data, 0});
    if (judgement != REPLY_RIGHT && judgement != REPLY_INCOMPLETE)
        quit(reply);
    return judgement;
}

/* A server without Galera has no such row. */
static enum judgement judge_galera(const struct step *step, const struct check_config *config,
                                   struct reply *reply)
{
    struct span value;
    enum judgement judgement = read_result(step, reply, &value);

    (void)config;
    if (judgement != REPLY_INCOMPLETE)
        quit(reply);
    if (judgement == REPLY_RIGHT && value.data && !spells(value, GALERA_SYNCED))
        return complain(reply, REPLY_WRONG,
                        "the Galera node is not synced: expected wsrep_local_state " GALERA_SYNCED,
                        value);
    return judgement;
}

static void send_query(struct script *script, const char *query)
{
    script_send(script, (uint8_t[]){(uint8_t)(1 + strlen(query)), 0, 0, 0, COM_QUERY},
                HEADER_SIZE + 1);
    script_print(script, "%s", query);
}

/* The judges read the config. A step holds a copy of each setting only for script_equal(). */
static enum judgement judge_nothing(const struct step *step, const struct check_config *config,
                                    struct reply *reply)
{
    (void)step, (void)config, (void)reply;
    return REPLY_RIGHT;
}

static void write_script(struct script *script, const struct check_config *config, const char *host)
{
    const char *settings[] = {config->user.text, config->secret, config->database.text};

    (void)host;
    script->state_size = sizeof(struct login);
    script->outlasts_rejection = true;
    for (size_t index = 0; index < ARRAY_SIZE(settings); index++)
        script_expect(script, judge_nothing, settings[index],
                      settings[index] ? strlen(settings[index]) + 1 : 0, "nothing");
    if (config->tls == true) {
        script_expect(script, judge_login, NULL, 0, "a greeting");
        script_start_tls(script);
    }
    script_expect(script, judge_login, NULL, 0, "a login");
    if (!config->user.text)
        return;
    if (config->role != ROLE_ANY) {
        send_query(script, "SELECT @@global.read_only");
        script_expect(script, judge_role, (const char *)&config->role, sizeof(config->role),
                      "the value of read_only");
    }
    send_query(script, "SHOW GLOBAL STATUS LIKE 'wsrep_local_state'");
    script_expect(script, judge_galera, NULL, 0, "the status of Galera");
}

const struct check_type mysql_check = {"mysql", write_script, .starts_tls = true,
                                       .hashes_password = true};
