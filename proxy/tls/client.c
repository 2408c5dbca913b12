/* A client's connection that reads and writes its socket itself, for the control thread. */
#include "tls/client.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <string.h>

#include "net/address.h"
#include "tls/state.h"

struct tls_context *tls_context_trusting(const char *path)
{
    struct tls_authorities authorities = {0};
    struct tls_settings settings = {.authorities = &authorities,
                                    .min_version = TLS_VERSION_OF_LIBRARY};
    struct tls_context *context =
        tls_authorities_load(&authorities, path) ? tls_context_create(&settings) : NULL;

    tls_authorities_close(&authorities);
    return context;
}

static bool offer_protocols(SSL *tls, const struct bytes *list, const char *only)
{
    const uint8_t *first = (const uint8_t *)list->storage;

    for (size_t at = 0; only && at < list->length; at += 1U + first[at])
        if (first[at] == strlen(only) && memcmp(first + at + 1, only, first[at]) == 0)
            return SSL_set_alpn_protos(tls, first + at, 1U + first[at]) == 0;
    return list->length == 0 || SSL_set_alpn_protos(tls, first, list->length) == 0;
}

/* SNI cannot carry an IP address. */
bool tls_name_server(SSL *tls, const struct tls_context *context, const char *host,
                     const char *protocol)
{
    char name[HOST_SIZE];

    snprintf(name, sizeof(name), "%s", host);
    SSL_set_hostflags(tls, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    return *name && offer_protocols(tls, &context->protocols, protocol) &&
           (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), name) ||
            (SSL_set1_host(tls, name) && SSL_set_tlsext_host_name(tls, name)));
}

/* The index of a connection's extra data that is set once the server has asked for a client
 * certificate. */
static int request_index(void)
{
    static int index = -1;

    if (index < 0)
        index = SSL_get_ex_new_index(0, NULL, NULL, NULL, NULL);
    return index;
}

static int note_certificate_request(SSL *tls, void *argument)
{
    (void)argument;
    return SSL_set_ex_data(tls, request_index(), tls);
}

SSL *tls_open(const struct tls_context *context, int fd, const char *host)
{
    SSL *tls = SSL_new(context->library);

    if (!tls || (fd >= 0 && !SSL_set_fd(tls, fd)) || !tls_name_server(tls, context, host, NULL)) {
        SSL_free(tls);
        return NULL;
    }
    /* Many servers just close after their reply. */
    SSL_set_options(tls, SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_clear_options(tls, SSL_OP_NO_RENEGOTIATION);
    SSL_set_mode(tls, SSL_MODE_ENABLE_PARTIAL_WRITE);
    SSL_set_cert_cb(tls, note_certificate_request, NULL);
    return tls;
}

/* OpenSSL still records a verification error, for SSL_get_verify_result(). */
static int accept_any_certificate(int is_valid, X509_STORE_CTX *store)
{
    (void)is_valid, (void)store;
    return 1;
}

void tls_defer_rejection(SSL *tls)
{
    SSL_set_verify(tls, SSL_get_verify_mode(tls), accept_any_certificate);
}

void tls_close(SSL *tls)
{
    if (tls && SSL_is_init_finished(tls))
        SSL_shutdown(tls);
    SSL_free(tls);
}

static ssize_t interpret(SSL *tls, int result)
{
    int system_error = errno;

    switch (SSL_get_error(tls, result)) {
    case SSL_ERROR_NONE:
        return result;
    case SSL_ERROR_ZERO_RETURN:
        return 0;
    case SSL_ERROR_WANT_READ:
        return TLS_WANTS_READ;
    case SSL_ERROR_WANT_WRITE:
        return TLS_WANTS_WRITE;
    case SSL_ERROR_SYSCALL:
        return -system_error;
    default:
        return TLS_FAILED;
    }
}

/* Clears OpenSSL's error queue and errno, since SSL_get_error() goes by both. */
static SSL *without_errors(SSL *tls)
{
    ERR_clear_error();
    errno = 0;
    return tls;
}

ssize_t tls_handshake(SSL *tls)
{
    return interpret(tls, SSL_connect(without_errors(tls)));
}

ssize_t tls_read(SSL *tls, void *data, size_t capacity)
{
    return interpret(tls, SSL_read(without_errors(tls), data, (int)capacity));
}

ssize_t tls_write(SSL *tls, const void *data, size_t length)
{
    return interpret(tls, SSL_write(without_errors(tls), data, (int)length));
}

uint64_t tls_bytes_written(SSL *tls)
{
    return BIO_number_written(SSL_get_wbio(tls));
}

uint64_t tls_bytes_read(SSL *tls)
{
    return BIO_number_read(SSL_get_rbio(tls));
}

bool tls_may_be_rejected(SSL *tls)
{
    return SSL_get_ex_data(tls, request_index()) && SSL_get_certificate(tls) &&
           SSL_version(tls) >= TLS1_3_VERSION;
}

ssize_t tls_await_acceptance(SSL *tls)
{
    char byte;

    if (!(SSL_get_shutdown(tls) & SSL_SENT_SHUTDOWN))
        SSL_shutdown(tls);
    ssize_t result = tls_read(tls, &byte, 1);
    return result == 0 || result == -ECONNRESET ? 1 : result;
}

const char *tls_client_cert_error(SSL *tls)
{
    unsigned long error = ERR_peek_error();
    bool is_alert =
        ERR_GET_LIB(error) == ERR_LIB_SSL && ERR_GET_REASON(error) >= SSL_AD_REASON_OFFSET;

    if (!is_alert || !SSL_get_ex_data(tls, request_index()))
        return NULL;
    return SSL_get_certificate(tls) ? "it rejects the client certificate in cert_file"
                                    : "it demands a client certificate; set cert_file and key_file";
}

const char *tls_verify_error(SSL *tls)
{
    long verdict = SSL_get_verify_result(tls);

    return verdict != X509_V_OK && SSL_get_verify_mode(tls) != SSL_VERIFY_NONE
               ? X509_verify_cert_error_string(verdict)
               : NULL;
}

const char *tls_failure(void)
{
    unsigned long error = ERR_peek_error();

    if (ERR_GET_REASON(error) == SSL_R_WRONG_VERSION_NUMBER)
        return "wrong version number; does that port speak TLS?";
    return ERR_reason_error_string(error) ?: "unknown error";
}
