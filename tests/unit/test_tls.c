/* Two TLS streams joined in memory, on a clock that the test sets. */
#include <openssl/pem.h>
#include <string.h>

#include "base/util.h"
#include "support.h"
#include "tls/state.h"
#include "tls/stream.h"

#define HOUR_MS INT64_C(3600000)
#define UPDATES 2000

static int64_t now = HOUR_MS;
static struct tls_context *server_context;
static struct tls_context *client_context;
static char plain[1024 * KIB];
static char wire[1024 * KIB];

int64_t __wrap_clock_now(void);
int64_t __wrap_clock_now(void)
{
    return now;
}

struct ends {
    struct tls_stream *client;
    struct tls_stream *server;
};

static struct pem *make_identity(void)
{
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *certificate = X509_new();
    BIO *text = BIO_new(BIO_s_mem());
    char *data;

    X509_gmtime_adj(X509_getm_notBefore(certificate), 0);
    X509_gmtime_adj(X509_getm_notAfter(certificate), 3600);
    X509_set_pubkey(certificate, key);
    X509_sign(certificate, key, EVP_sha256());
    PEM_write_bio_X509(text, certificate);
    PEM_write_bio_PrivateKey(text, key, NULL, NULL, 0, NULL, NULL);
    BIO_write(text, "", 1);
    BIO_get_mem_data(text, &data);
    struct pem *pem = pem_parse("memory", data);
    BIO_free(text);
    X509_free(certificate);
    EVP_PKEY_free(key);
    return pem;
}

static int set_up(void **state)
{
    struct pem *pem = make_identity();
    struct tls_certificates *own = tls_certificates_create();

    (void)state;
    assert_null(tls_certificates_add_pair(own, pem, pem).problem);
    server_context = tls_context_create(&(struct tls_settings){.is_server = true, .own = own});
    client_context = tls_context_create(&(struct tls_settings){0});
    tls_certificates_release(own);
    pem_free(pem);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    tls_context_release(server_context);
    tls_context_release(client_context);
    return 0;
}

/* Offers `ticket` unless it is NULL. The client has read the server's tickets afterwards. */
static struct ends connect_ends(SSL_SESSION *ticket)
{
    static uint64_t backend;
    struct ends ends = {tls_stream_connect(client_context, "a.test", ++backend, NULL),
                        tls_stream_accept(server_context, "a.test", NULL)};
    struct bytes flights[2] = {0};
    struct tls_input input = {"", 0};
    size_t length;

    SSL_set_session(ends.client->library, ticket);
    for (int flight = 0; flight < 4; flight++) {
        struct bytes *output = &flights[flight % 2];

        bytes_clear(output);
        assert_int_equal(
            tls_stream_handshake(flight % 2 ? ends.server : ends.client, &input, output),
            flight < 2 ? TLS_GOES_ON : TLS_IS_DONE);
        input = (struct tls_input){output->storage, output->length};
    }
    assert_int_equal(tls_stream_decrypt(ends.client, &input, plain, &length, &flights[0]),
                     TLS_GOES_ON);
    bytes_clear(&flights[0]);
    bytes_clear(&flights[1]);
    return ends;
}

static void close_ends(struct ends ends)
{
    tls_stream_free(ends.client);
    tls_stream_free(ends.server);
}

/* Connects with a copy of the ticket, or with none. Returns the new ticket, if asked. */
static bool resumes(const SSL_SESSION *ticket, SSL_SESSION **next)
{
    SSL_SESSION *copy = ticket ? SSL_SESSION_dup(ticket) : NULL;
    struct ends ends = connect_ends(copy);
    bool is_resumed = SSL_session_reused(ends.server->library);

    if (next)
        *next = SSL_SESSION_dup(SSL_get_session(ends.client->library));
    close_ends(ends);
    SSL_SESSION_free(copy);
    return is_resumed;
}

