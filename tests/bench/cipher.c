/* OpenSSL reads from the memory that one recv() has filled, and writes through a buffer that holds
 * a whole message. */
#include "cipher.h"

#include <err.h>
#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#define SERVER_NAME "bench.test"
#define OVERHEAD 4096 /* of a message's records, or a handshake's */
#define MOST_KEPT 4096

struct cipher {
    SSL *tls;
    int fd;
    bool must_resume;
    size_t unflushed; /* plain bytes that are encrypted, and not yet reported as sent */
};

static SSL_CTX *context;
static bool is_for_clients;
static bool resumes;
static size_t buffer_size;
static SSL_SESSION *kept[MOST_KEPT]; /* a ticket is used once */
static size_t kept_count;

static void require(bool condition, const char *what)
{
    if (condition)
        return;
    ERR_print_errors_fp(stderr);
    errx(1, "TLS: %s", what);
}

/* The proxy's chain is not what is measured. */
static int trust_any(X509_STORE_CTX *check, void *unused)
{
    (void)check, (void)unused;
    return true;
}

void cipher_set_up(const char *kind, size_t most_written)
{
    const char *pem = getenv("BACKEND_PEM");
    bool is_rsa = strcmp(kind, "rsa") == 0;

    resumes = strcmp(kind, "resumed") == 0;
    is_for_clients = is_rsa || resumes || strcmp(kind, "ecdsa") == 0;
    buffer_size = most_written + OVERHEAD;
    require(is_for_clients || strcmp(kind, "origin") == 0, "use ecdsa, rsa, resumed or origin");
    context = SSL_CTX_new(is_for_clients ? TLS_client_method() : TLS_server_method());
    require(context && SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) &&
                SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") &&
                SSL_CTX_set1_groups_list(context, "X25519") &&
                SSL_CTX_set1_sigalgs_list(context, is_rsa ? "RSA-PSS+SHA256" : "ECDSA+SHA256"),
            "no context");
    require(is_for_clients || (pem && SSL_CTX_use_certificate_chain_file(context, pem) &&
                               SSL_CTX_use_PrivateKey_file(context, pem, SSL_FILETYPE_PEM)),
            "BACKEND_PEM must name a file with a certificate and its key");
    SSL_CTX_set_cert_verify_callback(context, trust_any, NULL);
    signal(SIGPIPE, SIG_IGN);
}

static void give_input(SSL *tls, const char *data, size_t length)
{
    BIO *input = BIO_new_mem_buf(data, (int)length);

    require(input, "out of memory");
    BIO_set_mem_eof_return(input, -1);
    SSL_set0_rbio(tls, input);
}

/* Takes ownership of `output`. */
static SSL *begin(BIO *output)
{
    SSL *tls = SSL_new(context);

    require(tls && output && (!is_for_clients || SSL_set_tlsext_host_name(tls, SERVER_NAME)),
            "out of memory");
    give_input(tls, "", 0);
    SSL_set0_wbio(tls, output);
    (is_for_clients ? SSL_set_connect_state : SSL_set_accept_state)(tls);
    return tls;
}

struct cipher *cipher_open(int fd, bool is_client)
{
    if (!context || is_client != is_for_clients)
        return NULL;
    struct cipher *cipher = malloc(sizeof(*cipher));
    BIO *buffer = BIO_new(BIO_f_buffer());

    require(cipher && buffer && BIO_set_write_buffer_size(buffer, (long)buffer_size),
            "out of memory");
    *cipher = (struct cipher){begin(BIO_push(buffer, BIO_new_socket(fd, BIO_NOCLOSE))), fd,
                              .must_resume = kept_count > 0};
    if (cipher->must_resume) {
        SSL_set_session(cipher->tls, kept[--kept_count]);
        SSL_SESSION_free(kept[kept_count]);
    }
    SSL_do_handshake(cipher->tls); /* a client that only reads must start it too */
    return cipher;
}

void cipher_close(struct cipher *cipher, bool is_whole)
{
    if (!cipher)
        return;
    if (is_whole)
        SSL_shutdown(cipher->tls);
    if (is_whole && resumes && kept_count < MOST_KEPT) {
        require(SSL_session_reused(cipher->tls) == cipher->must_resume, "a ticket was refused");
        kept[kept_count] = SSL_get1_session(cipher->tls);
        require(SSL_SESSION_has_ticket(kept[kept_count++]), "the proxy gave no ticket");
    }
    SSL_free(cipher->tls);
    free(cipher);
    ERR_clear_error();
}

static ssize_t fail(bool may_retry)
{
    errno = may_retry ? EAGAIN : EPROTO;
    return -1;
}

ssize_t cipher_send(struct cipher *cipher, const char *data, size_t length)
{
    if (cipher->unflushed == 0 && !SSL_write_ex(cipher->tls, data, length, &cipher->unflushed))
        return fail(SSL_want_read(cipher->tls) ||
                    SSL_get_error(cipher->tls, 0) == SSL_ERROR_WANT_WRITE);
    if (BIO_flush(SSL_get_wbio(cipher->tls)) <= 0)
        return fail(BIO_should_retry(SSL_get_wbio(cipher->tls)));
    length = cipher->unflushed;
    cipher->unflushed = 0;
    return (ssize_t)length;
}

ssize_t cipher_receive(struct cipher *cipher, char data[CIPHER_MOST_READ])
{
    /* OpenSSL may hold most of one more record. */
    static char wire[CIPHER_MOST_READ - SSL3_RT_MAX_ENCRYPTED_LENGTH];
    size_t length = 0;

    if (cipher_has_ended(cipher))
        return 0;
    ssize_t got = recv(cipher->fd, wire, sizeof(wire), 0);
    if (got <= 0)
        return fail(got < 0 && errno == EAGAIN);
    give_input(cipher->tls, wire, (size_t)got);
    for (size_t taken; SSL_read_ex(cipher->tls, data + length, CIPHER_MOST_READ - length, &taken);)
        length += taken;
    require(SSL_get_error(cipher->tls, 0) != SSL_ERROR_SSL, "a wrong record, or an alert");
    return length > 0 || cipher_has_ended(cipher) ? (ssize_t)length
                                                  : fail(SSL_want_read(cipher->tls));
}

bool cipher_awaits_handshake(const struct cipher *cipher)
{
    return cipher && !SSL_is_init_finished(cipher->tls) && SSL_want_read(cipher->tls);
}

bool cipher_has_ended(const struct cipher *cipher)
{
    return cipher && SSL_get_shutdown(cipher->tls) & SSL_RECEIVED_SHUTDOWN;
}

ssize_t cipher_replay_hello(int fd)
{
    static SSL *recorded;
    char *hello;

    require(is_for_clients, "hellos need ecdsa or rsa");
    if (!recorded)
        SSL_do_handshake(recorded = begin(BIO_new(BIO_s_mem())));
    long length = BIO_get_mem_data(SSL_get_wbio(recorded), &hello);
    return send(fd, hello, (size_t)length, MSG_NOSIGNAL);
}