TEST(ticket_keys_rotate_and_are_forgotten)
{
    SSL_SESSION *first;
    SSL_SESSION *second;

    assert_false(resumes(NULL, &first));
    now += 7 * HOUR_MS;
    assert_true(resumes(first, &second));
    now += 10 * HOUR_MS;
    assert_true(resumes(first, NULL));
    now += 2 * HOUR_MS;
    assert_false(resumes(first, NULL));
    assert_true(resumes(second, NULL));
    now += 100 * HOUR_MS;
    assert_false(resumes(second, NULL));
    SSL_SESSION_free(first);
    SSL_SESSION_free(second);
}

/* Records of one byte each, with a request for new keys before every one. */
static struct tls_input update_keys(struct tls_stream *sender)
{
    struct tls_input input = {wire, 0};

    for (int update = 0; update < UPDATES; update++) {
        SSL_key_update(sender->library, SSL_KEY_UPDATE_REQUESTED);
        input.length +=
            (size_t)tls_stream_encrypt(sender, &(char){(char)update}, 1, wire + input.length);
    }
    return input;
}

TEST(many_key_updates_take_many_calls_and_lose_no_byte)
{
    struct ends ends = connect_ends(NULL);
    struct tls_input input = update_keys(ends.client);
    struct bytes replies = {0};
    size_t total = 0;
    size_t length;

    for (; input.length > 0; total += length) {
        assert_int_equal(tls_stream_decrypt(ends.server, &input, plain + total, &length, &replies),
                         TLS_GOES_ON);
        assert_in_range(length, 1, 64);
        for (struct tls_input back = {replies.storage, replies.length}; back.length > 0;)
            tls_stream_decrypt(ends.client, &back, plain + UPDATES, &(size_t){0}, &replies);
        bytes_clear(&replies);
    }
    assert_int_equal(total, UPDATES);
    for (int update = 0; update < UPDATES; update++)
        assert_int_equal(plain[update], (char)update);
    input = (struct tls_input){wire, (size_t)tls_stream_encrypt(ends.server, "pong", 4, wire)};
    tls_stream_decrypt(ends.client, &input, plain, &length, &replies);
    assert_int_equal(length, 4);
    assert_memory_equal(plain, "pong", 4);
    close_ends(ends);
}

TEST(answers_to_key_updates_cannot_pile_up)
{
    struct ends ends = connect_ends(NULL);
    struct tls_input input = update_keys(ends.client);
    struct bytes replies = {0};

    while (input.length > 0 &&
           tls_stream_decrypt(ends.server, &input, plain, &(size_t){0}, &replies) == TLS_GOES_ON)
        continue;
    assert_in_range(replies.length, 0, 20 * KIB);
    bytes_clear(&replies);
    close_ends(ends);
}

TEST(smallest_records_stay_within_the_stated_growth)
{
    struct ends ends = connect_ends(NULL);

    SSL_set_max_send_fragment(ends.server->library, 512);
    assert_in_range(tls_stream_encrypt(ends.server, plain, 300 * KIB, wire), 310 * KIB,
                    300 * KIB + TLS_GROWTH);
    close_ends(ends);
}

TEST(facts_that_are_cut_short_are_empty)
{
    char text[] = "one\0\0three";
    struct bytes facts = {text, 0, sizeof(text) - 1};

    assert_string_equal(tls_fact(&facts, TLS_FACT_VERSION), "one");
    for (enum tls_fact fact = TLS_FACT_CIPHER; fact < TLS_FACT_COUNT; fact++)
        assert_string_equal(tls_fact(&facts, fact), "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ticket_keys_rotate_and_are_forgotten),
        cmocka_unit_test(many_key_updates_take_many_calls_and_lose_no_byte),
        cmocka_unit_test(answers_to_key_updates_cannot_pile_up),
        cmocka_unit_test(smallest_records_stay_within_the_stated_growth),
        cmocka_unit_test(facts_that_are_cut_short_are_empty),
    };

    return cmocka_run_group_tests(tests, set_up, tear_down);
}
